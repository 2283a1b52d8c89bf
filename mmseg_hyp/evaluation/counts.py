"""Everything that is counted in an image. The plugin's metric and ``HierarchyScores`` sum this."""

from dataclasses import dataclass

from torch import Tensor

from mmseg_hyp.evaluation.backoff import BackoffCounts
from mmseg_hyp.evaluation.chunks import Logits, labelled_chunks
from mmseg_hyp.evaluation.statistics import Counter, LevelStatistics
from mmseg_hyp.hierarchy.group_labels import GroupLabels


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
    def of(
        cls,
        logits: Logits,
        labels: Tensor,
        bins: int,
        ignore_index: int,
        groups: GroupLabels,
        with_backoff: bool = False,
    ) -> 'Counts':
        """Count one image, whose labels are (H, W)."""
        counter = Counter(logits.hierarchy.sizes, bins)
        backoff: BackoffCounts | None = None
        for chunk in labelled_chunks(logits, labels, ignore_index, groups):
            counter.add(chunk)
            if with_backoff:
                chunk_counts = BackoffCounts.of(chunk)
                backoff = chunk_counts if backoff is None else backoff + chunk_counts
        return cls(1, counter.statistics(), backoff)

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
