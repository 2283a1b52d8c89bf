"""A metric whose memory does not grow with the number of images."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from mmengine import dist
from mmengine.evaluator import BaseMetric

from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.blocks import Blocks
from mmseg_hyp.evaluation.intervals import Bootstrap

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
    """The summed counts of some images, by subset, and the worst of those images.

    ``arrays`` has their sums by subset and block. Under ``None`` are the images of no block.
    """

    sums: dict[str, Any]
    worst: list[WorstImage]
    arrays: dict[tuple[str, int | None], np.ndarray] = field(default_factory=dict)


class StreamingMetric(BaseMetric):
    """The base class of metrics that sum per-image counts as the images arrive.

    A subclass calls :meth:`add_image` in ``process``, and implements :meth:`compute`. If it also
    passes each image's counts as an ``array``, a test gives its scores intervals.

    Args:
        keep_worst: The number of images with the lowest scores to keep.
        prefix: The prefix of every key, as in any MMEngine metric.

    Attributes:
        subset_of: The subset of each image, by its path, for images whose subset is also scored
            separately.
        blocks: The blocks to resample, for all images under ``''`` and for each subset. A test sets
            them. Without them, as in a training's validation, nothing is resampled.
        bootstraps: The resamples of each of those, set by ``evaluate`` on rank 0.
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
        self.blocks: Mapping[str, Blocks] = {}
        self.bootstraps: dict[str, Bootstrap] = {}
        self.total: Any = None
        self.subsets: dict[str, Any] = {}
        self.worst: list[WorstImage] = []
        self._image_count = 0

    def add_image(
        self,
        path: str,
        counts: Any,
        score: float | None = None,
        content: Callable[[], Any] = lambda: None,
        array: np.ndarray | None = None,
    ) -> None:
        """Add the result of one image.

        Args:
            path: The path of the image.
            counts: The image's statistics. This can be any object that supports ``+``.
            score: The score that ranks the image, where lower is worse. With ``None``, the image is
                never kept among the worst.
            content: A function that returns the data needed to draw the image. It is called only if
                the score is among the worst so far.
            array: The statistics as an array, whose sums :meth:`score_array` gets.
        """
        worst = []
        if score is not None:
            kept = [image for part in self.results for image in part.worst]
            worse = [image for image in kept if (image.score, image.path) <= (score, path)]
            if len(worse) < self.keep_worst:
                worst.append(WorstImage(score, path, content()))
        subset = self.subset_of.get(path, '')
        arrays = {
            (part, self.blocks[part].block_of.get(str(path))): array.astype(float)
            for part in {'', subset}
            if part in self.blocks and array is not None
        }
        self.results.append(_PartialResult({subset: counts}, worst, arrays))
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
        # This comes first, so that the last call of `compute` is the one on the real images.
        self.bootstraps = self._resample(rank_result.arrays) if self.blocks else {}
        without_arrays = _PartialResult(rank_result.sums, rank_result.worst)
        scores = self.compute_metrics(dist.all_gather_object(without_arrays))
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

    def score_array(self, array: np.ndarray) -> dict[str, float]:
        """Turn a resample's float64 sum of arrays into scores, under the keys of ``compute``.

        Override this if the counts are not that array, or if ``compute`` logs or writes anything.
        """
        return self.compute(array)

    def _resample(self, arrays: dict[tuple[str, int | None], np.ndarray]) -> dict[str, Bootstrap]:
        """Sum each block's arrays over the ranks, and resample the blocks on rank 0."""
        local_shapes = {key: array.shape for key, array in arrays.items()}
        shapes = functools.reduce(operator.or_, dist.all_gather_object(local_shapes))
        bootstraps = {}
        for part, blocks in sorted(self.blocks.items()):
            sizes = blocks.sizes
            # A metric may skip images, or name them otherwise than the dataset does.
            if (part, None) in shapes or any(
                (part, row) not in shapes for row in range(len(sizes))
            ):
                continue
            table = np.zeros((len(sizes), *shapes[part, 0]))
            for row in range(len(sizes)):
                table[row] = arrays.pop((part, row), 0)
            dist.all_reduce(torch.from_numpy(table))
            if dist.is_main_process():
                bootstraps[part] = Bootstrap.of(table, sizes, self.score_array)
        return bootstraps

    def _merge(self, parts: Iterable[_PartialResult]) -> _PartialResult:
        parts = list(parts)
        worst = sorted(image for part in parts for image in part.worst)
        return _PartialResult(
            _sum_by_key(part.sums for part in parts),
            worst[: self.keep_worst],
            _sum_by_key(part.arrays for part in parts),
        )


def _sum_by_key[Key](mappings: Iterable[Mapping[Key, Any]]) -> dict[Key, Any]:
    sums: dict[Key, Any] = {}
    for mapping in mappings:
        for key, value in mapping.items():
            sums[key] = sums[key] + value if key in sums else value
    return sums
