"""The first convolution over PSMNet's cost volume, computed without building the volume.

Shapes: N pairs, C channels of each view, O output channels, D shifts, H x W features.

At shift d and column x, the volume holds left(x) and right(x - d), or zeros where x < d. A
convolution is linear, so each of its 3 x 3 taps along d and x can be applied to the two feature
maps once. Every output is then a sum of 18 columns of those maps, or fewer near a border.
"""

import torch
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.ops.constants import cached_constant

_TAPS = 9


def convolve_volume(left: Tensor, right: Tensor, weight: Tensor, shifts: int) -> Tensor:
    """Convolve the cost volume of two feature maps with a 3 x 3 x 3 kernel.

    Args:
        left: The left features, of shape (N, C, H, W).
        right: The right features, of the same shape.
        weight: The kernel, of shape (O, 2C, 3, 3, 3).
        shifts: The number of shifts D.

    Returns:
        The convolved volume, of shape (N, O, D, H, W), in channels-last layout.
    """
    if torch.compiler.is_exporting():  # ONNX computes an embedding bag with a loop over the bags.
        return functional.conv3d(_build_volume(left, right, shifts), weight, padding=1)
    batch_size, _, height, width = left.shape
    # These kernels have the shape (2 views, taps x O, C, 3, 1), and convolve only along the height.
    kernels = weight.unflatten(1, (2, -1)).permute(1, 3, 5, 0, 2, 4).flatten(1, 3).unsqueeze(-1)
    maps = [
        functional.conv2d(view, kernel, padding=(1, 0)).unflatten(1, (_TAPS, -1))
        for view, kernel in zip((left, right), kernels, strict=True)
    ]
    columns = (
        torch.stack([feature_map.permute(1, 4, 0, 3, 2) for feature_map in maps])
        .flatten(0, 2)
        .flatten(1)
    )
    indices, starts = _column_indices(shifts, width, left.device)
    sums = functional.embedding_bag(indices, columns, starts, mode='sum')
    volume = sums.view(shifts, width, batch_size, height, -1).permute(2, 4, 0, 3, 1)
    return volume.contiguous(memory_format=torch.channels_last_3d)


def _build_volume(left: Tensor, right: Tensor, shifts: int) -> Tensor:
    """Build the cost volume (N, 2C, D, H, W), with operations that ONNX has for any size."""
    columns = torch.arange(left.shape[3], device=left.device)
    sources = columns - torch.arange(shifts, device=left.device).unsqueeze(1)
    inside = (sources >= 0).unsqueeze(1).to(left)
    shifted = right.index_select(3, sources.clamp_min(0).flatten()).unflatten(3, (shifts, -1))
    return torch.cat([left.unsqueeze(2) * inside, shifted.transpose(2, 3) * inside], 1)


@cached_constant
def _column_indices(shifts: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """List the columns that the output at each shift d and column x is the sum of.

    Returns:
        The concatenated lists, and the start of each, as ``embedding_bag`` takes them. The indices
        refer to the columns ordered by view, then by tap, then by x.
    """
    tap = torch.arange(_TAPS)
    d = torch.arange(shifts).view(-1, 1, 1) + tap // 3 - 1
    x = torch.arange(width).view(1, -1, 1) + tap % 3 - 1
    inside = ((d >= 0) & (d < shifts) & (x >= d) & (x < width)).repeat(1, 1, 2)
    left_indices = (tap * width + x).expand(shifts, -1, -1)
    right_indices = (_TAPS + tap) * width + x - d
    indices = torch.cat([left_indices, right_indices], 2)
    lengths = inside.sum(2).flatten()
    return indices[inside].to(device), (lengths.cumsum(0) - lengths).to(device)
