"""Refusing, with the reason, the stock losses that cannot train a given head."""

from typing import Any

from mmseg.models import losses
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.models.losses.lovasz_loss import lovasz_hinge
from mmseg.structures import OHEMPixelSampler
from torch import nn

from mmseg_hyp.errors import InputError

_NOT_FOR_CLASS_LABELS = {
    'BoundaryLoss': "it trains PIDHead's boundary branch",
    'KLDivLoss': "it compares two models' logits",
    'SiLogLoss': 'it compares depths',
}
_SOFTMAX_LOSSES = (losses.HuasdorffDisstanceLoss, losses.OhemCrossEntropy, losses.TverskyLoss)
_NOT_PER_PIXEL = (*_SOFTMAX_LOSSES, losses.DiceLoss, losses.FocalLoss, losses.LovaszLoss)
#: A subclass from another package may well handle what its stock base class cannot.
_KNOWN_PACKAGES = ('mmseg.', 'mmseg_hyp.')


def check_segmentation_losses(head: BaseDecodeHead, channels: int) -> None:
    """Raise an error if a loss cannot compare logits of ``channels`` channels with class labels."""
    is_list = isinstance(head.loss_decode, nn.ModuleList)
    ranks_by_loss = type(head.sampler) is OHEMPixelSampler and head.sampler.thresh is None
    for loss in head.loss_decode if is_list else [head.loss_decode]:
        if not type(loss).__module__.startswith(_KNOWN_PACKAGES):
            continue
        name = type(loss).__name__
        if reason := _why_unsuitable(loss, channels):
            raise InputError(
                f'{name} cannot be the loss_decode of {type(head).__name__}: {reason}. Use a loss '
                'on class labels, such as the default CrossEntropyLoss'
            )
        if channels == 1 and _uses_softmax(loss):
            raise InputError(
                f'{name} takes a softmax over the classes, so it cannot train out_channels=1. '
                'Remove out_channels, or use CrossEntropyLoss with use_sigmoid=True'
            )
        if ranks_by_loss and not _gives_one_value_per_pixel(loss, channels):
            raise InputError(
                f'without thresh, OHEMPixelSampler ranks the pixels by their loss, but {name} does '
                'not give one value for each pixel: set thresh, for example to 0.7'
            )


def _why_unsuitable(loss: Any, channels: int) -> str | None:
    if isinstance(loss, losses.CrossEntropyLoss) and loss.use_mask:
        return 'use_mask=True is for instance masks'
    if isinstance(loss, losses.LovaszLoss) and loss.cls_criterion is lovasz_hinge and channels > 1:
        return "loss_type='binary' needs a head with out_channels=1"
    return _NOT_FOR_CLASS_LABELS.get(type(loss).__name__)


def _uses_softmax(loss: Any) -> bool:
    if isinstance(loss, losses.CrossEntropyLoss):
        return not loss.use_sigmoid
    if isinstance(loss, losses.LovaszLoss):
        return loss.cls_criterion is not lovasz_hinge
    return isinstance(loss, _SOFTMAX_LOSSES)


def _gives_one_value_per_pixel(loss: Any, channels: int) -> bool:
    if isinstance(loss, losses.CrossEntropyLoss):
        return not loss.use_sigmoid or channels == 1
    return not isinstance(loss, _NOT_PER_PIXEL)
