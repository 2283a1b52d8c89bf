"""A faster dilated depthwise convolution, as used in DeepLabV3+, for CPUs.

The pixels that lie one dilation apart form a smaller grid. On each such grid the convolution is
undilated, and torch's CPU kernel for that is about ten times as fast.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

#: The fast backward pass needs grids at least as large as the kernel.
_KERNEL_SIZE = 3


class GriddedConv2d(nn.Conv2d):
    """Replaces a convolution for which :meth:`fits` is true, and gives the same results."""

    @staticmethod
    def fits(layer: nn.Module) -> bool:
        return (
            type(layer) is nn.Conv2d
            and layer.in_channels > 1
            and layer.groups == layer.in_channels
            and (layer.kernel_size, layer.stride) == ((_KERNEL_SIZE, _KERNEL_SIZE), (1, 1))
            and layer.dilation[0] > 1
            and layer.dilation[0] == layer.dilation[1]
            and layer.padding == layer.dilation
            and layer.padding_mode == 'zeros'
        )

    def forward(self, features: Tensor) -> Tensor:
        if not features.is_cpu or torch.compiler.is_compiling():
            return super().forward(features)
        count, _, height, width = features.shape
        step = self.dilation[0]
        # Pad each side to a multiple of the dilation, and further for the backward pass.
        min_size = _KERNEL_SIZE * step if torch.is_grad_enabled() else 0
        bottom = max(-height % step, min_size - height)
        right = max(-width % step, min_size - width)
        pixels = functional.pad(features.movedim(1, 3), (0, 0, 0, right, 0, bottom))
        # Move the step x step grids of each image into the batch dimension.
        grids = pixels.unflatten(2, (-1, step)).unflatten(1, (-1, step)).permute(0, 2, 4, 1, 3, 5)
        grids = grids.flatten(0, 2).movedim(3, 1)
        grids = functional.conv2d(grids, self.weight, self.bias, padding=1, groups=self.groups)
        # Interleave the grids again, and remove the padding.
        pixels = grids.movedim(1, 3).unflatten(0, (count, step, step)).permute(0, 3, 1, 4, 2, 5)
        return pixels.flatten(3, 4).flatten(1, 2)[:, :height, :width].contiguous().movedim(3, 1)
