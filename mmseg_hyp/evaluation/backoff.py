"""Back-off: predicting the deepest node whose probability reaches a threshold.

If no node of the top level reaches the threshold, the prediction is the root ("anything"), which is
always correct. The specificity of a prediction is 1 for a class and 0 for the root, with equal
steps for the levels in between.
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
    """Predict the deepest node whose probability reaches ``threshold``.

    Args:
        probabilities: The probabilities (K, ...) of each level, leaves first.
        threshold: The minimum probability, from 0 to 1.

    Returns:
        The node index (...) of each pixel. Nodes are numbered level by level, starting with the
        leaves, and the root comes last.

    Example:
        >>> leaves, parents = torch.tensor([[0.1], [0.5], [0.4]]), torch.tensor([[0.1], [0.9]])
        >>> [back_off([leaves, parents], threshold).item() for threshold in (0.5, 0.8, 0.95)]
        [1, 4, 5]
    """
    start = sum(map(len, probabilities))
    nodes = torch.full_like(probabilities[0][0], start, dtype=torch.long)
    for level in reversed(probabilities):
        start -= len(level)
        confidence, predicted = argmax_with_values(level)
        nodes = torch.where(confidence >= threshold, start + predicted, nodes)
    return nodes


@dataclass(frozen=True)
class BackoffCounts:
    """Pixel counts that determine the accuracy and specificity at every threshold.

    A parent is at least as probable as its children. A pixel therefore descends from the root by
    one level for each level that reaches the threshold, and the changes in accuracy add up.

    Attributes:
        table: (levels, STEPS + 1, 3) pixel counts. The second index is the highest threshold that
            the level's top-1 probability reaches. The third compares its prediction with that of
            the level above: 0 if it becomes wrong, 1 if nothing changes, 2 if it becomes correct.
    """

    table: np.ndarray

    def __add__(self, other: 'BackoffCounts') -> 'BackoffCounts':
        return BackoffCounts(self.table + other.table)

    @classmethod
    def of(cls, chunk: PixelChunk) -> 'BackoffCounts':
        """Count the labelled pixels of one chunk."""
        ignored = chunk.truth[0] == len(chunk.probabilities[0])
        tables, hits_above = [], torch.ones_like(chunk.truth[0])
        for level, truth in zip(chunk.probabilities[::-1], chunk.truth[::-1], strict=True):
            confidence, predicted = argmax_with_values(level)
            hits = predicted.eq_(truth)
            # Ignored pixels go to an extra row, which is dropped after counting.
            steps = confidence.mul_(STEPS).clamp_max_(STEPS).masked_fill_(ignored, STEPS + 1).long()
            cells = steps.mul_(3).add_(hits).sub_(hits_above).add_(1)
            tables.append(cells.bincount(minlength=3 * (STEPS + 2)).view(-1, 3)[:-1])
            hits_above = hits
        return cls(torch.stack(tables[::-1]).cpu().numpy())

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the accuracy and mean specificity in percent, at thresholds 0, 1/STEPS, ..., 1."""
        reaching = self.table.sum(0)[::-1].cumsum(0)[::-1] / self.table[0].sum()
        return 100 * (1 + reaching[:, 2] - reaching[:, 0]), 100 * reaching.sum(1) / len(self.table)

    def threshold_for(self, accuracy: float) -> float | None:
        """Return the lowest threshold that reaches ``accuracy`` percent, if there is one."""
        sufficient = np.flatnonzero(self.curve()[0] >= accuracy)
        return int(sufficient[0]) / STEPS if len(sufficient) else None

    def at(self, threshold: float) -> dict[str, float]:
        """Return the threshold with its accuracy and mean specificity, both in percent."""
        accuracy, specificity = (float(part[round(threshold * STEPS)]) for part in self.curve())
        return {'threshold': threshold, 'accuracy': accuracy, 'specificity': specificity}
