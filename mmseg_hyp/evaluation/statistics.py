"""What pixels contribute to the scores: small tables that add up across images.

Shapes: K classes (or nodes of a level), M bins, T pixels of a tile.
Bin m holds probabilities in (m/M, (m+1)/M], and bin 0 holds 0 too. A tie goes to the first class.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from mmseg_hyp.evaluation.chunks import PixelChunk, argmax_with_values

_CPU_LANES = 8
_GPU_LANES = 128
#: Every so many pixels are looked at, to choose how to count a tile.
_GLANCE = 251


@dataclass(frozen=True)
class LevelStatistics:
    """Pixel counts (int64) and sums of probabilities (float64) for one level.

    Attributes:
        confusion: (K, K) pixels by true class and predicted class.
        top_pixels: (K, M) pixels by true class and by the bin of the winning confidence.
        top_hits: (K, M) those among them that were predicted correctly.
        top_confidence: (K, M) the sum of their winning confidences.
        class_hits: (K, M) the pixels of class k, by the bin of the probability that they give k.
        class_confidence: (K, M) the sum of all pixels' probabilities of class k, by their bin.
    """

    confusion: np.ndarray
    top_pixels: np.ndarray
    top_hits: np.ndarray
    top_confidence: np.ndarray
    class_hits: np.ndarray
    class_confidence: np.ndarray

    def __add__(self, other: LevelStatistics) -> LevelStatistics:
        return LevelStatistics(
            *(getattr(self, field.name) + getattr(other, field.name) for field in fields(self))
        )


class Counter:
    """Accumulates tiles, on levels of the given sizes."""

    def __init__(self, sizes: Sequence[int], bins: int = 20) -> None:
        self.sizes, self.bins = sizes, bins
        self._levels: list[_LevelCounter] = []

    def add(self, tile: PixelChunk) -> None:
        device = tile.truth[0].device
        self._levels = self._levels or [_LevelCounter(k, self.bins, device) for k in self.sizes]
        parts = zip(self._levels, tile.probabilities, tile.scores, tile.truth, strict=True)
        for level, probabilities, scores, truth in parts:
            level.add(probabilities, scores, truth)

    def statistics(self) -> list[LevelStatistics]:
        return [level.statistics() for level in self._levels]


class _LevelCounter:
    """Accumulates the tiles of one level. Void pixels go to extra rows, dropped at the end."""

    def __init__(self, size: int, bins: int, device: torch.device) -> None:
        self.size, self.bins = size, bins
        # Neighbouring pixels mostly share a bin, and additions to one cell wait for each other.
        # So they take turns among several copies (lanes) of the bins. A probability p goes to
        # slot ceil(pM) of its lane, which has spare slots for p = 0 and for p rounded past 1.
        self.lanes = _CPU_LANES if device.type == 'cpu' else _GPU_LANES
        self.width = self.lanes * (bins + 2)
        self.lane_starts = torch.empty(0)

        def table(rows: int, dtype: torch.dtype, columns: int = self.width) -> Tensor:
            return torch.zeros(rows, columns, dtype=dtype, device=device)

        self.confusion = table(size + 1, torch.int64, size)
        self.top_outcomes = table(2 * (size + 1), torch.int64)  # a row of misses, a row of hits
        self.top_confidence = table(2 * (size + 1), torch.float64)
        self.class_hits = table(size + 1, torch.int64)
        self.class_confidence = table(size, torch.float64)
        # By true class: the sure pixels, and their probabilities of it and of the other classes.
        self.sure = table(3, torch.float64, size)

    def add(self, probabilities: Tensor, scores: Tensor, rows: Tensor) -> None:
        """Count a tile: see ``PixelChunk`` for the arguments."""
        if len(self.lane_starts) < len(rows):
            lane = torch.arange(len(rows), device=rows.device) % self.lanes
            self.lane_starts = (lane * (self.bins + 2)).to(probabilities.dtype)
        if scores is probabilities and (rest := self._add_sure(probabilities, rows)) is not None:
            scores = probabilities = probabilities.gather(1, rest.expand(self.size, -1))
            rows = rows.index_select(0, rest)

        confidence, predicted = argmax_with_values(scores)
        _count(self.confusion.view(-1), predicted.add(rows, alpha=self.size))

        outcomes = torch.eq(predicted, rows, out=predicted).add_(rows, alpha=2)
        cells = self._slots(confidence).add_(outcomes, alpha=self.width)
        _count(self.top_outcomes.view(-1), cells)
        self.top_confidence.view(-1).scatter_add_(0, cells, confidence.double())

        slots = self._slots(probabilities)
        self.class_confidence.scatter_add_(1, slots, probabilities.double())
        own = slots.gather(0, rows.clamp_max(self.size - 1).unsqueeze(0)).squeeze(0)
        _count(self.class_hits.view(-1), own.add_(rows, alpha=self.width))

    def _add_sure(self, probabilities: Tensor, rows: Tensor) -> Tensor | None:
        """Count the sure pixels, if that is most of them, and return where the others are.

        A sure pixel gives its true class a probability in the last bin. So it is a hit, and all
        its other probabilities lie in the first bin: it needs neither a winner nor any binning.
        """
        least = max(1 - 0.999 / self.bins, 0.501)
        glance = probabilities[:, ::_GLANCE].amax(0)
        if ((glance > least) | (glance == 0)).float().mean() < 0.5:
            return None
        nodes = rows.clamp_max(self.size - 1).unsqueeze(0)
        own = probabilities.gather(0, nodes).squeeze(0)
        sure = torch.gt(own, least, out=torch.empty_like(own))

        # True classes come in runs, so a running sum at their ends replaces a scatter.
        classes, lengths = nodes.squeeze(0).unique_consecutive(return_counts=True)
        running = torch.stack([sure, sure * own]).cumsum(1, dtype=torch.float64)
        sums = running[:, lengths.cumsum(0) - 1].diff(prepend=running.new_zeros(2, 1))
        sums = running.new_zeros(2, self.size).index_add_(1, classes, sums)
        self.sure[:2] += sums
        # Less the true class, or its share would drown the others' in float32.
        self.sure[2] += probabilities.scatter_(0, nodes, 0) @ sure
        probabilities.scatter_(0, nodes, own.unsqueeze(0))
        return ((sure == 0) & (rows < self.size)).nonzero().squeeze(1)

    def _slots(self, values: Tensor) -> Tensor:
        return (values * self.bins).ceil_().add_(self.lane_starts[: values.shape[-1]]).long()

    def _binned(self, table: Tensor) -> np.ndarray:
        slots = table.view(len(table), self.lanes, -1).sum(1).cpu().numpy()
        slots[:, 1] += slots[:, 0]
        slots[:, -2] += slots[:, -1]
        return slots[:, 1:-1].copy()

    def statistics(self) -> LevelStatistics:
        outcomes = self._binned(self.top_outcomes)[:-2]
        confidence = self._binned(self.top_confidence)[:-2]
        pixels, own, others = self.sure.cpu().numpy()
        first, last = np.eye(self.bins, dtype=np.int64)[[0, -1]]
        sure_pixels, sure_confidence = np.outer(pixels.astype(np.int64), last), np.outer(own, last)
        return LevelStatistics(
            confusion=self.confusion.cpu().numpy()[:-1] + np.diag(sure_pixels[:, -1]),
            top_pixels=outcomes[0::2] + outcomes[1::2] + sure_pixels,
            top_hits=outcomes[1::2] + sure_pixels,
            top_confidence=confidence[0::2] + confidence[1::2] + sure_confidence,
            class_hits=self._binned(self.class_hits)[:-1] + sure_pixels,
            class_confidence=self._binned(self.class_confidence)
            + sure_confidence
            + np.outer(others, first),
        )


def _count(table: Tensor, cells: Tensor) -> None:
    """Add 1 to each cell listed, along the last dimension."""
    table.scatter_add_(-1, cells, cells.new_ones(()).expand_as(cells))
