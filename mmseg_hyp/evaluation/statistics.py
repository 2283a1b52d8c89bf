"""Histograms of pixels, which add up across images and determine every score.

Shapes: K classes (or nodes of a level), M confidence bins, B bins of ``ODDS_BINS``, T pixels in a
chunk.

Bin m holds the probabilities in (m/M, (m+1)/M], and bin 0 also holds 0. If several classes tie for
the highest score, the first one is predicted.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.chunks import NOT_FINITE, PixelChunk, argmax_with_values
from mmseg_hyp.evaluation.histogram import Histogram
from mmseg_hyp.evaluation.ranking import LogBins
from mmseg_hyp.ops.constants import cached_constant

#: The bins of (1 - confidence) / confidence, by which errors are ranked. Most confidences are close
#: to 1, and float32 tells them apart down to a distance of 2^-24.
ODDS_BINS = LogBins(-25, 7, bits=4)
#: The number of consecutive pixels for which a class can be found to be improbable throughout.
_BLOCK = 64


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
        ranked: (2, B) the errors and the hits, by the bin of their odds of being wrong.
        losses: (2,) the sums of the pixels' negative log-likelihoods and of their Brier scores.
    """

    confusion: np.ndarray
    top_pixels: np.ndarray
    top_hits: np.ndarray
    top_confidence: np.ndarray
    class_hits: np.ndarray
    class_confidence: np.ndarray
    ranked: np.ndarray
    losses: np.ndarray

    def __add__(self, other: LevelStatistics) -> LevelStatistics:
        return LevelStatistics(
            *(getattr(self, field.name) + getattr(other, field.name) for field in fields(self))
        )


def statistics_length(sizes: Sequence[int], bins: int) -> int:
    """Return the length of :meth:`Counter.vector`."""
    return sum(size * (size + 5 * bins) + 2 * len(ODDS_BINS) + 2 for size in sizes)


def read_statistics(vector: np.ndarray, sizes: Sequence[int], bins: int) -> list[LevelStatistics]:
    """Return each level's statistics, from a :meth:`Counter.vector` or a sum of such vectors."""
    if np.isnan(vector).any():
        raise InputError(NOT_FINITE)
    levels = []
    for size in sizes:
        by_class = size * np.array([size, 2 * bins, bins, bins, bins])
        ends = np.cumsum([*by_class, 2 * len(ODDS_BINS), 2])
        *parts, ranked, losses, vector = np.split(vector, ends)
        confusion, outcomes, confidence, hits, sums = (part.reshape(size, -1) for part in parts)
        top_errors, top_hits = np.hsplit(outcomes.astype(np.int64), 2)
        levels.append(
            LevelStatistics(
                confusion=confusion.astype(np.int64),
                top_pixels=top_errors + top_hits,
                top_hits=top_hits,
                top_confidence=confidence.copy(),
                class_hits=hits.astype(np.int64),
                class_confidence=sums.copy(),
                ranked=ranked.reshape(2, -1).astype(np.int64),
                losses=losses.copy(),
            )
        )
    return levels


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
        """Count the pixels of one chunk, and overwrite its scores."""
        if not self._levels:
            device = chunk.truth[0].device
            self._levels = [_LevelCounter(size, self.bins, device) for size in self.sizes]
        parts = zip(self._levels, chunk.probabilities, chunk.scores, chunk.truth, strict=True)
        for level, probabilities, scores, truth in parts:
            if chunk.grouped_by:  # A pixel with a group label is ignored below that group.
                masked = probabilities * (truth < level.size)
                probabilities, scores = masked, masked if scores is probabilities else scores
            level.add(probabilities, scores, truth)

    def vector(self) -> Tensor:
        """Return all counts so far as one float64 vector, without waiting for the device.

        Counts are exact in float64 up to 2^53 pixels.
        """
        return torch.cat([part for level in self._levels for part in level.totals()])

    def statistics(self) -> list[LevelStatistics]:
        """Return the statistics of each level, over all chunks added so far."""
        return read_statistics(self.vector().cpu().numpy(), self.sizes, self.bins)


class _LevelCounter:
    """Accumulate the histograms of one level.

    Nothing is masked. Ignored pixels have the label K, and go to an extra row that is dropped.
    """

    def __init__(self, size: int, bins: int, device: torch.device) -> None:
        self.size, self.bins = size, bins
        self.confusion = Histogram(size + 1, size, device)
        # The first M columns count the errors, and the other M the hits.
        self.top_outcomes = Histogram(size + 1, 2 * bins, device)
        self.top_confidence = Histogram(size + 1, bins, device)
        self.class_hits = Histogram(size + 1, bins, device)
        self.class_confidence = Histogram(size, bins, device)
        # The rows count the errors, the hits and the ignored pixels.
        self.ranked = Histogram(3, len(ODDS_BINS), device)
        self.losses = torch.zeros(2, dtype=torch.float64, device=device)

    def totals(self) -> list[Tensor]:
        """Return the histograms in the order in which :func:`read_statistics` reads them."""
        top = (self.confusion, self.top_outcomes, self.top_confidence)
        by_class = (*top, self.class_hits, self.class_confidence)
        return [*(part.totals(self.size) for part in by_class), self.ranked.totals(2), self.losses]

    def add(self, probabilities: Tensor, scores: Tensor, truth: Tensor) -> None:
        """Count a chunk of pixels. The arguments are one level of a ``PixelChunk``."""
        true_probs = probabilities.gather(0, truth.clamp_max(self.size - 1).unsqueeze(0))[0]
        truth = truth.int()  # On a CPU, its arithmetic is three times as fast as that of int64.
        is_ignored = (truth - (self.size - 1)).clamp_min_(0)
        self.class_hits.add(self._bins(true_probs).add_(truth, alpha=self.bins))
        if probabilities.is_cpu:
            blocks = _blocks(probabilities, _BLOCK)
            self._add_probable_blocks(blocks)
        else:
            table = self.class_confidence.table
            blocks = _blocks(probabilities, table.shape[2])
            table.scatter_add_(1, self._bins(blocks, torch.int64), blocks.double())
        self._add_losses(blocks, true_probs.add_(is_ignored), is_ignored)

        confidence, predicted = argmax_with_values(scores, overwrite=True, dtype=torch.int32)
        self.confusion.add(predicted.add(truth, alpha=self.size))
        cells = self._bins(confidence).add_(truth, alpha=self.bins)
        self.top_confidence.add(cells, confidence)
        is_hit = torch.eq(predicted, truth, out=predicted)
        self.top_outcomes.add(cells.add_(is_hit + truth, alpha=self.bins))
        odds = (1 - confidence).div_(confidence)
        rows = is_hit.add_(is_ignored, alpha=2)
        self.ranked.add(ODDS_BINS(odds).add_(rows, alpha=len(ODDS_BINS)))

    def _add_losses(self, blocks: Tensor, true_probs: Tensor, is_ignored: Tensor) -> None:
        """Add to the losses. An ignored pixel has zeros in ``blocks``, and 1 in ``true_probs``."""
        # A pixel's Brier score is 1 - 2 p[truth] + the sum of the squares of all its probabilities.
        squares = torch.linalg.vector_norm(blocks, dim=2).square_().sum(dtype=torch.float64)
        count = len(true_probs) + is_ignored.sum(dtype=torch.int32)
        brier = squares.add_(count).sub_(true_probs.sum(dtype=torch.float64), alpha=2)
        log_probs = true_probs.clamp_(torch.finfo(torch.float32).tiny, 1).log_()
        self.losses = self.losses + torch.stack([-log_probs.sum(dtype=torch.float64), brier])

    def _add_probable_blocks(self, blocks: Tensor) -> None:
        """Add to ``class_confidence``, but bin only what can lie outside the first bin.

        In a block of neighbouring pixels, most classes never leave the first bin, so their sum is
        enough. Finding the other classes would make a GPU wait.
        """
        needs_bins = blocks.amax(2) * self.bins > 1
        sums = blocks.sum(2).masked_fill_(needs_bins, 0).sum(1, dtype=torch.float64)
        self.class_confidence.table[:, 0, 0].add_(sums)

        chosen = needs_bins.flatten().nonzero()
        values = blocks.flatten(0, 1).index_select(0, chosen[:, 0])
        cells = self._bins(values).add_((chosen // blocks.shape[1]).int(), alpha=self.bins)
        self.class_confidence.add(cells.flatten(), values.flatten())

    def _bins(self, values: Tensor, dtype: torch.dtype = torch.int32) -> Tensor:
        """Return the bin of each probability. On a GPU, NaN gets one too, and shows in the sums."""
        if values.is_cpu:  # bucketize is not vectorised there.
            return (values * self.bins).ceil_().sub_(1).clamp_(0, self.bins - 1).to(dtype)
        edges = _inner_edges(self.bins, values.dtype, values.device)
        return torch.bucketize(values, edges, out_int32=dtype == torch.int32)


@cached_constant
def _inner_edges(bins: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return (torch.arange(1, bins, dtype=torch.float64, device=device) / bins).to(dtype)


def _blocks(probabilities: Tensor, length: int) -> Tensor:
    """Split (K, T) into (K, blocks, length), and fill the last block up with zeros."""
    if missing := -probabilities.shape[1] % length:
        probabilities = functional.pad(probabilities, (0, missing))
    return probabilities.contiguous().unflatten(1, (-1, length))
