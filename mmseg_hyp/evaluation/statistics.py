"""What one image contributes to the scores: small tables that add up across images.

Shapes: K classes (or nodes of a level), V nodes of all levels, M bins, T pixels of a tile.
Bin m holds probabilities in (m/M, (m+1)/M], and bin 0 holds 0 too. A tie goes to the first class.
"""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy, level_probabilities, path_scores

#: Logits per tile: what a CPU's cache holds, and enough to keep a GPU busy.
_CPU_TILE = 1 << 20
_GPU_TILE = 1 << 25
_CPU_LANES = 8
_GPU_LANES = 128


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


@torch.no_grad()
def image_statistics(
    logits: Tensor,
    labels: Tensor,
    hierarchy: Hierarchy,
    *,
    bins: int = 20,
    ignore_index: int = 255,
    per_node: bool = False,
) -> list[LevelStatistics]:
    """Count one image on every level, leaves first.

    Args:
        logits: (K, H, W) logits of a flat model, whose parents follow from Eq. 1.
        labels: (H, W) class indices, or ``ignore_index``.
        hierarchy: The tree, with its leaves in the order of the class indices.
        bins: M.
        ignore_index: The label of pixels that count nowhere.
        per_node: ``logits`` are HSSN's, (V, H, W). Labels and their confidence then come from
            path scores, and whole distributions from the softmax over the leaves.
    """
    classes = hierarchy.sizes[0]
    channels = sum(hierarchy.sizes) if per_node else classes
    if logits.shape != (channels, *labels.shape):
        raise InputError(
            f'expected logits of shape {(channels, *labels.shape)} for this label and hierarchy, '
            f'got {tuple(logits.shape)}'
        )
    device = logits.device
    like = logits.new_empty(0, dtype=torch.promote_types(logits.dtype, torch.float32))
    # Row `level` maps a leaf to its node, and void (K) to one past the level's last node.
    nodes = zip(hierarchy.ancestors, hierarchy.sizes, strict=True)
    ancestors = torch.tensor([(*above, size) for above, size in nodes], device=device)
    step = max(1, (_CPU_TILE if device.type == 'cpu' else _GPU_TILE) // channels)
    counters = [_LevelCounter(size, bins, step, like) for size in hierarchy.sizes]

    pixels = logits.flatten(1).split(step, dim=1)
    for tile, truth in zip(pixels, labels.to(device).flatten().split(step), strict=True):
        truth = truth.long()
        void = truth == ignore_index
        _check_labels(truth.masked_fill(void, 0), classes, ignore_index)
        truth = truth.masked_fill(void, classes)
        tile = tile.to(like.dtype)
        # A softmax that is 0 where void. Written out, it needs no copy of the tile.
        leaves = (tile[:classes] - tile[:classes].amax(0)).exp_()
        leaves *= ~void / leaves.sum(0)
        probabilities = level_probabilities(leaves, hierarchy)
        scores = path_scores(tile, hierarchy) if per_node else probabilities
        # A softmax with one NaN is NaN throughout, so one row tells.
        if (leaves[0] + scores[0][0]).sum().isnan():
            raise InputError('the model gave NaN or infinite logits')
        for level, counter in enumerate(counters):
            rows = ancestors[level].index_select(0, truth) if level else truth
            counter.add(probabilities[level], scores[level], rows)
    return [counter.statistics() for counter in counters]


def _check_labels(labels: Tensor, classes: int, ignore_index: int) -> None:
    for value in torch.stack(labels.aminmax()).tolist():
        if not 0 <= value < classes:
            raise InputError(
                f'label {value} is neither a class (0 to {classes - 1}) nor ignored '
                f"({ignore_index}); map the labels to the model's classes"
            )


class _LevelCounter:
    """Accumulates the tiles of one level. Void pixels go to extra rows, dropped at the end."""

    def __init__(self, size: int, bins: int, step: int, like: Tensor) -> None:
        self.size, self.bins = size, bins
        # Neighbouring pixels mostly share a bin, and additions to one cell wait for each other.
        # So they take turns among several copies (lanes) of the bins. A probability p goes to
        # slot ceil(pM) of its lane, which has spare slots for p = 0 and for p rounded past 1.
        self.lanes = _CPU_LANES if like.device.type == 'cpu' else _GPU_LANES
        self.width = self.lanes * (bins + 2)
        lane = torch.arange(step, device=like.device) % self.lanes
        self.lane_starts = (lane * (bins + 2)).to(like.dtype)
        self.countdown = torch.arange(size, 0, -1).to(like).unsqueeze(1)

        def table(rows: int, dtype: torch.dtype, columns: int = self.width) -> Tensor:
            return like.new_zeros(rows, columns, dtype=dtype)

        self.confusion = table(size + 1, torch.int64, size)
        self.top_outcomes = table(2 * (size + 1), torch.int64)  # a row of misses, a row of hits
        self.top_confidence = table(2 * (size + 1), torch.float64)
        self.class_hits = table(size + 1, torch.int64)
        self.class_confidence = table(size, torch.float64)

    def add(self, probabilities: Tensor, scores: Tensor, rows: Tensor) -> None:
        """Count a tile.

        Args:
            probabilities: (K, T), zero where void.
            scores: (K, T), which choose the label and give its confidence.
            rows: (T,) true nodes; K where void.
        """
        confidence = scores.amax(0)
        # argmax down the columns is not vectorised on a CPU; this is, and also takes the first.
        winners = torch.eq(scores, confidence, out=torch.empty_like(scores))
        predicted = (self.size - winners.mul_(self.countdown).amax(0)).long()
        _count(self.confusion.view(-1), predicted.add(rows, alpha=self.size))

        outcomes = torch.eq(predicted, rows, out=predicted).add_(rows, alpha=2)
        cells = self._slots(confidence).add_(outcomes, alpha=self.width)
        _count(self.top_outcomes.view(-1), cells)
        self.top_confidence.view(-1).scatter_add_(0, cells, confidence.double())

        slots = self._slots(probabilities)
        self.class_confidence.scatter_add_(1, slots, probabilities.double())
        own = slots.gather(0, rows.clamp_max(self.size - 1).unsqueeze(0)).squeeze(0)
        _count(self.class_hits.view(-1), own.add_(rows, alpha=self.width))

    def _slots(self, values: Tensor) -> Tensor:
        return (values * self.bins).ceil_().add_(self.lane_starts[: values.shape[-1]]).long()

    def _binned(self, table: Tensor) -> np.ndarray:
        slots = table.view(len(table), self.lanes, -1).sum(1).cpu().numpy()
        slots[:, 1] += slots[:, 0]
        slots[:, -2] += slots[:, -1]
        return slots[:, 1:-1].copy()

    def statistics(self) -> LevelStatistics:
        confusion = self.confusion.cpu().numpy()
        outcomes = self._binned(self.top_outcomes)[:-2]
        confidence = self._binned(self.top_confidence)[:-2]
        return LevelStatistics(
            confusion=confusion[:-1].copy(),
            top_pixels=outcomes[0::2] + outcomes[1::2],
            top_hits=outcomes[1::2].copy(),
            top_confidence=confidence[0::2] + confidence[1::2],
            class_hits=self._binned(self.class_hits)[:-1],
            class_confidence=self._binned(self.class_confidence),
        )


def _count(table: Tensor, cells: Tensor) -> None:
    """Add 1 to each cell listed, along the last dimension."""
    table.scatter_add_(-1, cells, cells.new_ones(()).expand_as(cells))
