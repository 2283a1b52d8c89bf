"""The first convolution over PSMNet's cost volume, without that volume.

Shapes: N pairs, C channels of each view, O output channels, D shifts, H x W features.

At shift d and column x, the volume holds left(x) and right(x - d), or zeros where x < d. A
convolution is linear, so each of its 3 x 3 taps along d and x can be applied to the two feature
maps once. Every output is then a sum of 18 columns of those maps, or fewer near a border.
"""

import functools

import torch
from torch import Tensor
from torch.nn import functional

_TAPS = 9


def convolve_volume(left: Tensor, right: Tensor, weight: Tensor, shifts: int) -> Tensor:
    """Features (N, C, H, W) and a kernel (O, 2C, 3, 3, 3) to (N, O, D, H, W), channels last."""
    count, _, height, width = left.shape
    # Kernels (view, taps x O, C, 3, 1), which run along the height alone.
    kernels = weight.unflatten(1, (2, -1)).permute(1, 3, 5, 0, 2, 4).flatten(1, 3).unsqueeze(-1)
    maps = [
        functional.conv2d(view, kernel, padding=(1, 0)).unflatten(1, (_TAPS, -1))
        for view, kernel in zip((left, right), kernels, strict=True)
    ]
    columns = torch.stack([own.permute(1, 4, 0, 3, 2) for own in maps]).flatten(0, 2).flatten(1)
    members, starts = _sums(shifts, width, left.device)
    sums = functional.embedding_bag(members, columns, starts, mode='sum')
    volume = sums.view(shifts, width, count, height, -1).permute(2, 4, 0, 3, 1)
    return volume.contiguous(memory_format=torch.channels_last_3d)


@functools.lru_cache(maxsize=8)
@torch.inference_mode(False)
def _sums(shifts: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The columns that each (d, x) adds up, by view, tap and column; and where each list starts."""
    tap = torch.arange(_TAPS)
    d = torch.arange(shifts).view(-1, 1, 1) + tap // 3 - 1
    x = torch.arange(width).view(1, -1, 1) + tap % 3 - 1
    inside = ((d >= 0) & (d < shifts) & (x >= d) & (x < width)).repeat(1, 1, 2)
    members = torch.cat([tap * width + x + 0 * d, (_TAPS + tap) * width + x - d], 2)
    lengths = inside.sum(2).flatten()
    return members[inside].to(device), (lengths.cumsum(0) - lengths).to(device)
