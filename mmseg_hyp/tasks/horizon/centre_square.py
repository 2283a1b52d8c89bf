"""The square crop that a horizon model sees, both in ``Predictor`` and in an ONNX export.

The steps are those of ``SquareView`` without augmentation: a large image is first reduced by
averaging, and the square is then interpolated bilinearly. OpenCV's versions round these steps
differently. Here they use exact integer arithmetic, so every runtime gives the same pixels.

Shapes: N images of H x W pixels with C channels, and a square of S x S pixels.
"""

import torch
from torch import Tensor

#: An image is reduced by averaging if the square is less than this percentage of its short side.
AVERAGING_PERCENT = 70


def centre_square(images: Tensor, size: int) -> Tensor:
    """Cut the largest centred square from each image, and resize it to ``size``.

    Args:
        images: The images, of shape (N, C, H, W), with whole values from 0 to 255.
        size: The side S of the result, in pixels.

    Returns:
        The squares, of shape (N, C, S, S) and type float32, with whole values from 0 to 255.

    Example:
        >>> centre_square(torch.tensor([[[[9, 1, 2, 9], [9, 4, 5, 9]]]]), 1)
        tensor([[[[6.]]]])
    """
    height = torch.full((), images.shape[2], dtype=torch.int64)
    width = torch.full((), images.shape[3], dtype=torch.int64)
    short_side = torch.minimum(height, width)
    rows, row_weights, new_height = _sampling_plan(height, short_side, size)
    columns, column_weights, new_width = _sampling_plan(width, short_side, size)

    # Only those pixels of the reduced image that the interpolation reads are computed.
    sums = _area_sums(images.int(), 3, columns, width, new_width)
    sums = _area_sums(sums, 2, rows, height, new_height)
    reduced = _divide_and_round(sums, height * width)

    weighted = reduced * row_weights.unsqueeze(1) * column_weights
    weighted = weighted[:, :, :size] + weighted[:, :, size:]
    weighted = weighted[..., :size] + weighted[..., size:]
    return _divide_and_round(weighted, (2 * size * height) * (2 * size * width)).float()


def _sampling_plan(length: Tensor, short_side: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Plan the interpolation along one axis.

    Returns:
        The indices (2S,) of the reduced pixels before and after each pixel of the square, their
        weights (2S,) in units of 1 / (2 * size * length), and the length of the reduced axis.
    """
    is_large = AVERAGING_PERCENT * short_side > 100 * size
    new_length = torch.where(is_large, _divide_and_round(size * length, short_side), length)
    unit = 2 * size * length
    from_centre = (2 * torch.arange(size) - (size - 1)) * short_side * new_length
    positions = (from_centre + (new_length - 1) * size * length).clamp_min(0)
    before = positions // unit
    fractions = positions - before * unit
    indices = torch.cat([before, before + 1]).minimum(new_length - 1)
    return indices, torch.cat([unit - fractions, fractions]), new_length


def _area_sums(
    values: Tensor, dim: int, indices: Tensor, length: Tensor, new_length: Tensor
) -> Tensor:
    """Average along ``dim`` over the reduced pixels ``indices``, and multiply by ``length``."""
    cumulative_sums = values.cumsum(dim, dtype=values.dtype)

    def integral(edges: Tensor) -> Tensor:
        pixels = (edges * length // new_length).minimum(length - 1)
        excess = (pixels + 1) * new_length - edges * length
        if dim == 2:
            excess = excess.unsqueeze(1)
        whole = cumulative_sums.index_select(dim, pixels).long() * new_length
        return whole - values.index_select(dim, pixels).long() * excess

    return integral(indices + 1) - integral(indices)


def _divide_and_round(numerators: Tensor, denominator: Tensor) -> Tensor:
    """Divide non-negative integers and round to the nearest, with ties to the even one."""
    quotients = numerators // denominator
    remainders = numerators - quotients * denominator
    rounds_up = 2 * remainders + quotients % 2 > denominator
    return quotients + rounds_up.long()
