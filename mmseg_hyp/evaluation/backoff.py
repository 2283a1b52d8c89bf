"""Back-off: answering with the deepest node whose probability reaches a threshold.

Where no node of the top level reaches it, the answer is the root, "anything", which is always
right. An answer's specificity is 1 for a class and 0 for the root, in equal steps between.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mmseg_hyp.evaluation.chunks import PixelChunk, argmax_with_values

#: Thresholds are counted in steps of 1 / STEPS.
STEPS = 1000


def back_off(probabilities: Sequence[Tensor], threshold: float) -> Tensor:
    """Each pixel's node, from each level's probabilities (K, ...).

    Nodes are numbered level by level, leaves first, and the root comes last.

    Example:
        >>> leaves, parents = torch.tensor([[0.1], [0.5], [0.4]]), torch.tensor([[0.1], [0.9]])
        >>> [back_off([leaves, parents], threshold).item() for threshold in (0.5, 0.8, 0.95)]
        [1, 4, 5]
    """
    start = sum(map(len, probabilities))
    nodes = torch.full_like(probabilities[0][0], start, dtype=torch.long)
    for level in reversed(probabilities):
        start -= len(level)
        confidence, winner = argmax_with_values(level)
        nodes = torch.where(confidence >= threshold, start + winner, nodes)
    return nodes


@dataclass(frozen=True)
class BackoffCounts:
    """What gives the accuracy and specificity at every threshold.

    Attributes:
        table: (levels, STEPS + 1, 3) pixels, by the last threshold that a level's winner reaches,
            and by whether answering there loses, keeps or gains a hit over the level above.
    """

    table: np.ndarray

    def __add__(self, other: 'BackoffCounts') -> 'BackoffCounts':
        return BackoffCounts(self.table + other.table)

    @classmethod
    def of(cls, tile: PixelChunk) -> 'BackoffCounts':
        void = tile.truth[0] == len(tile.probabilities[0])
        tables, above = [], torch.ones_like(tile.truth[0])
        for level, truth in zip(tile.probabilities[::-1], tile.truth[::-1], strict=True):
            confidence, winner = argmax_with_values(level)
            hits = winner.eq_(truth)
            steps = confidence.mul_(STEPS).clamp_max_(STEPS).masked_fill_(void, STEPS + 1).long()
            cells = steps.mul_(3).add_(hits).sub_(above).add_(1)
            tables.append(cells.bincount(minlength=3 * (STEPS + 2)).view(-1, 3)[:-1])
            above = hits
        return cls(torch.stack(tables[::-1]).cpu().numpy())

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Accuracy and mean specificity, in percent, at thresholds 0, 1 / STEPS, ..., 1."""
        reaching = self.table.sum(0)[::-1].cumsum(0)[::-1] / self.table[0].sum()
        return 100 * (1 + reaching[:, 2] - reaching[:, 0]), 100 * reaching.sum(1) / len(self.table)

    def threshold_for(self, accuracy: float) -> float | None:
        """The lowest threshold that gives ``accuracy`` percent, if any does."""
        enough = np.flatnonzero(self.curve()[0] >= accuracy)
        return int(enough[0]) / STEPS if len(enough) else None

    def at(self, threshold: float) -> dict[str, float]:
        accuracy, specificity = (float(part[round(threshold * STEPS)]) for part in self.curve())
        return {'threshold': threshold, 'accuracy': accuracy, 'specificity': specificity}
