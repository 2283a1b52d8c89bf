"""Bilinear resizing, a band of rows at a time.

A head predicts at a fraction of an image's size. At full size its output is the largest tensor of a
run, yet a loss or a score needs only a few rows at once, and those fit in a cache.

Shapes: N images, C channels, h x w coarse pixels, H x W final ones.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

#: Values in a tile: what a CPU's cache holds, and enough to keep a GPU busy.
_CPU_CHUNK = 1 << 20
_GPU_CHUNK = 1 << 25


def chunk_length(values_each: int, device: torch.device) -> int:
    """How many items of ``values_each`` values to work on at once."""
    return max(1, (_CPU_CHUNK if device.type == 'cpu' else _GPU_CHUNK) // values_each)


def slices(length: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


@dataclass(frozen=True)
class Resize:
    """Resize to ``size``, and then cut off ``padding``: left, right, top and bottom."""

    size: Sequence[int]
    align_corners: bool = False
    padding: Sequence[int] = (0, 0, 0, 0)

    @property
    def result(self) -> tuple[int, int]:
        left, right, top, bottom = self.padding
        return self.size[0] - top - bottom, self.size[1] - left - right

    def columns(self, values: Tensor) -> Tensor:
        """Resize the width alone of (1, C, rows, w)."""
        if values.shape[3] != self.size[1]:
            size = (values.shape[2], self.size[1])
            values = functional.interpolate(values, size, None, 'bilinear', self.align_corners)
        return values[..., self.padding[0] : self.size[1] - self.padding[1]]

    def rows(self, wanted: slice, height: int, like: Tensor) -> tuple[slice, Tensor | None]:
        """The source rows that ``wanted`` needs, and the matrix that mixes them, if any does."""
        start, stop = wanted.start + self.padding[2], wanted.stop + self.padding[2]
        if height == self.size[0]:
            return slice(start, stop), None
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
        return slice(first, last + 1), (1 - (centres.unsqueeze(1) - sources).abs()).clamp_min(0)


@dataclass(frozen=True)
class Resized:
    """A map (C, h, w) after some resizing, of which only the bands that are asked for exist.

    Bands are float32 or better, and keep the channels last in memory if ``coarse`` does.

    Example:
        >>> ramp = Resized(torch.tensor([[[0.0], [4.0]]]), (Resize((4, 1)),))
        >>> ramp.chunk(slice(1, 3)).flatten()
        tensor([1., 3.])
    """

    coarse: Tensor
    steps: tuple[Resize, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.coarse), *(self.steps[-1].result if self.steps else self.coarse.shape[1:]))

    def row_slices(self) -> Iterator[slice]:
        channels, height, width = self.shape
        return slices(height, chunk_length(channels * width, self.coarse.device))

    def chunks(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield each band's rows, and its values (C, rows, W)."""
        return ((rows, self.chunk(rows)) for rows in self.row_slices())

    def chunk(self, rows: slice) -> Tensor:
        sources, mixing = self.plan(rows)
        return self.stretch(self.coarse[:, sources], mixing)

    def plan(self, rows: slice) -> tuple[slice, Tensor | None]:
        """The coarse rows that ``rows`` needs, and the matrix that mixes them, if any does."""
        like = self.coarse.new_empty(0, dtype=torch.promote_types(self.coarse.dtype, torch.float32))
        heights = [self.coarse.shape[1], *(step.result[0] for step in self.steps)]
        mixing = None
        with torch.autocast(like.device.type, enabled=False):
            for step, height in zip(self.steps[::-1], heights[-2::-1], strict=True):
                rows, own = step.rows(rows, height, like)
                if own is not None:
                    mixing = own if mixing is None else mixing @ own
        return rows, mixing

    def stretch(self, piece: Tensor, mixing: Tensor | None) -> Tensor:
        """Turn the coarse rows of a :meth:`plan` into their band."""
        channels_last = self.coarse.stride(0) == 1
        layout = torch.channels_last if channels_last else torch.contiguous_format
        wide = piece.unsqueeze(0).to(torch.promote_types(piece.dtype, torch.float32))
        if self.steps:
            wide = wide.contiguous(memory_format=layout)
        with torch.autocast(piece.device.type, enabled=False):
            for step in self.steps:
                wide = step.columns(wide)
            wide = wide.squeeze(0)
            if mixing is None:
                return wide
            if channels_last:
                return torch.tensordot(mixing, wide.movedim(0, 2), 1).movedim(2, 0)
            return torch.bmm(mixing.expand(len(wide), -1, -1), wide)


def chunked_sum(cost: Callable[..., Tensor], maps: Sequence[Tensor], resize: Resize) -> Tensor:
    """Add up a cost over resized maps, keeping nothing of their full size for the backward pass.

    Each band's gradient is taken at once, so the result can be differentiated only once.

    Args:
        cost: Called as ``cost(image, rows, *bands)``, with a band (C, rows, W) of each map. It
            returns a scalar, and runs in float32 under mixed precision too.
        maps: Each (N, C, h, w).
        resize: How they reach their final size.
    """
    return _ChunkedSum.apply(cost, resize, torch.is_grad_enabled(), *maps)


class _ChunkedSum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, cost: Callable[..., Tensor], resize: Resize, training: bool, *maps: Tensor
    ) -> Tensor:
        dtype = torch.promote_types(maps[0].dtype, torch.float32)
        training = training and any(ctx.needs_input_grad)
        grads = [torch.zeros_like(coarse, dtype=dtype) for coarse in maps if training]
        costs = []
        for image in range(len(maps[0])):
            views = [Resized(coarse[image].detach(), (resize,)) for coarse in maps]
            for rows in views[0].row_slices():
                sources, mixing = views[0].plan(rows)
                pieces = [view.coarse[:, sources].to(dtype).requires_grad_() for view in views]
                with (
                    torch.set_grad_enabled(training),
                    torch.autocast(maps[0].device.type, enabled=False),
                ):
                    bands = [v.stretch(p, mixing) for v, p in zip(views, pieces, strict=True)]
                    value = cost(image, rows, *bands)
                    parts = torch.autograd.grad(value, pieces) if training else ()
                for grad, part in zip(grads, parts, strict=True):
                    grad[image, :, sources] += part
                costs.append(value.detach())
        ctx.save_for_backward(*grads)
        return torch.stack(costs).sum()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *(grad * scale for grad in ctx.saved_tensors)
