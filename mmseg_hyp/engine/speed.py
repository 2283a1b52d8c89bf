"""The fast forms of a model: mixed precision, channels last, and batch norm folded away."""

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
    """The settings of the ``AmpOptimWrapper`` that this hardware is faster with, if any."""
    if not torch.cuda.is_available():
        return {} if torch.cpu._is_avx512_bf16_supported() else None
    generation = torch.cuda.get_device_capability()[0]
    if generation >= 8:  # bfloat16 needs no loss scale, whose check makes the host wait
        return {'dtype': 'bfloat16', 'loss_scale': {'enabled': False}}
    return {} if generation == 7 else None


def put_channels_last(model: nn.Module) -> None:
    """Lay the convolutions' weights out so, which their outputs then follow."""
    for module in model.modules():
        if isinstance(module, _CONVOLUTIONS):
            weight = module.weight
            weight.data = weight.data.to(memory_format=_LAYOUTS[weight.ndim])
        if GriddedConv2d.fits(module):
            module.__class__ = GriddedConv2d


def match_layouts(optimizer: torch.optim.Optimizer) -> None:
    """Lay a loaded state out as its parameters are. Fused steps pair their elements by address."""
    for part in getattr(optimizer, 'optimizers', [optimizer]):
        for parameter, state in part.state.items():
            for key, value in state.items():
                if torch.is_tensor(value) and value.ndim > 1 and value.shape == parameter.shape:
                    state[key] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)


def prepare_for_inference(model: nn.Module) -> None:
    """Make ``model`` faster at predicting, and unfit for training or loading weights."""
    model.eval()
    for owner in list(model.modules()):
        for convolution, name in _normalised_convolutions(owner):
            norm = getattr(owner, name)
            plain = type(convolution) in _CONVOLUTIONS and 'weight' in convolution._parameters
            if plain and isinstance(norm, _BatchNorm) and norm.running_mean is not None:
                own: Any = (norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias)
                convolution.weight, convolution.bias = fuse_conv_bn_weights(
                    convolution.weight, convolution.bias, *own
                )
                setattr(owner, name, nn.Identity())
    put_channels_last(model)


def _normalised_convolutions(owner: Any) -> Iterator[tuple[Any, str]]:
    """Each layer with the name of the one that it is known to feed, and nothing else."""
    if type(owner) is ConvModule and owner.with_norm and owner.order[:2] == ('conv', 'norm'):
        yield owner.conv, owner.norm_name
    elif type(owner) in (BasicBlock, Bottleneck):
        for number in range(1, 4 if type(owner) is Bottleneck else 3):
            yield getattr(owner, f'conv{number}'), getattr(owner, f'norm{number}_name')
    elif type(owner).forward is nn.Sequential.forward:
        for (_, first), (name, _) in itertools.pairwise(list(owner._modules.items())):
            yield first, name
