"""A metric whose memory does not grow with the number of images."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from mmengine import dist
from mmengine.evaluator import BaseMetric

from mmseg_hyp.errors import InputError

#: The last images of a rank may be the sampler's padding. This many are kept unmerged until the
#: end, so that they can still be dropped.
_UNMERGED_IMAGES = 4


@dataclass(frozen=True, order=True)
class WorstImage:
    """One of the images with the lowest scores.

    Attributes:
        score: The image's score. Lower is worse.
        path: The path of the image.
        content: The data that is needed to draw the image.
    """

    score: float
    path: str
    content: Any = field(compare=False)


@dataclass(frozen=True)
class _PartialResult:
    """The summed counts of some images, by subset, and the worst of those images."""

    sums: dict[str, Any]
    worst: list[WorstImage]


class StreamingMetric(BaseMetric):
    """The base class of metrics that sum per-image counts as the images arrive.

    A subclass calls :meth:`add_image` in ``process``, and implements :meth:`compute`.

    Args:
        keep_worst: The number of images with the lowest scores to keep.
        prefix: The prefix of every key, as in any MMEngine metric.

    Attributes:
        subset_of: The subset of each image, by its path, for images whose subset is also scored
            separately.
        total: The sum over all images, set by ``evaluate``.
        subsets: The sum over each subset, set by ``evaluate``. Images without a subset are summed
            under ``''``.
        worst: The ``keep_worst`` worst images, worst first, set by ``evaluate``.
    """

    default_prefix = ''
    results: list[_PartialResult]

    def __init__(self, keep_worst: int = 0, prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)
        self.keep_worst = keep_worst
        self.subset_of: Mapping[str, str] = {}
        self.total: Any = None
        self.subsets: dict[str, Any] = {}
        self.worst: list[WorstImage] = []
        self._image_count = 0

    def add_image(
        self, path: str, counts: Any, score: float | None, content: Callable[[], Any]
    ) -> None:
        """Add the result of one image.

        Args:
            path: The path of the image.
            counts: The image's statistics. This can be any object that supports ``+``.
            score: The score that ranks the image, where lower is worse. With ``None``, the image is
                never kept among the worst.
            content: A function that returns the data needed to draw the image. It is called only if
                the score is among the worst so far.
        """
        worst = []
        if score is not None:
            kept = [image for part in self.results for image in part.worst]
            worse = [image for image in kept if (image.score, image.path) <= (score, path)]
            if len(worse) < self.keep_worst:
                worst.append(WorstImage(score, path, content()))
        self.results.append(_PartialResult({self.subset_of.get(path, ''): counts}, worst))
        self._image_count += 1
        if len(self.results) > 1 + _UNMERGED_IMAGES:
            self.results[:2] = [self._merge(self.results[:2])]

    def evaluate(self, size: int) -> dict[str, float]:
        """Gather the results of all ranks, drop the sampler's padding, and compute the scores.

        Args:
            size: The number of images in the dataset.

        Returns:
            The scores by name, on every rank.
        """
        rank, world_size = dist.get_dist_info()
        # The sampler deals the images out to the ranks in turn.
        expected_images = len(range(rank, size, world_size))
        padding = max(self._image_count - expected_images, 0)
        rank_result = self._merge(self.results[: len(self.results) - padding])
        self.results, self._image_count = [], 0
        scores = self.compute_metrics(dist.all_gather_object(rank_result))
        if self.prefix:
            return {f'{self.prefix}/{name}': value for name, value in scores.items()}
        return dict(scores)

    def compute_metrics(self, results: list[_PartialResult]) -> dict[str, float]:
        """Merge the results of all ranks, and compute the scores."""
        merged = self._merge(results)
        if not merged.sums:
            raise InputError('there are no images to score')
        self.subsets, self.worst = dict(sorted(merged.sums.items())), merged.worst
        self.total = functools.reduce(operator.add, self.subsets.values())
        return self.compute(self.total)

    def compute(self, total: Any) -> dict[str, float]:
        """Turn the sum over all images into scores."""
        raise NotImplementedError

    def _merge(self, parts: Iterable[_PartialResult]) -> _PartialResult:
        sums: dict[str, Any] = {}
        worst: list[WorstImage] = []
        for part in parts:
            worst += part.worst
            for subset, counts in part.sums.items():
                sums[subset] = sums[subset] + counts if subset in sums else counts
        return _PartialResult(sums, sorted(worst)[: self.keep_worst])
