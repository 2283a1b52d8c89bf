"""Subclasses of the stock losses that give a wrong value on ignored pixels.

Each takes its stock loss's arguments, and logits (N, K, H, W) with labels (N, H, W). An image
without a labelled pixel costs 0. The computations are functions of the loss module, so that
``compat`` can use them for the calls on which a stock loss crashes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from mmseg.models.losses import (
    DiceLoss,
    HuasdorffDisstanceLoss,
    LovaszLoss,
    OhemCrossEntropy,
    weight_reduce_loss,
)
from mmseg.models.losses.dice_loss import dice_loss
from mmseg.registry import MODELS
from scipy.ndimage import distance_transform_edt
from torch import Tensor
from torch.nn import functional


def zero_loss(logits: Tensor) -> Tensor:
    """Return a 0 that depends on ``logits``, so that the backward pass reaches every parameter."""
    return logits[:0].sum()


def class_masks(labels: Tensor, channels: int, ignore_index: int) -> Tensor:
    """Return one-hot labels (N, K, ...), all 0 where ignored. A single channel is class 1."""
    valid = labels != ignore_index
    masks = functional.one_hot(labels.masked_fill(~valid, 0), max(channels, 2)).movedim(-1, 1)
    if channels == 1:
        masks = masks[:, 1:]
    return masks * valid.unsqueeze(1)


def masked_dice(
    loss: DiceLoss,
    pred: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    avg_factor: float | None = None,
    reduction_override: str | None = None,
    ignore_index: int = 255,
) -> Tensor:
    """Dice over the labelled pixels. ``weight`` selects pixels (N, H, W) or weighs images (N,)."""
    valid = target != ignore_index
    if weight is not None and weight.shape == target.shape:
        valid, weight = valid & (weight > 0), None
    image_weights = valid.flatten(1).any(1).float()
    if weight is not None:
        image_weights = image_weights * weight
    if loss.activate and loss.use_sigmoid:
        pred = pred.sigmoid()
    elif loss.activate and pred.shape[1] > 1:
        pred = pred.softmax(1)
    masks = class_masks(target.long(), pred.shape[1], ignore_index)
    return loss.loss_weight * dice_loss(
        pred * valid.unsqueeze(1),
        masks * valid.unsqueeze(1),
        image_weights,
        eps=loss.eps,
        reduction=reduction_override or loss.reduction,
        naive_dice=loss.naive_dice,
        avg_factor=avg_factor,
        ignore_index=loss.ignore_index,
    )


@MODELS.register_module()
class MaskedDiceLoss(DiceLoss):
    """``DiceLoss`` without ignored pixels, which the stock loss trains as belonging to no class.

    A single output channel is trained as class 1, which is how it is predicted.
    """

    def forward(self, pred: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if pred.shape == target.shape:  # the target holds masks, not labels
            return super().forward(pred, target, *args, **kwargs)
        return masked_dice(self, pred, target, *args, **kwargs)


@MODELS.register_module()
class MaskedLovaszLoss(LovaszLoss):
    """``LovaszLoss`` that gives 0, not NaN, for a batch without a labelled pixel."""

    def forward(self, cls_score: Tensor, label: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if (label == kwargs.get('ignore_index', 255)).all():
            return zero_loss(cls_score)
        return super().forward(cls_score, label, *args, **kwargs)


def masked_ohem(
    stock_forward: Callable[..., Tensor],
    loss: OhemCrossEntropy,
    score: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int | None = None,
) -> Tensor:
    """Run the stock loss on the labelled pixels that ``weight`` selects. None that is hard is 0."""
    if ignore_index is not None:
        target = target.masked_fill(target == ignore_index, loss.ignore_label)
    if weight is not None:
        target = target.masked_fill(weight == 0, loss.ignore_label)
    value = stock_forward(loss, score, target)
    no_hard_pixel = value.isnan() & score.isfinite().all()
    return value.masked_fill(no_hard_pixel, 0) + zero_loss(score)


@MODELS.register_module()
class MaskedOhemCrossEntropy(OhemCrossEntropy):
    """``OhemCrossEntropy`` that gives 0, with a gradient, when no labelled pixel is hard."""

    def forward(self, score: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return masked_ohem(OhemCrossEntropy.forward, self, score, target, *args, **kwargs)


def masked_hausdorff(
    loss: HuasdorffDisstanceLoss,
    pred: Tensor,
    target: Tensor,
    avg_factor: float | None = None,
    reduction_override: str | None = None,
    ignore_index: int = 255,
    weight: Tensor | None = None,
) -> Tensor:
    """Weigh each foreground class's squared errors by the squared depths inside its two masks.

    Like the stock loss, it averages over all pixels and all classes, and does not use ``weight``.
    """
    probs = pred.float().softmax(1)
    valid = (target != ignore_index) & (target != loss.ignore_index)
    predicted = probs.argmax(1)
    total = zero_loss(probs)
    for index in range(1, probs.shape[1]):
        true_mask, predicted_mask = (target == index) & valid, (predicted == index) & valid
        distances = _squared_depths(true_mask) + _squared_depths(predicted_mask)
        errors = (probs[:, index] - true_mask.float()).square()
        class_weight = 1 if loss.class_weight is None else float(loss.class_weight[index])
        total = total + class_weight * (errors * distances).mean()
    reduction = reduction_override or loss.reduction
    return loss.loss_weight * weight_reduce_loss(
        total / probs.shape[1], None, reduction, avg_factor
    )


def _squared_depths(masks: Tensor) -> Tensor:
    """Each pixel's squared distance to the nearest pixel outside its image's mask (N, H, W)."""
    depths = np.stack([distance_transform_edt(mask) for mask in masks.cpu().numpy()])
    return torch.from_numpy(depths).float().square().to(masks.device)


@MODELS.register_module()
class MaskedHausdorffLoss(HuasdorffDisstanceLoss):
    """``HuasdorffDisstanceLoss`` without ignored pixels, which it would train as background.

    Each class is compared with its own mask. The stock loss compares every probability with the
    label's number, which is right only for two classes.
    """

    def forward(self, pred: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return masked_hausdorff(self, pred, target, *args, **kwargs)
