"""Selecting the corrected losses in a model's settings."""

import copy
from collections.abc import Mapping
from typing import Any

from mmseg_hyp.engine.stock_types import stock_type_name
from mmseg_hyp.tasks.segmentation.models import masked_losses
from mmseg_hyp.utils.settings import nested_dicts

_REPLACEMENTS = {
    'DiceLoss': masked_losses.MaskedDiceLoss,
    'FocalLoss': masked_losses.MaskedFocalLoss,
    'HuasdorffDisstanceLoss': masked_losses.MaskedHausdorffLoss,
    'LovaszLoss': masked_losses.MaskedLovaszLoss,
    'OhemCrossEntropy': masked_losses.MaskedOhemCrossEntropy,
}
#: The losses that have a setting for the ignored label, and the name of that setting.
_IGNORE_SETTINGS = {'OhemCrossEntropy': 'ignore_label', 'TverskyLoss': 'ignore_index'}
#: These heads do not pass the ignored label to their losses.
_HEADS_WITHOUT_IGNORE_INDEX = ('DDRHead', 'PIDHead')


def with_corrected_losses(settings: Any) -> Any:
    """Return a copy of a model's or a head's settings, whose losses leave ignored pixels out.

    Example:
        >>> with_corrected_losses({'loss_decode': {'type': 'DiceLoss'}})
        {'loss_decode': {'type': 'MaskedDiceLoss'}}
    """
    settings = copy.deepcopy(settings)
    for head in nested_dicts(settings):
        losses = head.get('loss_decode')
        if isinstance(losses, Mapping):
            head['loss_decode'] = _correct_loss(losses, head)
        elif isinstance(losses, list | tuple):
            head['loss_decode'] = [_correct_loss(loss, head) for loss in losses]
    return settings


def corrected_head_arguments(base: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments for the stock head of type ``base``, with corrected losses."""
    settings = with_corrected_losses({**arguments, 'type': base})
    del settings['type']
    return settings


def _correct_loss(loss: Any, head: Mapping[str, Any]) -> Any:
    if loss.get('_scope_', 'mmseg') != 'mmseg':  # MMDetection has losses of the same names.
        return loss
    name = stock_type_name(loss.get('type'))
    loss = copy.copy(loss)  # Several heads may share one mapping.
    if name in _REPLACEMENTS:
        loss['type'] = _REPLACEMENTS[name].__name__
    if name in _IGNORE_SETTINGS and 'ignore_index' in head:
        loss.setdefault(_IGNORE_SETTINGS[name], head['ignore_index'])
    if name == 'CrossEntropyLoss':
        head_name = stock_type_name(head.get('base', head.get('type')))
        needs_ignore_index = head_name in _HEADS_WITHOUT_IGNORE_INDEX
        if needs_ignore_index:
            loss['ignore_index'] = head.get('ignore_index', 255)
        if needs_ignore_index or loss.get('use_sigmoid') or loss.get('class_weight') is not None:
            loss['type'] = masked_losses.MaskedCrossEntropyLoss.__name__
    return loss
