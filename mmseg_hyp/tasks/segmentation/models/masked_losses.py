"""Subclasses of the stock losses that crash or give a wrong value on ignored pixels.

Each takes the arguments of its stock loss, and logits (N, K, H, W) with labels (N, H, W). An image
without a labelled pixel has a loss of 0.
"""

from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from mmseg.models import losses
from mmseg.models.losses.dice_loss import dice_loss
from mmseg.models.losses.focal_loss import py_sigmoid_focal_loss
from mmseg.models.losses.lovasz_loss import lovasz_softmax, lovasz_softmax_flat
from mmseg.registry import MODELS
from scipy.ndimage import distance_transform_edt
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.errors import InputError

_HAS_COMPILED_OPS = find_spec('mmcv._ext') is not None


def _zero_loss(logits: Tensor) -> Tensor:
    """Return a 0 that depends on ``logits``, so that the backward pass reaches every parameter."""
    return logits[:0].sum()


def _one_hot(labels: Tensor, channels: int, ignore_index: int) -> Tensor:
    """Return one-hot labels (N, K, ...), all 0 where ignored. A single channel is class 1."""
    valid = labels != ignore_index
    masks = functional.one_hot(labels.masked_fill(~valid, 0), max(channels, 2)).movedim(-1, 1)
    if channels == 1:
        masks = masks[:, 1:]
    return masks * valid.unsqueeze(1)


@MODELS.register_module()
class MaskedCrossEntropyLoss(losses.CrossEntropyLoss):
    """``CrossEntropyLoss`` whose class weights work with ignored pixels and with a sigmoid.

    With a softmax, the weighted mean divides by the weights of the labelled pixels, as in PyTorch.

    Args:
        ignore_index: The ignored label, for heads that do not pass it in each call.
    """

    def __init__(self, *args: Any, ignore_index: int = -100, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.ignore_index = ignore_index

    def forward(
        self,
        cls_score: Tensor,
        label: Tensor,
        weight: Tensor | None = None,
        avg_factor: Any = None,
        reduction_override: str | None = None,
        ignore_index: int | None = None,
        **kwargs: Any,
    ) -> Tensor:
        if ignore_index is None:
            ignore_index = self.ignore_index
        reduction = reduction_override or self.reduction
        class_weight = None
        if self.class_weight is not None:
            class_weight = cls_score.new_tensor(self.class_weight)

        if self.use_sigmoid:
            if class_weight is not None and class_weight.ndim == 1 and cls_score.ndim == 4:
                class_weight = _along_channels(class_weight, cls_score.shape[1])
            if cls_score.shape[1] == 1 and (label == ignore_index).all():
                return losses.reduce_loss(cls_score.squeeze(1) * 0, reduction)
        elif class_weight is not None and avg_factor is None and reduction == 'mean':
            # The stock mean looks up a weight for the ignored label, which fails unless it has one.
            has_weight = -len(class_weight) <= ignore_index < len(class_weight)
            if not has_weight:
                valid = label != ignore_index
                avg_factor = (class_weight[label * valid] * valid).sum()
        return self.loss_weight * self.cls_criterion(
            cls_score,
            label,
            weight,
            class_weight=class_weight,
            reduction=reduction,
            avg_factor=avg_factor,
            avg_non_ignore=self.avg_non_ignore,
            ignore_index=ignore_index,
            **kwargs,
        )


def _along_channels(class_weight: Tensor, channels: int) -> Tensor:
    """Reshape class weights to (K, 1, 1). The stock loss broadcasts them along the width."""
    if len(class_weight) not in (1, channels):
        raise InputError(
            'with use_sigmoid=True, class_weight needs one weight for the positive pixels of '
            f'each output channel: give {channels}, not {len(class_weight)}'
        )
    return class_weight.view(-1, 1, 1)


@MODELS.register_module()
class MaskedFocalLoss(losses.FocalLoss):
    """``FocalLoss`` that runs without MMCV's compiled op, and takes a pixel sampler's weights."""

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: Any = None,
        reduction_override: str | None = None,
        ignore_index: int = 255,
        **kwargs: Any,
    ) -> Tensor:
        has_pixel_weights = weight is not None and weight.ndim > 2
        has_labels = target.shape == (pred.shape[0], *pred.shape[2:])
        if not has_labels or (pred.is_cuda and _HAS_COMPILED_OPS and not has_pixel_weights):
            return super().forward(
                pred, target, weight, avg_factor, reduction_override, ignore_index, **kwargs
            )
        channels, labels = pred.shape[1], target.flatten()
        reduction = reduction_override or self.reduction
        # As in the compiled op, the label after the last class is a negative for every channel.
        masks = _one_hot(labels, channels + 1, ignore_index)
        value = self.loss_weight * py_sigmoid_focal_loss(
            pred.movedim(1, -1).reshape(-1, channels).float(),
            masks[:, 1:] if channels == 1 else masks[:, :channels],
            weight=None if weight is None else weight.reshape(len(labels), -1),
            gamma=self.gamma,
            alpha=self.alpha,
            class_weight=self.class_weight,
            valid_mask=(labels != ignore_index).unsqueeze(1),
            reduction=reduction,
            avg_factor=avg_factor,
        )
        if reduction == 'none':
            return value.view(*target.shape, channels).movedim(-1, 1)
        return value


@MODELS.register_module()
class MaskedDiceLoss(losses.DiceLoss):
    """``DiceLoss`` without ignored pixels, which the stock loss trains as belonging to no class.

    A single output channel is trained as class 1, which is how it is predicted. ``weight`` either
    selects pixels (N, H, W) or weights images (N,).
    """

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: float | None = None,
        reduction_override: str | None = None,
        ignore_index: int = 255,
        **kwargs: Any,
    ) -> Tensor:
        if pred.shape == target.shape:  # The target holds masks, not labels.
            return super().forward(
                pred, target, weight, avg_factor, reduction_override, ignore_index, **kwargs
            )
        valid = target != ignore_index
        if weight is not None and weight.shape == target.shape:
            valid, weight = valid & (weight > 0), None
        image_weights = valid.flatten(1).any(1).float()
        if weight is not None:
            image_weights = image_weights * weight
        if self.activate and self.use_sigmoid:
            pred = pred.sigmoid()
        elif self.activate and pred.shape[1] > 1:
            pred = pred.softmax(1)
        masks = _one_hot(target.long(), pred.shape[1], ignore_index)
        return self.loss_weight * dice_loss(
            pred * valid.unsqueeze(1),
            masks * valid.unsqueeze(1),
            image_weights,
            eps=self.eps,
            reduction=reduction_override or self.reduction,
            naive_dice=self.naive_dice,
            avg_factor=avg_factor,
            ignore_index=self.ignore_index,
        )


@MODELS.register_module()
class MaskedLovaszLoss(losses.LovaszLoss):
    """``LovaszLoss`` that also takes images and batches with one labelled pixel, or with none."""

    def forward(
        self,
        cls_score: Tensor,
        label: Tensor,
        weight: Tensor | None = None,
        avg_factor: float | None = None,
        reduction_override: str | None = None,
        ignore_index: int = 255,
    ) -> Tensor:
        valid = label != ignore_index
        if not valid.any():
            return _zero_loss(cls_score)
        if self.cls_criterion is not lovasz_softmax:
            return super().forward(
                cls_score, label, weight, avg_factor, reduction_override, ignore_index=ignore_index
            )
        probs = cls_score.softmax(1).movedim(1, -1)
        if not self.per_image:
            return self.loss_weight * self._loss_of_pixels(probs[valid], label[valid])
        values = [
            self._loss_of_pixels(image_probs[mask], image_labels[mask])
            for image_probs, image_labels, mask in zip(probs, label, valid, strict=True)
        ]
        return self.loss_weight * losses.weight_reduce_loss(
            torch.stack(values), None, reduction_override or self.reduction, avg_factor
        )

    def _loss_of_pixels(self, probs: Tensor, labels: Tensor) -> Tensor:
        """Compute the loss of P labelled pixels, from probabilities (P, K) and labels (P,)."""
        if len(labels) == 0:
            return _zero_loss(probs)
        class_weight = None if self.class_weight is None else probs.new_tensor(self.class_weight)
        return lovasz_softmax_flat(probs, labels, self.classes, class_weight)


@MODELS.register_module()
class MaskedOhemCrossEntropy(losses.OhemCrossEntropy):
    """``OhemCrossEntropy`` that gives 0, with a gradient, when no labelled pixel is hard.

    It also takes the ``weight`` and ``ignore_index`` that most heads pass.
    """

    def forward(
        self,
        score: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        ignore_index: int | None = None,
    ) -> Tensor:
        if ignore_index is not None:
            target = target.masked_fill(target == ignore_index, self.ignore_label)
        if weight is not None:
            target = target.masked_fill(weight == 0, self.ignore_label)
        value = super().forward(score, target)
        no_hard_pixel = value.isnan() & score.isfinite().all()
        return value.masked_fill(no_hard_pixel, 0) + _zero_loss(score)


@MODELS.register_module()
class MaskedHausdorffLoss(losses.HuasdorffDisstanceLoss):
    """``HuasdorffDisstanceLoss`` without ignored pixels, which it would train as background.

    Each class is compared with its own mask. The stock loss compares every probability with the
    label's number, which is right only for two classes. Like the stock loss, this one averages over
    all pixels and all classes, and does not use ``weight``.
    """

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        avg_factor: float | None = None,
        reduction_override: str | None = None,
        ignore_index: int = 255,
        weight: Tensor | None = None,
    ) -> Tensor:
        probs = pred.float().softmax(1)
        valid = (target != ignore_index) & (target != self.ignore_index)
        predicted = probs.argmax(1)
        total = _zero_loss(probs)
        for index in range(1, probs.shape[1]):
            true_mask, predicted_mask = (target == index) & valid, (predicted == index) & valid
            distances = _squared_distances(true_mask) + _squared_distances(predicted_mask)
            errors = (probs[:, index] - true_mask.float()).square()
            class_weight = 1 if self.class_weight is None else float(self.class_weight[index])
            total = total + class_weight * (errors * distances).mean()
        return self.loss_weight * losses.weight_reduce_loss(
            total / probs.shape[1], None, reduction_override or self.reduction, avg_factor
        )


def _squared_distances(masks: Tensor) -> Tensor:
    """Return each pixel's squared distance to the nearest pixel outside its mask (N, H, W)."""
    distances = np.stack([distance_transform_edt(mask) for mask in masks.cpu().numpy()])
    return torch.from_numpy(distances).float().square().to(masks.device)
