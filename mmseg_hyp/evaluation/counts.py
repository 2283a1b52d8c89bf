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
from mmseg_hyp.evaluation.unknown import UNKNOWN_LENGTH, count_unknown
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.hierarchy.group_labels import GroupLabels, unknown_label_error, unknown_labels

#: An image's vector starts with its number of invalid labels, and one of them.
HEADER = 2


def count_image(
    logits: Logits,
    labels: Tensor,
    bins: int,
    ignore_index: int,
    groups: GroupLabels,
    with_backoff: bool = False,
    unknown: Tensor | None = None,
) -> Tensor:
    """Count one image, whose labels are (H, W), into a float64 vector on the logits' device.

    The mask ``unknown`` (H, W) marks those ignored pixels that are of classes which the model never
    saw. With it, the vector also counts how well each measure of uncertainty finds them.

    On a CPU, an invalid label or a NaN raises an error at once. Nothing waits for a GPU, so there
    the error comes from :meth:`Counts.read`.
    """
    coarse = logits.values.coarse
    labels = labels.to(coarse.device, labels.dtype if coarse.is_cpu else torch.long)
    if coarse.is_cpu:
        header = labels.new_zeros(HEADER, dtype=torch.long)
    else:
        is_invalid = unknown_labels(labels, logits.hierarchy.sizes[0], ignore_index, groups)
        example = labels.where(is_invalid, torch.iinfo(torch.int32).min).max()
        header = torch.stack([is_invalid.sum(), example])
        labels = labels.masked_fill(is_invalid, ignore_index)

    counter = Counter(logits.hierarchy.sizes, bins)
    backoff: list[Tensor] = []
    for chunk in labelled_chunks(logits, labels, ignore_index, groups, coarse.is_cpu):
        if with_backoff:
            backoff = [sum(backoff, count_backoff(chunk).flatten())]
        counter.add(chunk)
    parts = [header, counter.vector()]
    if unknown is not None:
        parts.append(count_unknown(logits, labels != ignore_index, unknown.to(coarse.device)))
    return torch.cat([*parts, *backoff])


@dataclass(frozen=True)
class Counts:
    """The statistics of one or more images, which can be summed.

    Attributes:
        images: The number of images.
        statistics: The statistics of each level of the hierarchy, leaves first.
        backoff: The back-off counts, if they were requested.
        unknown: The counts of ``count_unknown``, if unknown pixels were marked.
    """

    images: int
    statistics: list[LevelStatistics]
    backoff: BackoffCounts | None
    unknown: np.ndarray | None = None

    @classmethod
    def read(
        cls,
        vector: np.ndarray,
        tree: Hierarchy,
        bins: int,
        ignore_index: int,
        with_unknown: bool = False,
    ) -> 'Counts':
        """Read the result of :func:`count_image`."""
        end = HEADER + statistics_length(tree.sizes, bins)
        ends = [HEADER, end, end + UNKNOWN_LENGTH * with_unknown]
        (invalid, example), statistics, unknown, backoff = np.split(vector, ends)
        if invalid:
            raise unknown_label_error(int(example), tree.sizes[0], ignore_index, LABEL_ADVICE)
        table = backoff.astype(np.int64).reshape(len(tree.sizes), -1, STEPS + 1, 4)
        return cls(
            1,
            read_statistics(statistics, tree.sizes, bins),
            BackoffCounts(table) if table.size else None,
            unknown.copy() if with_unknown else None,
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
            None if self.unknown is None or other.unknown is None else self.unknown + other.unknown,
        )
