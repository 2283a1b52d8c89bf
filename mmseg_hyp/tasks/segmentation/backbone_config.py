"""Completing the config of a model on a ``TransformersBackbone``, from the backbone's own files."""

from collections.abc import Mapping, MutableMapping
from typing import Any

import torch
from mmengine import Config

from mmseg_hyp.engine.transformers_backbone import TransformersBackbone
from mmseg_hyp.engine.transformers_files import normalisation_of, read_architecture
from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.settings import nested_dicts, type_name

_FIXED_BY_TRAINING = ('architecture', 'input_scale', 'name', 'out_indices')
_Settings = MutableMapping[str, Any]


def backbone_in(model: Any) -> _Settings | None:
    """Return the settings of a model's ``TransformersBackbone``, if it has one."""
    name = TransformersBackbone.__name__
    return next((part for part in nested_dicts(model) if type_name(part.get('type')) == name), None)


def use_architecture(config: Config, trained: Mapping[str, Any] | None) -> None:
    """Write the backbone's architecture and normalisation into the config.

    They come from the settings of the ``trained`` backbone if there is one, so that nothing is
    downloaded. So do the settings that a head's weights depend on without showing it.
    """
    backbone = backbone_in(config.model)
    if backbone is None:
        return
    if trained and trained.get('architecture'):
        for key in _FIXED_BY_TRAINING:
            backbone.pop(key, None)
        backbone.update({key: trained[key] for key in _FIXED_BY_TRAINING if key in trained})

    elif backbone.get('name'):  # A saved config may have the architecture of another name.
        backbone['architecture'] = read_architecture(str(backbone['name']))
    if not backbone.get('architecture'):
        raise InputError('TransformersBackbone needs the name of a model, or its folder')
    for part in nested_dicts([config.model, config.get('data_preprocessor')]):
        if type_name(part.get('type')) == 'SegDataPreProcessor':
            part.update(normalisation_of(backbone['architecture']), bgr_to_rgb=True)


def fill_in_channels(config: Config) -> None:
    """Give each head whose ``in_channels`` is ``None`` the channels of the maps that it reads."""
    backbone = backbone_in(config.model)
    heads = [part for part in nested_dicts(config.model) if part.get('in_channels', 0) is None]
    if not (backbone and heads):
        return
    with torch.device('meta'):
        settings = {key: value for key, value in backbone.items() if key != 'type'}
        channels = TransformersBackbone(**settings).channels
    for head in heads:
        if head.get('in_index') is None:
            head['in_index'] = list(range(len(channels)))
        index = head['in_index']
        is_single = isinstance(index, int)
        head['in_channels'] = channels[index] if is_single else [channels[each] for each in index]


def forget_source(model: Any) -> None:
    """Keep a checkpoint's description from naming a folder to read, or a model to download."""
    for part in nested_dicts(model):
        if type_name(part.get('type')) == TransformersBackbone.__name__:
            part.pop('name', None)
            if not part.get('architecture'):
                raise InputError(
                    "the checkpoint does not describe its backbone's architecture: `calibrate "
                    'CONFIG CHECKPOINT` writes one that does'
                )
