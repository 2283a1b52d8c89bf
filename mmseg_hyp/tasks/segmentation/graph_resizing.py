"""The resizing steps of a test pipeline, as tensor operations that can be exported.

MMSegmentation resizes 8-bit images with OpenCV, which interpolates in fixed-point arithmetic. A
floating-point resize differs from it by one grey level in many pixels, and that is enough to change
a model's probabilities. This module therefore repeats OpenCV's integer arithmetic.

Sizes are float64 tensors (2,) of a height and a width. They round as MMCV's Python floats do, and
they are computed inside the graph from the size of its input.
"""

from collections.abc import Sequence
from typing import Any

import torch
from mmcv.transforms import Resize
from mmseg.datasets.transforms import ResizeShortestEdge, ResizeToMultiple
from torch import Tensor

from mmseg_hyp.errors import InputError

#: OpenCV's interpolation weights are integers that sum to this value.
_WEIGHT_SCALE = 2048


def check_exportable(step: Any) -> None:
    """Raise an error if :func:`apply_step` cannot reproduce a built pipeline step."""
    name = type(step).__name__
    if not isinstance(step, Resize | ResizeShortestEdge | ResizeToMultiple):
        raise InputError(f'the test pipeline has a {name} step, which cannot be exported')
    interpolation = getattr(step, 'interpolation', None) or 'bilinear'
    backend = getattr(step, 'backend', None) or 'cv2'
    if (interpolation, backend) != ('bilinear', 'cv2'):
        raise InputError(
            f'the test pipeline has a {name} step with {interpolation} interpolation from '
            f'{backend}, but only bilinear interpolation from cv2 can be exported. Change that '
            'step in the config, and export the checkpoint that `calibrate CONFIG CHECKPOINT` '
            'then writes'
        )


def apply_step(step: Any, images: Tensor, is_8_bit: bool = True) -> Tensor:
    """Resize images (N, C, H, W) with values from 0 to 255 as a built pipeline step does."""
    size = torch.stack([torch.full((), side, dtype=torch.int64) for side in images.shape[2:]])
    resize = resize_like_opencv if is_8_bit else _resize_floats
    return resize(images, size.double(), _output_size(step, size.double()))


def _resize_floats(images: Tensor, size: Tensor, new_size: Tensor) -> Tensor:
    """Give the result of ``cv2.resize`` on float images, which it does not round."""
    top, bottom, down = _neighbours(size[0], new_size[0])
    left, right, across = _neighbours(size[1], new_size[1])
    rows = torch.lerp(images.index_select(2, top), images.index_select(2, bottom), down[:, None])
    return torch.lerp(rows.index_select(3, left), rows.index_select(3, right), across)


def resize_like_opencv(images: Tensor, size: Tensor, new_size: Tensor) -> Tensor:
    """Give the result of ``cv2.resize`` with ``INTER_LINEAR`` on 8-bit images, as float32."""
    top, bottom, down = _neighbours(size[0], new_size[0])
    left, right, across = _neighbours(size[1], new_size[1])
    # Beyond the border, OpenCV gives one column all the weight, but keeps the weights of the rows.
    across = torch.where(left == right, 0, across)

    total: Any = 0
    for rows, row_weights in ((top, 1 - down), (bottom, down)):
        pixels = images.index_select(2, rows).round().int()
        mixed = pixels.index_select(3, left) * _fixed_point(1 - across)
        mixed = mixed + pixels.index_select(3, right) * _fixed_point(across)
        # OpenCV drops the low bits in three stages, which leave 2 bits for the final rounding.
        total = total + (mixed // 16) * _fixed_point(row_weights).unsqueeze(1) // 65536
    return ((total + 2) // 4).float()


def _neighbours(length: Tensor, new_length: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the two source indices of each new pixel, and the weight of the second."""
    count: Any = new_length.long().item()
    torch._check(count > 0)
    scale = (new_length / length).reciprocal()
    positions = ((torch.arange(count).double() + 0.5) * scale - 0.5).float()
    before = positions.floor()
    last = length.long() - 1
    first_indices = before.long().clamp_min(0).minimum(last)
    second_indices = (before.long() + 1).minimum(last)
    return first_indices, second_indices, positions - before


def _fixed_point(weights: Tensor) -> Tensor:
    return (weights * _WEIGHT_SCALE).round().int()


def _output_size(step: Any, size: Tensor) -> Tensor:
    if isinstance(step, ResizeToMultiple):
        divisors = _pair(step.size_divisor)
        return (size / divisors).ceil() * divisors
    if isinstance(step, ResizeShortestEdge):
        short_edge = _pair(step.scale).min()
        target = torch.where(size == size.min(), short_edge, size * (short_edge / size.min()))
        limit = _pair(step.max_size)
        target = torch.where(target.max() > limit, target * (limit / target.max()), target)
        return _fit_inside(size, _round_half_up(target))
    target = _pair(step.scale) if step.scale else _round_half_up(size * _pair(step.scale_factor))
    return _fit_inside(size, target) if step.keep_ratio else target


def _fit_inside(size: Tensor, bounds: Tensor) -> Tensor:
    """Scale a size so that its long and short sides fit those of ``bounds``."""
    factor = torch.minimum(bounds.max() / size.max(), bounds.min() / size.min())
    return _round_half_up(size * factor)


def _round_half_up(values: Tensor) -> Tensor:
    return (values + 0.5).floor()


def _pair(setting: float | Sequence[float]) -> Tensor:
    """Convert one number, or MMCV's (width, height), to a tensor of a height and a width."""
    width, height = setting if isinstance(setting, Sequence) else (setting, setting)
    return torch.tensor([height, width], dtype=torch.float64)
