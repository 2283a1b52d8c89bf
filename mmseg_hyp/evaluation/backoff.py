"""Back-off: predicting the deepest node whose probability reaches a threshold.

If no node of the top level reaches the threshold, the prediction is the root ("anything"), which is
always correct. The specificity of a prediction is 1 for a class and 0 for the root, with equal
steps for the levels in between.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mmseg_hyp.evaluation.chunks import PixelChunk, argmax_with_values
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.ops.constants import cached_constant

#: The answer where no group is probable enough.
ROOT = 'anything'
#: Thresholds are counted in steps of 1 / STEPS.
STEPS = 1000
#: What is said about an accuracy for which ``is_estimate`` holds.
ESTIMATE_NOTE = (
    'the accuracy of back-off is an estimate: pixels with a group label are taken to fare as the '
    'class pixels of their group do, and in a group without any, every finer answer counts as wrong'
)
#: The outcome of a prediction that is finer than its label.
_UNKNOWN = 3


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

    A group label cannot tell whether a finer answer is right. Such pixels are taken to fare as the
    finely labelled pixels of the same top-level group do. If that group has none, their finer
    answers count as wrong, and the accuracy is a lower bound.

    Attributes:
        table: (levels, groups, STEPS + 1, 4) pixel counts. The second index is the true node on the
            top level, or 0 if there are no group labels. The third is the highest threshold that
            the level's top-1 probability reaches. The last compares its prediction with that of
            the level above: 0 if it becomes wrong, 1 if nothing changes, 2 if it becomes correct,
            and 3 if the label does not tell.
    """

    table: np.ndarray

    def __add__(self, other: 'BackoffCounts') -> 'BackoffCounts':
        return BackoffCounts(self.table + other.table)

    @classmethod
    def of(cls, chunk: PixelChunk) -> 'BackoffCounts':
        """Count the labelled pixels of one chunk."""
        return cls(count_backoff(chunk).cpu().numpy())

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the accuracy and mean specificity in percent, at thresholds 0, 1/STEPS, ..., 1."""
        accuracy = 100 * (1 - self.errors_in(self) / self.pixels).clip(0, 1)
        return accuracy, 100 * self._reaching.sum((0, 1, 3)) / self.pixels / len(self.table)

    @property
    def pixels(self) -> float:
        """The number of labelled pixels."""
        return float(self.table[0].sum())

    def errors_in(self, part: 'BackoffCounts') -> np.ndarray:
        """Return the wrong answers at each threshold that are due to a part of these counts.

        Without group labels, they are the part's own. With them, the total is a ratio estimate,
        and this is its linearisation. The parts still add up to the total, and an image with class
        labels also carries its effect on the estimate for the others.
        """
        known, unknown, part_known, part_unknown = (
            counts[..., None] for counts in (*self._known_and_unknown(), *part._known_and_unknown())
        )
        ratio = unknown / known.clip(1)
        lost, part_lost = (one._reaching[..., 0] - one._reaching[..., 2] for one in (self, part))
        surplus = part_unknown - ratio * part_known
        estimated = part_lost * (1 + ratio) + surplus * lost / known.clip(1)
        return np.where(known > 0, estimated, part._reaching[..., _UNKNOWN]).sum((0, 1))

    @functools.cached_property
    def _reaching(self) -> np.ndarray:
        """The table, with the pixels that reach each threshold or a higher one."""
        return np.flip(np.flip(self.table, 2).cumsum(2), 2)

    @property
    def is_estimate(self) -> bool:
        """Whether some labels are groups, so that the accuracy is not simply counted."""
        return bool(self.table[..., _UNKNOWN].any())

    def groups_without_finer_labels(self, hierarchy: Hierarchy) -> list[str]:
        """Return the top-level groups in which finer answers had to be counted as wrong."""
        known, unknown = self._known_and_unknown()
        groups = np.flatnonzero(((known == 0) & (unknown > 0)).any(0))
        return [hierarchy.levels[-1][group] for group in groups]

    def _known_and_unknown(self) -> tuple[np.ndarray, np.ndarray]:
        """Count the pixels (levels, groups) whose label does and does not tell the true node."""
        outcomes = self.table.sum(2)
        return outcomes[..., :_UNKNOWN].sum(2), outcomes[..., _UNKNOWN]

    def threshold_for(self, accuracy: float) -> float | None:
        """Return the lowest threshold that reaches ``accuracy`` percent, if there is one."""
        sufficient = np.flatnonzero(self.curve()[0] >= accuracy)
        return int(sufficient[0]) / STEPS if len(sufficient) else None

    def at(self, threshold: float) -> dict[str, float]:
        """Return the threshold with its accuracy and mean specificity, both in percent."""
        accuracy, specificity = (float(part[round(threshold * STEPS)]) for part in self.curve())
        return {'threshold': threshold, 'accuracy': accuracy, 'specificity': specificity}


def count_backoff(chunk: PixelChunk) -> Tensor:
    """Return the table of :class:`BackoffCounts` for one chunk, without waiting for the device."""
    tree, top_nodes = chunk.grouped_by, chunk.truth[-1]
    # Ignored pixels go to an extra group, which is dropped after counting.
    group_count = tree.sizes[-1] if tree else 1
    groups = top_nodes if tree else (top_nodes == len(chunk.probabilities[-1])).long()
    first_rows = groups * (STEPS + 1)
    truths = _with_only_children(chunk.truth, tree) if tree else chunk.truth
    tables = top_nodes.new_zeros(len(truths), group_count + 1, STEPS + 1, 4)
    hits_above = ones = torch.ones_like(top_nodes)
    for level in reversed(range(len(truths))):
        probabilities, truth = chunk.probabilities[level], truths[level]
        confidence, predicted = argmax_with_values(probabilities)
        hits = predicted.eq_(truth)
        outcomes = (hits - hits_above).add_(1)
        if tree:
            outcomes.masked_fill_(truth == len(probabilities), _UNKNOWN)
        rows = confidence.mul_(STEPS).long().clamp_(0, STEPS).add_(first_rows)
        tables[level].view(-1).scatter_add_(0, outcomes.add_(rows, alpha=4), ones)
        hits_above = hits
    return tables[:, :-1]


def _with_only_children(truths: Sequence[Tensor], tree: Hierarchy) -> list[Tensor]:
    """Complete the true nodes of each level: a group with one child tells that child too."""
    completed = list(truths)
    for level in reversed(range(len(tree.parents))):
        implied = _only_children(tree, level, truths[level].device)[completed[level + 1]]
        completed[level] = torch.minimum(truths[level], implied)
    return completed


@cached_constant
def _only_children(tree: Hierarchy, level: int, device: torch.device) -> Tensor:
    """Return the only child of each node above ``level``, or else the size of that level."""
    parents, unknown = tree.parents[level], tree.sizes[level]
    children = [
        parents.index(parent) if parents.count(parent) == 1 else unknown
        for parent in range(tree.sizes[level + 1] + 1)
    ]
    return torch.tensor(children, device=device)
