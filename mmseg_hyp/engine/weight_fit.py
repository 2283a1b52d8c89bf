"""Checking that the weights a training starts from fit its model."""

import logging
from collections.abc import Collection, Iterator, Mapping, MutableMapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from mmengine.runner import Runner
from torch import Tensor, nn

from mmseg_hyp.engine.wrappers import unwrapped
from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.utils.settings import nested_dicts, type_name

#: Below this share of fitting parameters, a model is closer to random than to pretrained.
_DEFAULT_MIN_FIT = 0.5
_RGB_BANDS = 3


def adapt_input_weights(weight: Tensor, bands: int) -> Tensor:
    """Adapt the weights of a convolution on RGB images to another number of spectral bands.

    The first three bands keep their RGB filters, and further bands start from the mean filter.
    With fewer bands, the dropped filters are shared among the others. The result is scaled so that
    an image whose bands are all equal gives the same output as before.

    Args:
        weight: Of shape (out_channels, 3, height, width).
        bands: The new number of input channels.

    Example:
        >>> weight = torch.tensor([2.0, 4.0, 6.0]).view(1, 3, 1, 1)
        >>> [adapt_input_weights(weight, bands).flatten().tolist() for bands in (1, 2, 4)]
        [[12.0], [5.0, 7.0], [1.5, 3.0, 4.5, 3.0]]
    """
    if bands < _RGB_BANDS:
        return weight[:, :bands] + weight[:, bands:].sum(dim=1, keepdim=True) / bands
    further = weight.mean(dim=1, keepdim=True).repeat(1, bands - _RGB_BANDS, 1, 1)
    return torch.cat([weight, further], dim=1) * (_RGB_BANDS / bands)


@contextmanager
def check_pretrained_weights(runner: Runner) -> Iterator[None]:
    """Enter this around ``init_weights``, to adapt pretrained weights and refuse a poor fit.

    Backbones rename and resize the stored weights in their own ways, so this observes what
    reaches each layer instead of reading the file.
    """
    parts = list(_pretrained_parts(unwrapped(runner.model)))
    loaded: set[nn.Parameter] = set()

    def observe(layer: nn.Module, weights: dict[str, Any], prefix: str, *_: Any) -> None:
        _adapt_layer(layer, weights, prefix)
        for name, parameter in layer.named_parameters(recurse=False):
            if _fits(weights.get(prefix + name), parameter):
                loaded.add(parameter)
            else:  # Some backbones would raise on a wrong shape, before the fit is known.
                weights.pop(prefix + name, None)

    with ExitStack() as hooks:
        for layer in {layer for _, part, _ in parts for layer in part.modules()}:
            hooks.enter_context(layer.register_load_state_dict_pre_hook(observe))
        yield
    if runner._resume:  # The run's own checkpoint replaces all of these weights.
        return
    for name, part, source in parts:
        share = _fit(part, loaded)
        summary = f'the pretrained file {source} {_describe_fit(part, name or "the model", loaded)}'
        _accept_or_refuse(runner, share, summary, is_complete=share == 1)


def check_load_from(runner: Runner, checkpoint: dict[str, Any]) -> None:
    """Adapt a ``load_from`` checkpoint to the input in place, and refuse a poor fit.

    It is enough that the backbone fits, since a new head can be the larger part of a model.
    """
    model = unwrapped(runner.model)
    backbone = getattr(model, 'backbone', model)
    weights = checkpoint.get('state_dict', checkpoint)
    prefix = 'module.' if any(name.startswith('module.') for name in weights) else ''
    backbone_layers = set(backbone.modules())
    for name, layer in model.named_modules():
        if layer in backbone_layers:
            _adapt_layer(layer, weights, f'{prefix}{name}.')
    loaded = {
        parameter
        for name, parameter in model.named_parameters()
        if _fits(weights.get(prefix + name), parameter)
    }
    share = _fit(model, loaded)
    summary = f'load_from {_describe_fit(model, "the model", loaded)}'
    if not loaded:
        summary = "load_from has none of this model's weights under their names and shapes"
    _accept_or_refuse(runner, max(share, _fit(backbone, loaded)), summary, is_complete=share == 1)


def _pretrained_parts(
    module: nn.Module, name: str = '', outer_sources: Collection[str] = ()
) -> Iterator[tuple[str, nn.Module, str]]:
    """Yield each module whose ``init_cfg`` names a file, with its name and that file.

    Backbones turn ``pretrained=`` into an ``init_cfg``, and some hand theirs on to their layers.
    """
    sources = [
        settings['checkpoint']
        for settings in nested_dicts(getattr(module, 'init_cfg', None))
        if type_name(settings.get('type')).startswith('Pretrained') and settings.get('checkpoint')
    ]
    for source in sources:
        if source not in outer_sources:
            yield name, module, source
    for child_name, child in module.named_children():
        path = f'{name}.{child_name}' if name else child_name
        yield from _pretrained_parts(child, path, [*outer_sources, *sources])


def _adapt_layer(layer: nn.Module, weights: MutableMapping[str, Any], prefix: str) -> None:
    """Adapt the stored weights if they are for RGB images, and the layer reads other images."""
    if not isinstance(layer, nn.Conv2d) or layer.groups != 1 or layer.in_channels == _RGB_BANDS:
        return
    stored = weights.get(f'{prefix}weight')
    rgb_shape = (layer.out_channels, _RGB_BANDS, *layer.kernel_size)
    if isinstance(stored, Tensor) and stored.shape == rgb_shape:
        weights[f'{prefix}weight'] = adapt_input_weights(stored, layer.in_channels)


def _fits(stored: Any, parameter: nn.Parameter) -> bool:
    return isinstance(stored, Tensor) and stored.shape == parameter.shape


def _share(module: nn.Module, loaded: set[nn.Parameter]) -> float:
    """Return the share of parameter values that were loaded. Buffers do not count."""
    total = sum(parameter.numel() for parameter in module.parameters())
    fitted = sum(parameter.numel() for parameter in module.parameters() if parameter in loaded)
    return fitted / max(total, 1)


def _fit(module: nn.Module, loaded: set[nn.Parameter]) -> float:
    """Return the smaller of the loaded shares of values and of tensors.

    The last stage of a backbone alone can hold most of its values.
    """
    tensors = list(module.parameters())
    share_of_tensors = sum(tensor in loaded for tensor in tensors) / max(len(tensors), 1)
    return min(_share(module, loaded), share_of_tensors)


def _describe_fit(module: nn.Module, label: str, loaded: set[nn.Parameter]) -> str:
    parameters: Mapping[str, nn.Parameter] = dict(module.named_parameters())
    missing = [name for name, parameter in parameters.items() if parameter not in loaded]
    text = (
        f'fits {_share(module, loaded):.1%} of the parameters of {label} '
        f'({len(parameters) - len(missing)} of {len(parameters)} tensors)'
    )
    return f'{text}; it has nothing that fits {abbreviate(missing)}' if missing else text


def _accept_or_refuse(runner: Runner, share: float, summary: str, is_complete: bool) -> None:
    minimum = runner.cfg.get('min_weight_fit', _DEFAULT_MIN_FIT)
    if not isinstance(minimum, int | float) or not 0 <= minimum <= 1:
        raise InputError(f'min_weight_fit must be a number from 0 to 1, got {minimum!r}')
    if share == 0:
        raise InputError(f'{summary}. Use weights that were trained for this architecture')
    if share < minimum:
        raise InputError(
            f'{summary}. Use weights that were trained for this architecture. To start from so '
            f'small a part on purpose, lower min_weight_fit (now {minimum}) with --cfg-options'
        )
    runner.logger.log(logging.INFO if is_complete else logging.WARNING, f'Weights: {summary}')
