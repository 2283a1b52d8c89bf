"""Choosing the corrected losses in a model's settings."""

import copy
from collections.abc import Mapping
from typing import Any

from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.segmentation.models import masked_losses
from mmseg_hyp.utils.settings import nodes, type_name

_REPLACEMENTS = {
    'DiceLoss': masked_losses.MaskedDiceLoss,
    'HuasdorffDisstanceLoss': masked_losses.MaskedHausdorffLoss,
    'LovaszLoss': masked_losses.MaskedLovaszLoss,
    'OhemCrossEntropy': masked_losses.MaskedOhemCrossEntropy,
}
#: The losses that have their own setting for the ignored label, and that setting's name.
_IGNORE_SETTINGS = {'OhemCrossEntropy': 'ignore_label', 'TverskyLoss': 'ignore_index'}


def with_corrected_losses(settings: Any) -> Any:
    """Return a copy of a model's or a head's settings, whose losses leave ignored pixels out.

    Example:
        >>> with_corrected_losses({'loss_decode': {'type': 'DiceLoss'}})
        {'loss_decode': {'type': 'MaskedDiceLoss'}}
    """
    settings = copy.deepcopy(settings)
    for head in nodes(settings):
        losses = head.get('loss_decode')
        if isinstance(losses, Mapping):
            head['loss_decode'] = _corrected(losses, head)
        elif isinstance(losses, list | tuple):
            head['loss_decode'] = [_corrected(loss, head) for loss in losses]
    return settings


def _corrected(loss: Any, head: Mapping[str, Any]) -> Any:
    name = _stock_name(loss)
    loss = copy.copy(loss)  # several heads may share one mapping
    if head.get('out_channels') == 1 and _uses_softmax(name, loss):
        raise InputError(
            f'{name} takes a softmax over the classes, so it cannot train out_channels=1: remove '
            'out_channels, or use CrossEntropyLoss with use_sigmoid=True'
        )
    if name in _REPLACEMENTS:
        loss['type'] = _REPLACEMENTS[name].__name__
    if name in _IGNORE_SETTINGS and 'ignore_index' in head:
        loss.setdefault(_IGNORE_SETTINGS[name], head['ignore_index'])
    if name == 'CrossEntropyLoss' and loss.get('use_sigmoid'):
        weights = loss.get('class_weight')
        channels = head.get('out_channels') or head.get('num_classes')
        if _is_flat_list(weights) and len(weights) == channels and len(weights) > 1:
            # The stock loss applies a flat list to the image's columns, if there are as many.
            loss['class_weight'] = [[[weight]] for weight in weights]
    return loss


def _stock_name(loss: Mapping[str, Any]) -> str | None:
    """The loss's type if it can be one of MMSegmentation's. MMDetection has the same names."""
    kind = loss.get('type')
    if isinstance(kind, type):
        return kind.__name__ if kind.__module__.startswith('mmseg.') else None
    if loss.get('_scope_', 'mmseg') != 'mmseg':
        return None
    return type_name(kind).removeprefix('mmseg.')


def _uses_softmax(name: str | None, loss: Mapping[str, Any]) -> bool:
    if name == 'CrossEntropyLoss':
        return not loss.get('use_sigmoid')
    if name == 'LovaszLoss':
        return loss.get('loss_type') != 'binary'
    return name in ('HuasdorffDisstanceLoss', 'OhemCrossEntropy', 'TverskyLoss')


def _is_flat_list(weights: Any) -> bool:
    return isinstance(weights, list | tuple) and all(isinstance(w, int | float) for w in weights)
