"""A metric whose memory does not grow with the number of images."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from mmengine import dist
from mmengine.evaluator import BaseMetric

from mmseg_hyp.errors import InputError

#: A rank's last images may be the sampler's padding, so these stay apart until the end.
_KEPT_APART = 4


@dataclass(frozen=True, order=True)
class WorstImage:
    """One of the worst images, with what is needed to draw it. The lowest ``score`` is worst."""

    score: float
    path: str
    content: Any = field(compare=False)


@dataclass(frozen=True)
class _Part:
    """Some images: the sum of their tallies in each subset, and the worst of them."""

    sums: dict[str, Any]
    worst: list[WorstImage]


class StreamingMetric(BaseMetric):
    """Adds up one counts for each image, which is anything that has a ``+``.

    Attributes:
        subset_of: The subset of each image, by its path, for those that are scored apart too.
        total: After ``evaluate``: the sum over all images.
        subsets: Likewise: each subset's sum, with the other images under ''.
        worst: Likewise: the ``keep_worst`` worst images, in order.
    """

    default_prefix = ''
    results: list[_Part]

    def __init__(self, keep_worst: int = 0, prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)
        self.keep_worst = keep_worst
        self.subset_of: Mapping[str, str] = {}
        self.total: Any = None
        self.subsets: dict[str, Any] = {}
        self.worst: list[WorstImage] = []
        self._images = 0

    def keep(self, path: str, counts: Any, score: float | None, content: Callable[[], Any]) -> None:
        """Count an image. ``content`` is called only if its score is among the worst so far."""
        worst = []
        if score is not None:
            rivals = (rival for part in self.results for rival in part.worst)
            if sum((own.score, own.path) <= (score, path) for own in rivals) < self.keep_worst:
                worst.append(WorstImage(score, path, content()))
        self.results.append(_Part({self.subset_of.get(path, ''): counts}, worst))
        self._images += 1
        if len(self.results) > 1 + _KEPT_APART:
            self.results[:2] = [self._merged(self.results[:2])]

    def evaluate(self, size: int) -> dict[str, float]:
        """Score the first ``size`` images of all ranks, which took turns."""
        rank, ranks = dist.get_dist_info()
        padding = max(self._images - len(range(rank, size, ranks)), 0)
        own = self._merged(self.results[: len(self.results) - padding])
        self.results, self._images = [], 0
        scores = self.compute_metrics(dist.all_gather_object(own))
        return {f'{self.prefix}/{k}' if self.prefix else k: v for k, v in scores.items()}

    def compute_metrics(self, results: list[_Part]) -> dict[str, float]:
        whole = self._merged(results)
        if not whole.sums:
            raise InputError('there are no images to score')
        self.subsets, self.worst = dict(sorted(whole.sums.items())), whole.worst
        self.total = functools.reduce(operator.add, self.subsets.values())
        return self.compute(self.total)

    def compute(self, total: Any) -> dict[str, float]:
        """Turn the sum over all images into scores."""
        raise NotImplementedError

    def _merged(self, parts: Iterable[_Part]) -> _Part:
        sums: dict[str, Any] = {}
        worst: list[WorstImage] = []
        for part in parts:
            worst += part.worst
            for subset, counts in part.sums.items():
                sums[subset] = sums[subset] + counts if subset in sums else counts
        return _Part(sums, sorted(worst)[: self.keep_worst])
