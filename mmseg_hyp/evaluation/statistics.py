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
from torch.nn import functional

from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.chunks import NOT_FINITE, PixelChunk, argmax_with_values
from mmseg_hyp.ops.constants import cached_constant

#: The number of copies of each histogram. See ``_Histogram`` for their purpose.
_CPU_COPIES = 8
_GPU_COPIES = 128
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


def statistics_length(sizes: Sequence[int], bins: int) -> int:
    """Return the length of :meth:`Counter.vector`."""
    return sum(size * (size + 5 * bins) for size in sizes)


def read_statistics(vector: np.ndarray, sizes: Sequence[int], bins: int) -> list[LevelStatistics]:
    """Return each level's statistics, from a :meth:`Counter.vector` or a sum of such vectors."""
    if np.isnan(vector).any():
        raise InputError(NOT_FINITE)
    levels = []
    for size in sizes:
        lengths = size * np.array([size, 2 * bins, bins, bins, bins])
        *parts, vector = np.split(vector, lengths.cumsum())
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


class _Histogram:
    """Sums of weights by cell, in several copies that consecutive pixels use in turn.

    Neighbouring pixels mostly share their cell, and additions to one place wait for each other.
    """

    def __init__(self, rows: int, columns: int, device: torch.device) -> None:
        copies = _CPU_COPIES if device.type == 'cpu' else _GPU_COPIES
        self.table = torch.zeros(rows, columns, copies, dtype=torch.float64, device=device)

    def add(self, cells: Tensor, weights: Tensor | None = None) -> None:
        """Add the weights, or else ones, at the cells ``row * columns + column``."""
        table, copies = self.table.view(-1), self.table.shape[2]
        places = _copy_indices(len(cells), copies, cells.device).add(cells, alpha=copies)
        weights = table.new_ones(()).expand_as(cells) if weights is None else weights.double()
        table.scatter_add_(0, places, weights)

    def totals(self, rows: int) -> Tensor:
        """Return the first rows, flattened and summed over the copies."""
        return self.table[:rows].sum(2).flatten()


def _copy_indices(length: int, copies: int, device: torch.device) -> Tensor:
    return _repeated_range(1 << length.bit_length(), copies, device)[:length]


@cached_constant
def _repeated_range(length: int, period: int, device: torch.device) -> Tensor:
    return torch.arange(length, device=device) % period


class _LevelCounter:
    """Accumulate the histograms of one level.

    Nothing is masked. Ignored pixels have the label K, and go to an extra row that is dropped.
    """

    def __init__(self, size: int, bins: int, device: torch.device) -> None:
        self.size, self.bins = size, bins
        self.confusion = _Histogram(size + 1, size, device)
        # The first M columns count the errors, and the other M the hits.
        self.top_outcomes = _Histogram(size + 1, 2 * bins, device)
        self.top_confidence = _Histogram(size + 1, bins, device)
        self.class_hits = _Histogram(size + 1, bins, device)
        self.class_confidence = _Histogram(size, bins, device)

    def totals(self) -> list[Tensor]:
        """Return the histograms in the order in which :func:`read_statistics` reads them."""
        top = (self.confusion, self.top_outcomes, self.top_confidence)
        return [part.totals(self.size) for part in (*top, self.class_hits, self.class_confidence)]

    def add(self, probabilities: Tensor, scores: Tensor, truth: Tensor) -> None:
        """Count a chunk of pixels. The arguments are one level of a ``PixelChunk``."""
        true_probs = probabilities.gather(0, truth.clamp_max(self.size - 1).unsqueeze(0))[0]
        self.class_hits.add(self._bins(true_probs).add_(truth, alpha=self.bins))
        if probabilities.is_cpu:
            self._add_probable_blocks(probabilities)
        else:
            table = self.class_confidence.table
            blocks = _blocks(probabilities, table.shape[2])
            table.scatter_add_(1, self._bins(blocks), blocks.double())

        confidence, predicted = argmax_with_values(scores, overwrite=True)
        self.confusion.add(predicted.add(truth, alpha=self.size))
        cells = self._bins(confidence).add_(truth, alpha=self.bins)
        self.top_confidence.add(cells, confidence)
        is_hit = torch.eq(predicted, truth, out=predicted)
        self.top_outcomes.add(cells.add_(is_hit.add_(truth), alpha=self.bins))

    def _add_probable_blocks(self, probabilities: Tensor) -> None:
        """Add to ``class_confidence``, but bin only what can lie outside the first bin.

        In a block of neighbouring pixels, most classes never leave the first bin, so their sum is
        enough. Finding the other classes would make a GPU wait.
        """
        blocks = _blocks(probabilities, _BLOCK)
        needs_bins = blocks.amax(2) * self.bins > 1
        sums = blocks.sum(2).masked_fill_(needs_bins, 0).sum(1, dtype=torch.float64)
        self.class_confidence.table[:, 0, 0].add_(sums)

        chosen = needs_bins.flatten().nonzero()
        values = blocks.flatten(0, 1).index_select(0, chosen[:, 0])
        cells = self._bins(values).add_(chosen // blocks.shape[1], alpha=self.bins)
        self.class_confidence.add(cells.flatten(), values.flatten())

    def _bins(self, values: Tensor) -> Tensor:
        """Return the bin of each probability. On a GPU, NaN gets one too, and shows in the sums."""
        if values.is_cpu:  # bucketize is not vectorised there.
            return (values * self.bins).ceil_().sub_(1).clamp_(0, self.bins - 1).long()
        return torch.bucketize(values, _inner_edges(self.bins, values.dtype, values.device))


@cached_constant
def _inner_edges(bins: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return (torch.arange(1, bins, dtype=torch.float64, device=device) / bins).to(dtype)


def _blocks(probabilities: Tensor, length: int) -> Tensor:
    """Split (K, T) into (K, blocks, length), and fill the last block up with zeros."""
    if missing := -probabilities.shape[1] % length:
        probabilities = functional.pad(probabilities, (0, missing))
    return probabilities.contiguous().unflatten(1, (-1, length))
