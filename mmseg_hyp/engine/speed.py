"""Speeding a model up with mixed precision, channels-last and folded batch norm."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from mmcv.cnn import ConvModule
from mmseg.models.backbones.resnet import BasicBlock, Bottleneck
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import fuse_conv_bn_weights

from mmseg_hyp.engine.depthwise import GriddedConv2d

_LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}
_CONVOLUTIONS = (nn.Conv2d, nn.Conv3d)


def mixed_precision() -> dict[str, Any] | None:
    """Return settings for ``AmpOptimWrapper``, or ``None`` if this hardware is faster without."""
    if not torch.cuda.is_available():
        return {} if torch.cpu._is_avx512_bf16_supported() else None
    generation = torch.cuda.get_device_capability()[0]
    if generation >= 8:  # bfloat16 needs no loss scaling, which would synchronise with the GPU.
        return {'dtype': 'bfloat16', 'loss_scale': {'enabled': False}}
    return {} if generation == 7 else None


def put_channels_last(model: nn.Module) -> None:
    """Convert the convolution weights to channels-last, and speed up dilated depthwise ones."""
    for module in model.modules():
        if isinstance(module, _CONVOLUTIONS):
            weight = module.weight
            weight.data = weight.data.to(memory_format=_LAYOUTS[weight.ndim])
        if GriddedConv2d.fits(module):
            module.__class__ = GriddedConv2d


def match_layouts(optimizer: torch.optim.Optimizer) -> None:
    """Convert an optimiser's loaded state to the memory format of its parameters.

    Fused optimisers pair the elements of the two by their position in memory.
    """
    for part in getattr(optimizer, 'optimizers', [optimizer]):
        for parameter, state in part.state.items():
            for key, value in state.items():
                if torch.is_tensor(value) and value.ndim > 1 and value.shape == parameter.shape:
                    state[key] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)


def prepare_for_inference(model: nn.Module) -> None:
    """Speed up ``model`` for inference. It can then no longer be trained or load weights."""
    model.eval()
    for parent in list(model.modules()):
        for convolution, name in _normalised_convolutions(parent):
            norm = getattr(parent, name)
            plain = type(convolution) in _CONVOLUTIONS and 'weight' in convolution._parameters
            if plain and isinstance(norm, _BatchNorm) and norm.running_mean is not None:
                assert norm.running_var is not None
                convolution.weight, convolution.bias = fuse_conv_bn_weights(
                    convolution.weight,
                    convolution.bias,
                    norm.running_mean,
                    norm.running_var,
                    norm.eps,
                    norm.weight,
                    norm.bias,
                )
                setattr(parent, name, nn.Identity())
    put_channels_last(model)


def _normalised_convolutions(parent: Any) -> Iterator[tuple[Any, str]]:
    """Yield each layer whose output goes to exactly one other layer, with that layer's name."""
    if type(parent) is ConvModule and parent.with_norm and parent.order[:2] == ('conv', 'norm'):
        yield parent.conv, parent.norm_name
    elif type(parent) in (BasicBlock, Bottleneck):
        numbers = (1, 2, 3) if type(parent) is Bottleneck else (1, 2)
        for number in numbers:
            yield getattr(parent, f'conv{number}'), getattr(parent, f'norm{number}_name')
    elif type(parent).forward is nn.Sequential.forward:
        for (_, first), (name, _) in itertools.pairwise(list(parent._modules.items())):
            yield first, name
