"""Bilinear resizing, one chunk of rows at a time.

A head predicts at a fraction of the image size. Resized to the full size, its output would be the
largest tensor in memory. A loss or a score needs only a few rows at once, and those fit in a cache.

Bilinear interpolation is separable, so a chunk of output rows is computed in three steps:

1. Find the few input rows that the chunk depends on, and the matrix of interpolation weights
   that maps them to its rows. For consecutive resizes, the matrices are multiplied into one.
2. Resize the width of those input rows with ``interpolate``.
3. Multiply the result by the matrix, which resizes the height.

Shapes: N images, C channels, h x w input pixels, H x W output pixels.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.ops.chunks import batch_chunks, chunk_length, slices
from mmseg_hyp.ops.precision import without_autocast, without_tf32

#: The images and the output rows that a chunk holds. It indexes labels (N, H, W).
ChunkIndex = tuple[slice, slice]


@dataclass(frozen=True)
class Resize:
    """A bilinear resize, followed by a crop that removes padding.

    Attributes:
        size: The height and width to resize to, including the padding.
        align_corners: The argument of that name in ``torch.nn.functional.interpolate``.
        padding: The number of pixels to remove on the left, right, top and bottom.
    """

    size: tuple[int, ...]
    align_corners: bool = False
    padding: tuple[int, ...] = (0, 0, 0, 0)

    @property
    def result(self) -> tuple[int, int]:
        """The height and width after the padding is removed."""
        left, right, top, bottom = self.padding
        return self.size[0] - top - bottom, self.size[1] - left - right

    def whole(self, values: Tensor) -> Tensor:
        """Resize and crop ``values`` (N, C, h, w) at once."""
        left, right, top, bottom = self.padding
        values = functional.interpolate(values, self.size, None, 'bilinear', self.align_corners)
        return values[..., top : self.size[0] - bottom, left : self.size[1] - right]

    def columns(self, values: Tensor) -> Tensor:
        """Resize and crop only the width of ``values``, which has shape (N, C, rows, w)."""
        if values.shape[3] != self.size[1]:
            size = (values.shape[2], self.size[1])
            values = functional.interpolate(values, size, None, 'bilinear', self.align_corners)
        left, right, _, _ = self.padding
        return values[..., left : self.size[1] - right] if left or right else values

    def rows(self, wanted: slice, height: int) -> tuple[slice, Tensor | None]:
        """Find the input rows and the interpolation weights for some output rows.

        Args:
            wanted: The output rows, counted after the padding is removed.
            height: The height of the input.

        Returns:
            The input rows, and float64 weights (output rows, input rows) on the CPU. The weights
            are ``None`` if the height does not change.
        """
        start, stop = wanted.start + self.padding[2], wanted.stop + self.padding[2]
        if height == self.size[0]:
            return slice(start, stop), None
        # Output row i lies at position i * scale + shift of the input.
        if self.align_corners:
            scale, shift = (height - 1) / max(self.size[0] - 1, 1), 0.0
        else:
            scale = height / self.size[0]
            shift = (scale - 1) / 2
        first = max(math.floor(start * scale + shift), 0)
        last = min(math.ceil((stop - 1) * scale + shift), height - 1)
        centres = torch.arange(stop - start, dtype=torch.float64, device='cpu') * scale
        centres = (centres + (start * scale + shift - first)).clamp(0, last - first)
        sources = torch.arange(last - first + 1, device='cpu')
        # An input row's weight falls linearly from 1 to 0 over a distance of one row.
        weights = (1 - (centres.unsqueeze(1) - sources).abs()).clamp_min(0)
        return slice(first, last + 1), weights


@dataclass(frozen=True)
class Resized:
    """A lazily resized map, of which only the requested chunks of rows are computed.

    Chunks are at least float32, and are channels-last in memory if ``coarse`` is.

    Attributes:
        coarse: The map before resizing, (C, h, w).
        steps: The resizes to apply, in order.

    Example:
        >>> ramp = Resized(torch.tensor([[[0.0], [4.0]]]), (Resize((4, 1)),))
        >>> ramp.chunk(slice(1, 3)).flatten()
        tensor([1., 3.])
    """

    coarse: Tensor
    steps: tuple[Resize, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape (C, H, W) after all steps."""
        size = self.steps[-1].result if self.steps else self.coarse.shape[1:]
        return (len(self.coarse), *size)

    def row_slices(self) -> Iterator[slice]:
        """Split the output rows into chunks of the size that suits the device."""
        channels, height, width = self.shape
        return slices(height, chunk_length(channels * width, self.coarse.device))

    def chunks(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield the rows of each chunk, and its values (C, rows, W)."""
        return ((rows, self.chunk(rows)) for rows in self.row_slices())

    def chunk(self, rows: slice) -> Tensor:
        """Compute the given output rows, (C, rows, W)."""
        sources, weights = _plan(self.coarse, self.steps, rows)
        with without_tf32():
            return _interpolate(self.coarse[None, :, sources], self.steps, weights)[0]


def _computing_dtype(values: Tensor) -> torch.dtype:
    return torch.promote_types(values.dtype, torch.float32)


def _plan(coarse: Tensor, steps: tuple[Resize, ...], rows: slice) -> tuple[slice, Tensor | None]:
    """Trace output rows back through all steps.

    Returns:
        The rows of ``coarse`` that they depend on, and the interpolation weights (output rows,
        input rows). The weights are ``None`` if no step changes the height.
    """
    # The chunks of a CPU are many and small, and those of a GPU few and large.
    plan = _plan_for_cpu if coarse.is_cpu else _plan_for_gpu
    dtype = _computing_dtype(coarse)
    return plan(coarse.shape[-2], steps, rows.start, rows.stop, dtype, coarse.device)


@torch.inference_mode(False)
def _make_plan(
    height: int,
    steps: tuple[Resize, ...],
    start: int,
    stop: int,
    dtype: torch.dtype,
    device: torch.device,
) -> tuple[slice, Tensor | None]:
    input_heights = [height] + [step.result[0] for step in steps[:-1]]
    rows, weights = slice(start, stop), None
    for index in reversed(range(len(steps))):
        rows, step_weights = steps[index].rows(rows, input_heights[index])
        if step_weights is not None:
            weights = step_weights if weights is None else weights @ step_weights
    return rows, None if weights is None else weights.to(dtype).to(device, non_blocking=True)


_plan_for_cpu = functools.lru_cache(maxsize=512)(_make_plan)
_plan_for_gpu = functools.lru_cache(maxsize=16)(_make_plan)


def _interpolate(values: Tensor, steps: tuple[Resize, ...], weights: Tensor | None) -> Tensor:
    """Resize the input rows (N, C, rows, w) of a plan, first in width and then in height."""
    channels_last = values.stride(1) == 1
    values = values.to(_computing_dtype(values))
    if not steps:
        return values
    layout = torch.channels_last if channels_last else torch.contiguous_format
    values = values.contiguous(memory_format=layout)
    with without_autocast(values.device):
        for step in steps:
            values = step.columns(values)
        if weights is None:
            return values
        if channels_last:
            pixels = values.movedim(1, 3)
            rows = torch.bmm(weights.expand(len(pixels), -1, -1), pixels.flatten(2))
            return rows.unflatten(2, pixels.shape[2:]).movedim(3, 1)
        planes = values.flatten(0, 1)
        return torch.bmm(weights.expand(len(planes), -1, -1), planes).unflatten(0, values.shape[:2])


def chunked_sum(cost: Callable[..., Tensor], maps: Sequence[Tensor], resize: Resize) -> Tensor:
    """Sum a cost over resized maps, without storing full-size tensors for the backward pass.

    The gradient of each chunk is computed during the forward pass and accumulated at the input
    resolution. The result can therefore be differentiated only once.

    Args:
        cost: A function that is called as ``cost(index, *chunks)``, with a ``ChunkIndex`` and that
            part (images, C, rows, W) of each map. It returns a scalar, and runs in float32 under
            mixed precision too.
        maps: The maps to resize, each (N, C, h, w).
        resize: The resize to apply to every map.

    Returns:
        The scalar sum of the cost over all chunks.
    """
    if not torch.compiler.is_compiling():
        return _ChunkedSum.apply(cost, resize, torch.is_grad_enabled(), *maps)
    # A compiler fuses the resize with the cost, and decides itself what to store.
    with without_autocast(maps[0].device):
        resized = [resize.whole(coarse.to(_computing_dtype(coarse))) for coarse in maps]
        return cost((slice(None), slice(None)), *resized)


class _ChunkedSum(torch.autograd.Function):
    """Compute the sum and its gradients together, so that the backward pass only scales them."""

    @staticmethod
    def forward(
        ctx: Any, cost: Callable[..., Tensor], resize: Resize, training: bool, *maps: Tensor
    ) -> Tensor:
        dtype, device = _computing_dtype(maps[0]), maps[0].device
        (count, channels), (height, width) = maps[0].shape[:2], resize.result
        training = training and any(ctx.needs_input_grad)
        grads = [torch.zeros_like(coarse, dtype=dtype) for coarse in maps] if training else []
        costs = []
        for images, rows in batch_chunks(count, height, channels * width, device):
            sources, weights = _plan(maps[0], (resize,), rows)
            inputs = [coarse[images, :, sources].detach().to(dtype) for coarse in maps]
            with torch.set_grad_enabled(training), without_autocast(device), without_tf32():
                chunks = [
                    _interpolate(source.requires_grad_(), (resize,), weights) for source in inputs
                ]
                value = cost((images, rows), *chunks)
                chunk_grads = torch.autograd.grad(value, inputs) if training else ()
            for grad, chunk_grad in zip(grads, chunk_grads, strict=True):
                grad[images, :, sources].add_(chunk_grad)
            costs.append(value.detach())
        ctx.save_for_backward(*grads)
        return torch.stack(costs).sum()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *(grad * scale for grad in ctx.saved_tensors)
