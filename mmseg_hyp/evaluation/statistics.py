"""Histograms of pixels, which add up across images and determine every score.

Shapes: K classes (or nodes of a level), M confidence bins, T pixels in a chunk.

Bin m holds the probabilities in (m/M, (m+1)/M], and bin 0 also holds 0. If several classes tie for
the highest score, the first one is predicted.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.chunks import PixelChunk, argmax_with_values

#: The number of copies of each histogram. See ``_LevelCounter`` for their purpose.
_CPU_COPIES = 8
_GPU_COPIES = 128
#: The stride of the pixel sample that decides whether a chunk takes the fast path.
_SAMPLE_STRIDE = 251


@dataclass(frozen=True)
class LevelStatistics:
    """Pixel counts (int64) and sums of probabilities (float64) for one level.

    Attributes:
        confusion: (K, K) pixel counts by true class and predicted class.
        top_pixels: (K, M) pixel counts by true class and by the bin of the top-1 confidence.
        top_hits: (K, M) the same counts, for the correctly predicted pixels only.
        top_confidence: (K, M) the sum of the top-1 confidences of the pixels in ``top_pixels``.
        class_hits: (K, M) the pixels of true class k, by the bin of their probability of k.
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


def check_bins(bins: int) -> None:
    """Raise an error unless ``bins`` can be a number of confidence bins."""
    if not isinstance(bins, int) or bins < 1:
        raise InputError(f'bins must be a positive whole number, got {bins!r}')


class Counter:
    """Accumulate the statistics of every level over chunks of pixels.

    Args:
        sizes: The number of nodes on each level.
        bins: The number of confidence bins, M.
    """

    def __init__(self, sizes: Sequence[int], bins: int = 20) -> None:
        self.sizes, self.bins = sizes, bins
        self._levels: list[_LevelCounter] = []

    def add(self, chunk: PixelChunk) -> None:
        """Count the pixels of one chunk."""
        if not self._levels:
            device = chunk.truth[0].device
            self._levels = [_LevelCounter(size, self.bins, device) for size in self.sizes]
        parts = zip(self._levels, chunk.probabilities, chunk.scores, chunk.truth, strict=True)
        for level, probabilities, scores, truth in parts:
            if chunk.grouped_by:  # A pixel with a group label is ignored below that group.
                masked = probabilities * (truth < level.size)
                probabilities, scores = masked, masked if scores is probabilities else scores
            level.add(probabilities, scores, truth)

    def statistics(self) -> list[LevelStatistics]:
        """Return the statistics of each level, over all chunks added so far."""
        return [level.statistics() for level in self._levels]


class _LevelCounter:
    """Accumulate the histograms of one level.

    Each pixel computes the index of its cell in a table, and ``scatter_add_`` adds it there. Three
    things make this fast:

    - Neighbouring pixels mostly share a bin, and additions to one cell wait for each other. A table
      row therefore holds several copies of the histogram, which consecutive pixels use in turn.
      The copies are summed at the end.
    - Nothing is masked or clamped. A probability p goes to slot ceil(pM) of a copy, which has M + 2
      slots: the M bins, one for p = 0, and one for a p that was rounded above 1. Ignored pixels
      have the label K, and go to extra rows that are dropped at the end.
    - Confident, correct pixels skip the binning. See :meth:`_add_confident`.
    """

    def __init__(self, size: int, bins: int, device: torch.device) -> None:
        self.size, self.bins = size, bins
        self.copies = _CPU_COPIES if device.type == 'cpu' else _GPU_COPIES
        self.width = self.copies * (bins + 2)
        # For each pixel of a chunk, this holds the first column of the copy that it uses.
        self.copy_offsets = torch.empty(0)

        def table(rows: int, dtype: torch.dtype, columns: int = self.width) -> Tensor:
            return torch.zeros(rows, columns, dtype=dtype, device=device)

        self.confusion = table(size + 1, torch.int64, size)
        # In the two top-1 tables, row 2k holds the errors of true class k, and row 2k + 1 its hits.
        self.top_outcomes = table(2 * (size + 1), torch.int64)
        self.top_confidence = table(2 * (size + 1), torch.float64)
        self.class_hits = table(size + 1, torch.int64)
        self.class_confidence = table(size, torch.float64)
        # Column k holds three sums over the confident pixels: the number that belong to class k,
        # their probabilities of k, and the probabilities of k of those in other classes.
        self.confident_sums = table(3, torch.float64, size)

    def add(self, probabilities: Tensor, scores: Tensor, truth: Tensor) -> None:
        """Count a chunk of pixels. The arguments are one level of a ``PixelChunk``."""
        if len(self.copy_offsets) < len(truth):
            copy_indices = torch.arange(len(truth), device=truth.device) % self.copies
            self.copy_offsets = (copy_indices * (self.bins + 2)).to(probabilities.dtype)
        # The fast path applies only if the probabilities also decide the prediction.
        if scores is probabilities:
            remaining = self._add_confident(probabilities, truth)
            if remaining is not None:
                scores = probabilities = probabilities.gather(1, remaining.expand(self.size, -1))
                truth = truth.index_select(0, remaining)

        confidence, predicted = argmax_with_values(scores)
        _count(self.confusion.view(-1), predicted.add(truth, alpha=self.size))

        # The row of a pixel is 2 * truth + is_correct. This overwrites ``predicted``.
        rows = torch.eq(predicted, truth, out=predicted).add_(truth, alpha=2)
        cells = self._columns(confidence).add_(rows, alpha=self.width)
        _count(self.top_outcomes.view(-1), cells)
        self.top_confidence.view(-1).scatter_add_(0, cells, confidence.double())

        columns = self._columns(probabilities)
        self.class_confidence.scatter_add_(1, columns, probabilities.double())
        true_columns = columns.gather(0, truth.clamp_max(self.size - 1).unsqueeze(0)).squeeze(0)
        _count(self.class_hits.view(-1), true_columns.add_(truth, alpha=self.width))

    def _add_confident(self, probabilities: Tensor, truth: Tensor) -> Tensor | None:
        """Count the confident pixels of a chunk without binning them.

        A pixel is confident if the probability of its true class lies in the last bin. It is then
        predicted correctly, and all its other probabilities lie in the first bin. Its bins are
        known without an argmax, so only its probabilities need to be summed.

        Returns:
            The indices of the labelled pixels that are left to count. If a sample of the chunk
            suggests that most pixels would be left, nothing is counted and the result is ``None``.
        """
        threshold = max(1 - 0.999 / self.bins, 0.501)
        sampled = probabilities[:, ::_SAMPLE_STRIDE].amax(0)  # This is 0 for an ignored pixel.
        if ((sampled > threshold) | (sampled == 0)).float().mean() < 0.5:
            return None
        nodes = truth.clamp_max(self.size - 1).unsqueeze(0)
        true_probs = probabilities.gather(0, nodes).squeeze(0)
        confident = torch.gt(true_probs, threshold, out=torch.empty_like(true_probs))

        # Consecutive pixels mostly share their label. The sum over such a segment is a difference
        # of cumulative sums, so only one value per segment has to be scattered.
        classes, lengths = nodes.squeeze(0).unique_consecutive(return_counts=True)
        cumulative = torch.stack([confident, confident * true_probs]).cumsum(1, dtype=torch.float64)
        sums = cumulative[:, lengths.cumsum(0) - 1].diff(prepend=cumulative.new_zeros(2, 1))
        sums = cumulative.new_zeros(2, self.size).index_add_(1, classes, sums)
        self.confident_sums[:2] += sums
        # The true class is zeroed for this sum and then restored. In float32, its large
        # probabilities would swamp the small ones.
        self.confident_sums[2] += probabilities.scatter_(0, nodes, 0) @ confident
        probabilities.scatter_(0, nodes, true_probs.unsqueeze(0))
        return ((confident == 0) & (truth < self.size)).nonzero().squeeze(1)

    def _columns(self, values: Tensor) -> Tensor:
        """Return the table column of each probability in ``values`` (..., T)."""
        return (values * self.bins).ceil_().add_(self.copy_offsets[: values.shape[-1]]).long()

    def _merge_copies(self, table: Tensor) -> np.ndarray:
        """Sum the copies, and add the two spare slots to the end bins. The result is (rows, M)."""
        slots = table.view(len(table), self.copies, -1).sum(1).cpu().numpy()
        slots[:, 1] += slots[:, 0]
        slots[:, -2] += slots[:, -1]
        return slots[:, 1:-1].copy()

    def statistics(self) -> LevelStatistics:
        """Drop the rows of the ignored pixels, and add the confident pixels to their bins."""
        outcomes = self._merge_copies(self.top_outcomes)[:-2]
        confidence = self._merge_copies(self.top_confidence)[:-2]
        pixels, true_sums, other_sums = self.confident_sums.cpu().numpy()
        first_bin, last_bin = np.eye(self.bins, dtype=np.int64)[[0, -1]]
        confident_pixels = np.outer(pixels.astype(np.int64), last_bin)
        confident_sums = np.outer(true_sums, last_bin)
        return LevelStatistics(
            confusion=self.confusion.cpu().numpy()[:-1] + np.diag(confident_pixels[:, -1]),
            top_pixels=outcomes[0::2] + outcomes[1::2] + confident_pixels,
            top_hits=outcomes[1::2] + confident_pixels,
            top_confidence=confidence[0::2] + confidence[1::2] + confident_sums,
            class_hits=self._merge_copies(self.class_hits)[:-1] + confident_pixels,
            class_confidence=self._merge_copies(self.class_confidence)
            + confident_sums
            + np.outer(other_sums, first_bin),
        )


def _count(table: Tensor, cells: Tensor) -> None:
    """Add 1 to ``table`` at each index in ``cells``, along the last dimension."""
    table.scatter_add_(-1, cells, cells.new_ones(()).expand_as(cells))
