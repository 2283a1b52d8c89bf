"""Stock losses crash on common input, such as class weights with padding or focal loss on a CPU.

Each patch acts only on calls that would crash, so no value that the stock code computes changes.
``models.masked_losses`` corrects the values that are wrong.
"""

from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any

import torch
from mmseg.models import losses
from mmseg.models.decode_heads import DDRHead, PIDHead
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.models.losses import cross_entropy_loss, focal_loss, lovasz_loss
from mmseg.structures import OHEMPixelSampler
from torch import Tensor, nn

from mmseg_hyp.compat._wrapping import wrap
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.segmentation.models import masked_losses

_HAS_COMPILED_OPS = find_spec('mmcv._ext') is not None
_NOT_FOR_LABELS = {
    'BoundaryLoss': "it trains PIDHead's boundary branch",
    'KLDivLoss': "it compares two models' logits",
    'SiLogLoss': 'it compares depths',
}

Original = Callable[..., Any]


def apply() -> None:
    wrap(losses.CrossEntropyLoss, 'forward', _weighted_cross_entropy)
    wrap(cross_entropy_loss, 'binary_cross_entropy', _sigmoid_cross_entropy)
    wrap(losses.FocalLoss, 'forward', _focal)
    wrap(losses.DiceLoss, 'forward', _dice)
    wrap(losses.LovaszLoss, 'forward', _lovasz)
    wrap(lovasz_loss, 'flatten_probs', _flatten_probs)
    wrap(losses.OhemCrossEntropy, 'forward', _ohem)
    wrap(losses.HuasdorffDisstanceLoss, 'forward', _hausdorff)
    wrap(OHEMPixelSampler, 'sample', _sample)
    for head in (DDRHead, PIDHead):
        wrap(head, 'loss_by_feat', _pass_ignore_index)


def head_losses(head: BaseDecodeHead) -> list[nn.Module]:
    if isinstance(head.loss_decode, nn.ModuleList):
        return list(head.loss_decode)
    return [head.loss_decode]


def check_segmentation_losses(head: BaseDecodeHead, channels: int) -> None:
    """Refuse by name the stock losses that cannot compare a head's logits with class labels."""
    for loss in head_losses(head):
        name, reason = type(loss).__name__, None
        if type(loss).__module__.startswith('mmseg.'):
            reason = _NOT_FOR_LABELS.get(name)
        if type(loss) is losses.CrossEntropyLoss and loss.use_mask:
            reason = 'use_mask=True is for instance masks'
        is_lovasz = type(loss) in (losses.LovaszLoss, masked_losses.MaskedLovaszLoss)
        if is_lovasz and loss.cls_criterion is lovasz_loss.lovasz_hinge and channels > 1:
            reason = "loss_type='binary' needs a head with out_channels=1"
        if reason:
            raise InputError(
                f'{name} cannot be the loss_decode of {type(head).__name__}: {reason}. Use a loss '
                'on class labels, such as the default CrossEntropyLoss'
            )


def _weighted_cross_entropy(
    original: Original,
    loss: Any,
    cls_score: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    avg_factor: Any = None,
    reduction_override: str | None = None,
    ignore_index: int = -100,
    **kwargs: Any,
) -> Tensor:
    """The stock mean looks up the ignored label's class weight. Give it none, as PyTorch does."""
    if (
        loss.class_weight is not None
        and loss.cls_criterion is losses.cross_entropy
        and avg_factor is None
        and (reduction_override or loss.reduction) == 'mean'
        and not -len(loss.class_weight) <= ignore_index < len(loss.class_weight)
    ):
        valid = label != ignore_index
        class_weight = cls_score.new_tensor(loss.class_weight)
        avg_factor = (class_weight[label * valid] * valid).sum()
    return original(
        loss, cls_score, label, weight, avg_factor, reduction_override, ignore_index, **kwargs
    )


def _sigmoid_cross_entropy(
    original: Original,
    pred: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = 'mean',
    avg_factor: Any = None,
    class_weight: Tensor | None = None,
    ignore_index: int = -100,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    """Class weights are broadcast along the width, and one channel needs a labelled pixel."""
    if (
        class_weight is not None
        and pred.ndim == 4
        and class_weight.ndim == 1
        and len(class_weight) not in (1, pred.shape[3])
        and pred.shape[3] > 1
    ):
        if len(class_weight) != pred.shape[1]:
            raise InputError(
                'with use_sigmoid=True, class_weight needs one weight for the positive pixels of '
                f'each output channel: give {pred.shape[1]}, not {len(class_weight)}'
            )
        class_weight = class_weight.view(-1, 1, 1)
    if pred.shape[1] == 1 and (label == ignore_index).all():
        return losses.reduce_loss(pred.squeeze(1) * 0, reduction)
    return original(
        pred, label, weight, reduction, avg_factor, class_weight, ignore_index, *args, **kwargs
    )


def _focal(
    original: Original,
    loss: Any,
    pred: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    avg_factor: Any = None,
    reduction_override: str | None = None,
    ignore_index: int = 255,
    **kwargs: Any,
) -> Tensor:
    """The CPU route builds a wrong one-hot target, and the GPU route needs a compiled op.

    Neither takes a pixel sampler's weights.
    """
    has_pixel_weights = weight is not None and weight.ndim > 2
    has_labels = target.shape == (pred.shape[0], *pred.shape[2:])
    if not has_labels or (pred.is_cuda and _HAS_COMPILED_OPS and not has_pixel_weights):
        return original(
            loss, pred, target, weight, avg_factor, reduction_override, ignore_index, **kwargs
        )
    channels, labels = pred.shape[1], target.flatten()
    reduction = reduction_override or loss.reduction
    # As in the compiled op, the label after the last class is a negative for every channel.
    masks = masked_losses.class_masks(labels, channels + 1, ignore_index)
    value = loss.loss_weight * focal_loss.py_sigmoid_focal_loss(
        pred.movedim(1, -1).reshape(-1, channels).float(),
        masks[:, 1:] if channels == 1 else masks[:, :channels],
        weight=None if weight is None else weight.reshape(len(labels), -1),
        gamma=loss.gamma,
        alpha=loss.alpha,
        class_weight=loss.class_weight,
        valid_mask=(labels != ignore_index).unsqueeze(1),
        reduction=reduction,
        avg_factor=avg_factor,
    )
    if reduction == 'none':
        return value.view(*target.shape, channels).movedim(-1, 1)
    return value


def _dice(
    original: Original,
    loss: Any,
    pred: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    """It does not take a pixel sampler's weights."""
    if weight is not None and weight.ndim == 3 and weight.shape == target.shape != pred.shape:
        return masked_losses.masked_dice(loss, pred, target, weight, *args, **kwargs)
    return original(loss, pred, target, weight, *args, **kwargs)


def _lovasz(
    original: Original,
    loss: Any,
    cls_score: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    avg_factor: Any = None,
    reduction_override: str | None = None,
    **kwargs: Any,
) -> Tensor:
    """With ``per_image``, an unlabelled image's loss cannot be stacked with the others."""
    ignore_index = kwargs.get('ignore_index', 255)
    is_multi_class = loss.cls_criterion is lovasz_loss.lovasz_softmax
    if loss.per_image and is_multi_class and ignore_index is not None:
        labelled = (label != ignore_index).flatten(1).any(1)
        if labelled.any() and not labelled.all():
            values = original(
                loss, cls_score[labelled], label[labelled], None, None, 'none', **kwargs
            )
            values = values.new_zeros(len(label)).masked_scatter(labelled, values)
            reduction = reduction_override or loss.reduction
            return losses.weight_reduce_loss(values, None, reduction, avg_factor)
    return original(loss, cls_score, label, weight, avg_factor, reduction_override, **kwargs)


def _flatten_probs(original: Original, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    """Lovász's loss drops the dimension of the pixels when only one is labelled."""
    probs, labels = original(*args, **kwargs)
    return torch.atleast_2d(probs), labels


def _ohem(original: Original, loss: Any, score: Tensor, target: Tensor, **kwargs: Any) -> Tensor:
    """It does not take the ``weight`` and ``ignore_index`` that most heads pass."""
    if kwargs:
        return masked_losses.masked_ohem(original, loss, score, target, **kwargs)
    return original(loss, score, target)


def _hausdorff(original: Original, loss: Any, *args: Any, **kwargs: Any) -> Tensor:
    """It fails an assertion on any class weights."""
    if loss.class_weight is not None:
        return masked_losses.masked_hausdorff(loss, *args, **kwargs)
    return original(loss, *args, **kwargs)


def _pass_ignore_index(original: Original, head: Any, *args: Any, **kwargs: Any) -> Any:
    """These heads do not tell their losses the ignored label, which cross-entropy looks up."""

    def add_ignore_index(loss: nn.Module, inputs: Any, options: dict[str, Any]) -> Any:
        return inputs, {'ignore_index': head.ignore_index, **options}

    with ExitStack() as hooks:
        for loss in head_losses(head):
            if type(loss) is losses.CrossEntropyLoss and head.ignore_index >= head.num_classes:
                hook = loss.register_forward_pre_hook(add_ignore_index, with_kwargs=True)
                hooks.callback(hook.remove)
        return original(head, *args, **kwargs)


def _sample(original: Original, sampler: Any, seg_logit: Tensor, seg_label: Tensor) -> Tensor:
    """Without a threshold, the sampler fails obscurely unless each pixel has one loss value."""
    try:
        return original(sampler, seg_logit, seg_label)
    except (IndexError, RuntimeError, TypeError) as error:
        unsuitable = [
            type(loss).__name__
            for loss in head_losses(sampler.context)
            if getattr(loss, 'cls_criterion', None) is not losses.cross_entropy
        ]
        if (
            sampler.thresh is not None
            or not unsuitable
            or isinstance(error, torch.OutOfMemoryError)
        ):
            raise
        raise InputError(
            'without thresh, OHEMPixelSampler ranks the pixels by their loss, but '
            f'{unsuitable[0]} does not give one value for each pixel: set thresh, for example 0.7'
        ) from error
