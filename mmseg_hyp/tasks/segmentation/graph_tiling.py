"""The working resolution and its tiles, as tensor operations that can be exported.

These follow ``WorkingResolution.size_of`` and ``ops/tiling.py``, but compute every size inside the
graph. All tiles go through the network as one batch.

Shapes: N images of h x w pixels at their working size, each cut into Y x X tiles of t x u pixels.
"""

from typing import Any

import torch
from torch import Tensor

from mmseg_hyp.ops.antialiasing import resize_smoothly
from mmseg_hyp.ops.tiling import longest_unsplit, overlap_of
from mmseg_hyp.tasks.segmentation.resolution import MAX_ENLARGEMENT, WorkingResolution


def to_working_size(images: Tensor, resolution: WorkingResolution) -> Tensor:
    """Resize images (N, C, H, W) to (N, C, h, w)."""
    if resolution.mode == 'tile':
        return images.clone()
    height, width = map(_as_tensor, images.shape[2:])
    short = torch.minimum(height, width)
    target = (MAX_ENLARGEMENT * short).clamp_max(resolution.size)
    rows, columns = (_as_size((side * target + short // 2) // short) for side in (height, width))
    return resize_smoothly(images, (rows, columns))


def cut_tiles(images: Tensor, tile: int) -> Tensor:
    """Cut images (N, C, h, w) into tiles (N * Y * X, C, t, u)."""
    rows, columns = (_Side(length, tile).pixels() for length in images.shape[2:])
    tiles = images[:, :, rows][..., columns]
    return tiles.permute(0, 2, 4, 1, 3, 5).flatten(0, 2)


def join_tiles(maps: Tensor, images: Tensor, tile: int) -> Tensor:
    """Join the maps (N * Y * X, K, t, u) of the tiles of ``images`` into maps (N, K, h, w)."""
    down, across = (_Side(length, tile) for length in images.shape[2:])
    pixels = maps.movedim(1, 3).flatten(0, 2)
    first_tiles = torch.arange(images.shape[0])[:, None, None] * (down.count * across.count)
    total: Any = 0
    for tile_rows, rows, row_weights in down.sources():
        for tile_columns, columns, column_weights in across.sources():
            tiles = first_tiles + tile_rows[:, None] * across.count + tile_columns
            indices = (tiles * down.side + rows[:, None]) * across.side + columns
            weights = row_weights[:, None] * column_weights
            total = total + torch.embedding(pixels, indices) * weights[..., None]
    return total.movedim(3, 1)


class _Side:
    """The tiles along one side. ``count`` and ``side`` are scalar tensors."""

    def __init__(self, length: int, tile: int) -> None:
        self.length, self.overlap, self.stride = length, overlap_of(tile), tile - overlap_of(tile)
        whole = _as_tensor(length)
        is_split = whole > longest_unsplit(tile)
        self.count = torch.where(is_split, (whole - self.overlap - 1) // self.stride + 1, 1)
        self.side = torch.where(is_split, tile, whole)
        self.last_start = whole - self.side

    def _starts(self, tiles: Tensor) -> Tensor:
        return torch.minimum(tiles * self.stride, self.last_start)

    def pixels(self) -> Tensor:
        """Return the indices of each tile's pixels, (tiles, side)."""
        starts = self._starts(torch.arange(_as_size(self.count)))
        return starts[:, None] + torch.arange(_as_size(self.side))

    def sources(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Return the two tiles that each pixel mixes, each with the place in it and its weight."""
        pixels = torch.arange(self.length)
        later = torch.minimum(pixels // self.stride, self.count - 1)
        rising = ((pixels - later * self.stride + 0.5) / self.overlap).clamp_max(1)
        weights = torch.where(later > 0, rising, 1)
        earlier = torch.where(weights < 1, later - 1, later)
        return [
            (earlier, pixels - self._starts(earlier), 1 - weights),
            (later, pixels - self._starts(later), weights),
        ]


def _as_tensor(length: int) -> Tensor:
    return torch.full((), length, dtype=torch.int64)


def _as_size(length: Tensor) -> Any:
    size = length.item()
    torch._check(size > 0)
    return size
