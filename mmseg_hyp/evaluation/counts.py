"""Everything that is counted in an image. The plugin's metric and ``HierarchyScores`` sum this."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mmseg_hyp.evaluation.backoff import STEPS, BackoffCounts, count_backoff
from mmseg_hyp.evaluation.chunks import LABEL_ADVICE, Logits, labelled_chunks
from mmseg_hyp.evaluation.statistics import (
    Counter,
    LevelStatistics,
    read_statistics,
    statistics_length,
)
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.hierarchy.group_labels import GroupLabels, unknown_label_error, unknown_labels

#: An image's vector starts with its number of unknown labels, and one of them.
HEADER = 2


def count_image(
    logits: Logits,
    labels: Tensor,
    bins: int,
    ignore_index: int,
    groups: GroupLabels,
    with_backoff: bool = False,
) -> Tensor:
    """Count one image, whose labels are (H, W), into a float64 vector on the logits' device.

    On a CPU, an unknown label or a NaN raises an error at once. Nothing waits for a GPU, so there
    the error comes from :meth:`Counts.read`.
    """
    coarse = logits.values.coarse
    labels = labels.to(coarse.device, torch.long)
    if coarse.is_cpu:
        header = labels.new_zeros(HEADER)
    else:
        is_unknown = unknown_labels(labels, logits.hierarchy.sizes[0], ignore_index, groups)
        example = labels.where(is_unknown, torch.iinfo(torch.int32).min).max()
        header = torch.stack([is_unknown.sum(), example])
        labels = labels.masked_fill(is_unknown, ignore_index)

    counter = Counter(logits.hierarchy.sizes, bins)
    backoff: list[Tensor] = []
    for chunk in labelled_chunks(logits, labels, ignore_index, groups, coarse.is_cpu):
        if with_backoff:
            backoff = [sum(backoff, count_backoff(chunk).flatten())]
        counter.add(chunk)
    return torch.cat([header, counter.vector(), *backoff])


@dataclass(frozen=True)
class Counts:
    """The statistics of one or more images, which can be summed.

    Attributes:
        images: The number of images.
        statistics: The statistics of each level of the hierarchy, leaves first.
        backoff: The back-off counts, if they were requested.
    """

    images: int
    statistics: list[LevelStatistics]
    backoff: BackoffCounts | None

    @classmethod
    def read(cls, vector: np.ndarray, tree: Hierarchy, bins: int, ignore_index: int) -> 'Counts':
        """Read the result of :func:`count_image`."""
        end = HEADER + statistics_length(tree.sizes, bins)
        (unknown, example), statistics, backoff = np.split(vector, [HEADER, end])
        if unknown:
            raise unknown_label_error(int(example), tree.sizes[0], ignore_index, LABEL_ADVICE)
        table = backoff.astype(np.int64).reshape(len(tree.sizes), -1, STEPS + 1, 4)
        return cls(
            1,
            read_statistics(statistics, tree.sizes, bins),
            BackoffCounts(table) if table.size else None,
        )

    @property
    def has_labels(self) -> bool:
        """Whether any pixel was counted."""
        return bool(self.statistics[-1].confusion.any())

    def __add__(self, other: 'Counts') -> 'Counts':
        pairs = zip(self.statistics, other.statistics, strict=True)
        return Counts(
            self.images + other.images,
            [first + second for first, second in pairs],
            self.backoff + other.backoff if self.backoff and other.backoff else None,
        )
