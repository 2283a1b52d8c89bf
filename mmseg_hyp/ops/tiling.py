"""Overlapping tiles of a large image, and joining their maps without seams.

Neighbouring tiles share a quarter of their side. Across that overlap, the weight of one falls
linearly to 0 while that of the other rises to 1, so a tile has no say at its own edge.

Shapes: Y x X tiles, each with a map of C channels and h x w pixels, for an image of H x W pixels.
"""

import errno
import functools
import math
import mmap
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mmseg_hyp.errors import InputError
from mmseg_hyp.ops.precision import without_autocast, without_tf32
from mmseg_hyp.ops.resizing import Resize, Resized

#: The maps of all tiles are kept in a temporary file if they take more bytes than this.
_MAX_BYTES_IN_MEMORY = 256 << 20


def overlap_of(tile: int) -> int:
    """Return the number of pixels that neighbouring tiles share."""
    return tile // 4


def longest_unsplit(tile: int) -> int:
    """Return the longest side that is left whole, since two tiles would be nearly the same."""
    return tile + overlap_of(tile)


@dataclass(frozen=True)
class Tiling:
    """The tiles along one side of an image. All have the same length.

    Attributes:
        length: The length of the side, in pixels.
        tile: The length of a tile, if the side is split.

    Example:
        >>> Tiling(200, 80).windows
        [slice(0, 80, None), slice(60, 140, None), slice(120, 200, None)]
    """

    length: int
    tile: int

    @functools.cached_property
    def windows(self) -> list[slice]:
        """The pixels of each tile. The last one is moved back to end with the image."""
        if self.length <= longest_unsplit(self.tile):
            return [slice(0, self.length)]
        overlap = overlap_of(self.tile)
        starts = range(0, self.length - overlap, self.tile - overlap)
        moved = (min(start, self.length - self.tile) for start in starts)
        return [slice(start, start + self.tile) for start in moved]

    @functools.cached_property
    def weights(self) -> Tensor:
        """The weight of each pixel of each tile, (tiles, length of one). A pixel's sum to 1."""
        overlap = overlap_of(self.tile)
        pixels = torch.stack([torch.arange(window.start, window.stop) for window in self.windows])
        starts = torch.arange(len(pixels)).unsqueeze(1) * (self.tile - overlap)
        rising = ((pixels - starts + 0.5) / overlap).clamp(0, 1)
        falling = ((starts + self.tile - pixels - 0.5) / overlap).clamp(0, 1)
        rising[0] = falling[-1] = 1
        return rising * falling


class TileStore:
    """Room for the maps of all tiles, which is a temporary file if they are large and on a CPU.

    Attributes:
        maps: (Y, X, C, h, w), in float32.
    """

    def __init__(self, shape: Sequence[int], device: torch.device) -> None:
        self._file: mmap.mmap | None = None
        self._row = 0
        size = 4 * math.prod(shape)
        if device.type != 'cpu' or size <= _MAX_BYTES_IN_MEMORY or os.name != 'posix':
            self.maps = torch.empty(tuple(shape), device=device, dtype=torch.float32)
            return
        with tempfile.TemporaryFile() as file:
            try:  # Otherwise a full disk would end the process, when it writes to the memory.
                getattr(os, 'posix_fallocate', lambda *_: None)(file.fileno(), 0, size)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    raise
                raise InputError(
                    f'the logits of this image need {size / 1e9:.1f} GB in '
                    f'{tempfile.gettempdir()}: free some room, or set TMPDIR to another folder'
                ) from None
            file.truncate(size)
            self._file = mmap.mmap(file.fileno(), size)
        self.maps = torch.frombuffer(self._file, dtype=torch.float32).view(tuple(shape))

    def move_to(self, row: int) -> None:
        """Name the row of tiles in use. If it is another, the file's parts leave the memory."""
        if self._file is not None and row != self._row:
            self._file.madvise(mmap.MADV_DONTNEED)
        self._row = row


@dataclass(frozen=True, kw_only=True)
class Stitched(Resized):
    """The maps of an image's tiles, which are resized and joined as chunks of rows are read.

    Attributes:
        coarse: ``store.maps``.
        steps: The resizes that bring each tile's map to the size of the tile.
        store: The owner of the maps.
        down: The tiles along the height.
        across: The tiles along the width.
        final: The resize of the joined map.
    """

    store: TileStore
    down: Tiling
    across: Tiling
    final: Resize

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.coarse.shape[2], *self.final.result)

    def chunk(self, rows: slice) -> Tensor:
        sources, weights = self.final.rows(rows, self.down.length)
        self.store.move_to(sources.start // self.down.windows[0].stop)
        with without_autocast(self.coarse.device), without_tf32():
            values = self.final.columns(self._joined(sources)[None])[0]
            if weights is not None:
                values = weights.float().to(values.device, non_blocking=True) @ values
        return values

    @functools.cached_property
    def _weights(self) -> list[Tensor]:
        sides = (self.down, self.across)
        return [side.weights.to(self.coarse.device, non_blocking=True) for side in sides]

    def _joined(self, rows: slice) -> Tensor:
        """Return the weighted sum of the tiles in some rows, (C, rows, W)."""
        (row_weights, column_weights), channels = self._weights, self.shape[0]
        joined = self.coarse.new_zeros(channels, rows.stop - rows.start, self.across.length)
        for row, window in enumerate(self.down.windows):
            start, stop = max(rows.start, window.start), min(rows.stop, window.stop)
            if start >= stop:
                continue
            inside = slice(start - window.start, stop - window.start)
            # The tiles of a row are resized at once, as the channels of one map.
            tiles = Resized(self.coarse[row].flatten(0, 1), self.steps).chunk(inside)
            weights = row_weights[row, inside, None] * column_weights.unsqueeze(1)
            band = joined[:, start - rows.start : stop - rows.start]
            parts = zip(self.across.windows, tiles.split(channels), weights, strict=True)
            for columns, tile, tile_weights in parts:
                band[..., columns].addcmul_(tile, tile_weights)
        return joined
