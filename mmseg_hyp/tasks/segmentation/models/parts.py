"""Selecting this package's losses, decoding and test-time augmentation in any config."""

from typing import Any

from mmengine import Config

from mmseg_hyp.engine.stock_types import stock_type_name
from mmseg_hyp.tasks.segmentation.models.chunked_loss import ChunkedLossHook
from mmseg_hyp.tasks.segmentation.models.loss_settings import with_corrected_losses
from mmseg_hyp.tasks.segmentation.models.tta import MeanProbabilityTTAModel


def select_model_parts(config: Config) -> None:
    """Select this package's parts of a segmentation model in a config, in place.

    A stock segmentor and its heads keep their types, so a checkpoint still describes a stock model.
    ``config.model`` may be a wrapper for test-time augmentation. A second call changes nothing.
    """
    config.model = with_corrected_losses(config.model)
    _select_hssn_segmentor(config.model.get('module', config.model))
    for wrapper in (config.model, config.get('tta_model')):
        if wrapper and stock_type_name(wrapper.get('type')) == 'SegTTAModel':
            wrapper['type'] = MeanProbabilityTTAModel.__name__
    if config.get('default_hooks') is None:
        config.default_hooks = {}
    config.default_hooks.chunked_loss = {'type': ChunkedLossHook.__name__}


def _select_hssn_segmentor(segmentor: Any) -> None:
    head = segmentor.get('decode_head') or {}
    if isinstance(head, list | tuple):
        head = head[-1]
    is_hssn = stock_type_name(head.get('type')) == 'HSSNHead'
    if is_hssn and stock_type_name(segmentor['type']) != 'HSSNSegmentor':
        segmentor['base'] = stock_type_name(segmentor['type']) or segmentor['type']
        segmentor['type'] = 'HSSNSegmentor'
