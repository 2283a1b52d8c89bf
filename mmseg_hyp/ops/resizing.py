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

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

#: The number of values in a chunk: few enough for a CPU's cache, or enough to keep a GPU busy.
_CPU_CHUNK = 1 << 20
_GPU_CHUNK = 1 << 25


def chunk_length(values_each: int, device: torch.device) -> int:
    """Return how many items fit in one chunk on ``device``, if each has ``values_each`` values."""
    return max(1, (_CPU_CHUNK if device.type == 'cpu' else _GPU_CHUNK) // values_each)


def slices(length: int, step: int) -> Iterator[slice]:
    """Split ``range(length)`` into slices of ``step`` items. The last one can be shorter."""
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


@dataclass(frozen=True)
class Resize:
    """A bilinear resize, followed by a crop that removes padding.

    Attributes:
        size: The height and width to resize to, including the padding.
        align_corners: The argument of that name in ``torch.nn.functional.interpolate``.
        padding: The number of pixels to remove on the left, right, top and bottom.
    """

    size: Sequence[int]
    align_corners: bool = False
    padding: Sequence[int] = (0, 0, 0, 0)

    @property
    def result(self) -> tuple[int, int]:
        """The height and width after the padding is removed."""
        left, right, top, bottom = self.padding
        return self.size[0] - top - bottom, self.size[1] - left - right

    def columns(self, values: Tensor) -> Tensor:
        """Resize and crop only the width of ``values``, which has shape (1, C, rows, w)."""
        if values.shape[3] != self.size[1]:
            size = (values.shape[2], self.size[1])
            values = functional.interpolate(values, size, None, 'bilinear', self.align_corners)
        return values[..., self.padding[0] : self.size[1] - self.padding[1]]

    def rows(self, wanted: slice, height: int, like: Tensor) -> tuple[slice, Tensor | None]:
        """Find the input rows and the interpolation weights for some output rows.

        Args:
            wanted: The output rows, counted after the padding is removed.
            height: The height of the input.
            like: A tensor with the dtype and device that the weights should have.

        Returns:
            The input rows, and the weights (output rows, input rows). The weights are ``None`` if
            the height does not change.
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
        centres = torch.arange(stop - start, dtype=like.dtype, device=like.device) * scale
        centres = (centres + (start * scale + shift - first)).clamp(0, last - first)
        sources = torch.arange(last - first + 1, device=like.device)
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
        """Split the output rows into chunks that fit in a cache."""
        channels, height, width = self.shape
        return slices(height, chunk_length(channels * width, self.coarse.device))

    def chunks(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield the rows of each chunk, and its values (C, rows, W)."""
        return ((rows, self.chunk(rows)) for rows in self.row_slices())

    def chunk(self, rows: slice) -> Tensor:
        """Compute the given output rows, (C, rows, W)."""
        sources, weights = self.plan(rows)
        return self._interpolate(self.coarse[:, sources], weights)

    def plan(self, rows: slice) -> tuple[slice, Tensor | None]:
        """Trace output rows back through all steps.

        Returns:
            The rows of ``coarse`` that they depend on, and the interpolation weights (output rows,
            input rows). The weights are ``None`` if no step changes the height.
        """
        like = self.coarse.new_empty(0, dtype=torch.promote_types(self.coarse.dtype, torch.float32))
        input_heights = [self.coarse.shape[1]] + [step.result[0] for step in self.steps[:-1]]
        weights = None
        with torch.autocast(like.device.type, enabled=False):
            for index in reversed(range(len(self.steps))):
                rows, step_weights = self.steps[index].rows(rows, input_heights[index], like)
                if step_weights is not None:
                    weights = step_weights if weights is None else weights @ step_weights
        return rows, weights

    def _interpolate(self, source_rows: Tensor, weights: Tensor | None) -> Tensor:
        """Resize the input rows that :meth:`plan` selected, first in width and then in height."""
        channels_last = self.coarse.stride(0) == 1
        layout = torch.channels_last if channels_last else torch.contiguous_format
        values = source_rows.unsqueeze(0).to(torch.promote_types(source_rows.dtype, torch.float32))
        if self.steps:
            values = values.contiguous(memory_format=layout)
        with torch.autocast(source_rows.device.type, enabled=False):
            for step in self.steps:
                values = step.columns(values)
            values = values.squeeze(0)
            if weights is None:
                return values
            if channels_last:
                return torch.tensordot(weights, values.movedim(0, 2), 1).movedim(2, 0)
            return torch.bmm(weights.expand(len(values), -1, -1), values)


def chunked_sum(cost: Callable[..., Tensor], maps: Sequence[Tensor], resize: Resize) -> Tensor:
    """Sum a cost over resized maps, without storing full-size tensors for the backward pass.

    The gradient of each chunk is computed during the forward pass and accumulated at the input
    resolution. The result can therefore be differentiated only once.

    Args:
        cost: A function that is called as ``cost(image, rows, *chunks)``, with the image's index,
            a slice of output rows, and those rows (C, rows, W) of each map. It returns a scalar,
            and runs in float32 under mixed precision too.
        maps: The maps to resize, each (N, C, h, w).
        resize: The resize to apply to every map.

    Returns:
        The scalar sum of the cost over all images and chunks.
    """
    return _ChunkedSum.apply(cost, resize, torch.is_grad_enabled(), *maps)


class _ChunkedSum(torch.autograd.Function):
    """Compute the sum and its gradients together, so that the backward pass only scales them."""

    @staticmethod
    def forward(
        ctx: Any, cost: Callable[..., Tensor], resize: Resize, training: bool, *maps: Tensor
    ) -> Tensor:
        dtype = torch.promote_types(maps[0].dtype, torch.float32)
        training = training and any(ctx.needs_input_grad)
        grads = [torch.zeros_like(coarse, dtype=dtype) for coarse in maps] if training else []
        costs = []
        for image in range(len(maps[0])):
            views = [Resized(coarse[image].detach(), (resize,)) for coarse in maps]
            for rows in views[0].row_slices():
                sources, weights = views[0].plan(rows)
                inputs = [view.coarse[:, sources].to(dtype).requires_grad_() for view in views]
                with (
                    torch.set_grad_enabled(training),
                    torch.autocast(maps[0].device.type, enabled=False),
                ):
                    chunks = [
                        view._interpolate(source, weights)
                        for view, source in zip(views, inputs, strict=True)
                    ]
                    value = cost(image, rows, *chunks)
                    chunk_grads = torch.autograd.grad(value, inputs) if training else ()
                for grad, chunk_grad in zip(grads, chunk_grads, strict=True):
                    grad[image, :, sources] += chunk_grad
                costs.append(value.detach())
        ctx.save_for_backward(*grads)
        return torch.stack(costs).sum()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *(grad * scale for grad in ctx.saved_tensors)
