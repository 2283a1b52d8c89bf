"""Dilated depthwise convolutions, as in DeepLabV3+, which torch runs ten times too slowly on a CPU.

Pixels a dilation apart form a grid of their own. On those grids the convolution is an undilated
one, for which there is a fast kernel.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

#: The fast backward pass needs grids as large as the kernel.
_SIDE = 3


class GriddedConv2d(nn.Conv2d):
    """Stands in for a convolution that it :meth:`fits`, with the same weights and results."""

    @staticmethod
    def fits(layer: nn.Module) -> bool:
        return (
            type(layer) is nn.Conv2d
            and layer.groups == layer.in_channels > 1
            and (layer.kernel_size, layer.stride) == ((_SIDE, _SIDE), (1, 1))
            and layer.padding == layer.dilation == layer.dilation[::-1] != (1, 1)
            and layer.padding_mode == 'zeros'
        )

    def forward(self, features: Tensor) -> Tensor:
        if not features.is_cpu or torch.compiler.is_compiling():
            return super().forward(features)
        (count, _, height, width), step = features.shape, self.dilation[0]
        least = _SIDE * step * torch.is_grad_enabled()
        below, right = (max(-side % step, least - side) for side in (height, width))
        pixels = functional.pad(features.movedim(1, 3), (0, 0, 0, right, 0, below))
        grids = pixels.unflatten(2, (-1, step)).unflatten(1, (-1, step)).permute(0, 2, 4, 1, 3, 5)
        grids = grids.flatten(0, 2).movedim(3, 1)
        grids = functional.conv2d(grids, self.weight, self.bias, padding=1, groups=self.groups)
        pixels = grids.movedim(1, 3).unflatten(0, (count, step, step)).permute(0, 3, 1, 4, 2, 5)
        return pixels.flatten(3, 4).flatten(1, 2)[:, :height, :width].contiguous().movedim(3, 1)
