"""The prediction sets of an image's pixels, as a table with one row for each interval.

Most pixels have one interval, so the table is far smaller than a mask over the bins.

Shapes: K bins, H x W pixels, T intervals.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class PixelSets:
    """Intervals of disparities, ordered by pixel and then ascending. Every pixel has at least one.

    Attributes:
        pixels: (T,) the pixel of each interval, as ``y * W + x``.
        lower: (T,) the lower end of each, in pixels.
        upper: (T,) the upper end, which is not part of the interval.
        shape: H and W.
    """

    pixels: Tensor
    lower: Tensor
    upper: Tensor
    shape: tuple[int, int]

    @classmethod
    def of(cls, members: Tensor, bin_width: float) -> 'PixelSets':
        """Convert a boolean mask (H, W, K) over equal bins that start at 0."""
        height, width, bins = members.shape
        padded = functional.pad(members, (1, 1))
        # Each interval changes the mask twice: at its first bin, and behind its last.
        changes = (padded[..., 1:] != padded[..., :-1]).flatten().nonzero().view(-1, 2)
        lower, upper = (changes % (bins + 1) * float(bin_width)).unbind(1)
        return cls(changes[:, 0] // (bins + 1), lower, upper, (height, width))

    @classmethod
    def stacked(cls, parts: Sequence['PixelSets']) -> 'PixelSets':
        """Join consecutive chunks of rows."""
        pixels, height, width = [], 0, parts[0].shape[1]
        for part in parts:
            pixels.append(part.pixels + height * width)
            height += part.shape[0]
        lower, upper = torch.cat([p.lower for p in parts]), torch.cat([p.upper for p in parts])
        return cls(torch.cat(pixels), lower, upper, (height, width))

    def maps(self) -> dict[str, Tensor]:
        """Return the ``lower`` and ``upper`` bound, ``set_size`` and ``interval_count`` (H, W)."""
        counts = self._sum(torch.ones_like(self.pixels))
        stops = counts.flatten().cumsum(0).view(self.shape)
        return {
            'lower': self.lower[stops - counts],
            'upper': self.upper[stops - 1],
            'set_size': self._sum(self.upper - self.lower),
            'interval_count': counts,
        }

    def covers(self, truth: Tensor) -> Tensor:
        """Tell for each pixel whether its set holds the disparity in ``truth``, (H, W)."""
        values = truth.take(self.pixels)
        return self._sum(((self.lower <= values) & (values < self.upper)).int()) > 0

    def _sum(self, values: Tensor) -> Tensor:
        totals = values.new_zeros(self.shape[0] * self.shape[1])
        return totals.index_add_(0, self.pixels, values).view(self.shape)
