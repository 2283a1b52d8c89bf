"""A metric whose memory does not grow with the number of images."""

import functools
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from mmengine import dist
from mmengine.evaluator import BaseMetric

from mmseg_hyp.errors import InputError

#: A rank's last images may be the sampler's padding, so these stay apart until the end.
_KEPT_APART = 4


class TallyMetric(BaseMetric):
    """Adds up one tally for each image, which is anything that has a ``+``.

    Attributes:
        subset_of: The subset of each image, by its path, for those that are scored apart too.
        subsets: After ``evaluate``: each subset's sum, with the other images under ''.
    """

    default_prefix = ''
    results: list[dict[str, Any]]

    def __init__(self, prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)
        self.subset_of: Mapping[str, str] = {}
        self.subsets: dict[str, Any] = {}
        self._images = 0

    def keep(self, path: str, tally: Any) -> None:
        self.results.append({self.subset_of.get(path, ''): tally})
        self._images += 1
        if len(self.results) > 1 + _KEPT_APART:
            self.results[:2] = [_merged(self.results[:2])]

    def evaluate(self, size: int) -> dict[str, float]:
        """Score the first ``size`` images of all ranks, which took turns."""
        rank, ranks = dist.get_dist_info()
        padding = max(self._images - len(range(rank, size, ranks)), 0)
        own = _merged(self.results[: len(self.results) - padding])
        self.results, self._images = [], 0
        scores = self.compute_metrics(dist.all_gather_object(own))
        return {f'{self.prefix}/{k}' if self.prefix else k: v for k, v in scores.items()}

    def compute_metrics(self, results: list[dict[str, Any]]) -> dict[str, float]:
        self.subsets = dict(sorted(_merged(results).items()))
        if not self.subsets:
            raise InputError('there are no images to score')
        return self.conclude(self.total)

    @property
    def total(self) -> Any:
        """After ``evaluate``: the sum over all images."""
        return functools.reduce(operator.add, self.subsets.values())

    def conclude(self, total: Any) -> dict[str, float]:
        """Turn the sum over all images into scores."""
        raise NotImplementedError


def _merged(parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    sums: dict[str, Any] = {}
    for part in parts:
        for subset, tally in part.items():
            sums[subset] = sums[subset] + tally if subset in sums else tally
    return sums
