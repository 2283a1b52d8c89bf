"""The registered metric."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from mmseg.registry import METRICS
from PIL import Image

from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.glimpses import Glimpse, take_glimpses
from mmseg_hyp.evaluation.scores import flat_metrics, score_levels
from mmseg_hyp.evaluation.statistics import LevelStatistics, image_statistics
from mmseg_hyp.evaluation.tables import class_table
from mmseg_hyp.files import output_name
from mmseg_hyp.hierarchy import Hierarchy, HierarchySource
from mmseg_hyp.protocols import check_protocol


@dataclass(eq=False)
class ImageResult:
    """What is kept of one image. Only the worst images have ``glimpses``."""

    path: str
    statistics: list[LevelStatistics]
    glimpses: list[Glimpse] = field(default_factory=list)

    @property
    def accuracy(self) -> float | None:
        """The percentage of labelled pixels that are right on level 0, if any are labelled."""
        confusion = self.statistics[0].confusion
        return float(100 * confusion.trace() / confusion.sum()) if confusion.any() else None


@METRICS.register_module()
class HierarchyMetric(BaseMetric):
    """mIoU, mAcc, aAcc, ECE, cwECE and cwECE_top1 on every level of a hierarchy, in percent.

    It scores any model whose samples carry ``seg_logits`` and ``gt_sem_seg``. Keys look like
    ``L0/mIoU``.

    Args:
        hierarchy: A preset, a YAML file or a mapping. Its leaves are matched by name with the
            dataset's classes.
        bins: The number of equal calibration bins.
        protocol: ``'standard'``, or ``'paper'`` for the averaging rules of the authors' code.
        ignore_index: The label of void pixels.
        keep_worst: How many of the least accurate images to keep small pictures of.
        output_dir: Where to write each predicted label map as a PNG, if anywhere.
        keep_results: Has no effect; MMSegmentation's own ``test.py --out`` passes it.
        prefix: Put before every key, as in any MMEngine metric.

    Attributes:
        levels: After ``evaluate``, on rank 0: each level's per-class scores, confusion matrix
            and reliability bins (see ``score_levels``).
        images: Likewise: each image's counts, in the dataset's order.
        worst: Likewise: the ``keep_worst`` least accurate images, the worst first.
    """

    default_prefix = ''

    def __init__(
        self,
        hierarchy: HierarchySource = 'cityscapes',
        bins: int = 20,
        protocol: str = 'standard',
        ignore_index: int = 255,
        keep_worst: int = 0,
        output_dir: str | None = None,
        keep_results: bool = False,
        prefix: str | None = None,
    ) -> None:
        # 'gpu' gathers through the process group, gloo included; 'cpu' needs a shared disk.
        super().__init__(collect_device='gpu', prefix=prefix)
        check_protocol(protocol)
        if not isinstance(bins, int) or bins < 1:
            raise InputError(f'bins must be a positive whole number, got {bins!r}')
        self.hierarchy = Hierarchy.load(hierarchy)
        self.bins = bins
        self.protocol = protocol
        self.ignore_index = ignore_index
        self.keep_worst = keep_worst
        self.output_dir = output_dir
        self.levels: dict[str, dict[str, Any]] = {}
        self.images: list[ImageResult] = []
        self.worst: list[ImageResult] = []
        self._pictured: list[ImageResult] = []

    @property
    def dataset_meta(self) -> dict[str, Any] | None:
        """The dataset's description. Setting it matches the hierarchy with its classes."""
        return self._dataset_meta

    @dataset_meta.setter
    def dataset_meta(self, meta: dict[str, Any]) -> None:
        self._dataset_meta = meta
        if meta and meta.get('classes'):
            self.hierarchy = self.hierarchy.for_classes(meta['classes'])

    def process(self, data_batch: Any, data_samples: Sequence[Mapping[str, Any]]) -> None:
        """Keep one small result per image, so that the sampler's padding can be dropped."""
        for sample in data_samples:
            if self.output_dir is not None:
                name = output_name(sample['img_path'], self.dataset_meta)
                _save_prediction(sample, self.output_dir / name)
            try:
                self._add(sample)
            except InputError as error:
                file = sample.get('seg_map_path') or sample.get('img_path', 'unnamed sample')
                raise InputError(f'{file}: {error}') from None

    def _add(self, sample: Mapping[str, Any]) -> None:
        if 'gt_sem_seg' not in sample:
            raise InputError('no label was loaded; add LoadAnnotations to the test pipeline')
        per_node = 'node_logits' in sample
        if per_node and sample['hierarchy'].ancestors != self.hierarchy.ancestors:
            raise InputError(
                'an HSSN model is scored under its own tree: give the head and the evaluator '
                "the same hierarchy, and the head the dataset's classes"
            )
        logits = sample['node_logits' if per_node else 'seg_logits']['data']
        if len(logits) == 1:  # MMSegmentation's binary heads store the probability of class 1
            logits = torch.cat([1 - logits, logits]).log()
        labels = sample['gt_sem_seg']['data']
        arguments = (logits, labels.squeeze(0) if labels.ndim == 3 else labels, self.hierarchy)
        statistics = image_statistics(
            *arguments, bins=self.bins, ignore_index=self.ignore_index, per_node=per_node
        )
        image = ImageResult(str(sample.get('img_path', '')), statistics)
        self.results.append(image)

        rivals = [*self._pictured, image]
        self._pictured = _worst(rivals, self.keep_worst)
        if image in self._pictured:
            image.glimpses = take_glimpses(*arguments, self.ignore_index, per_node)
        for rival in rivals:
            if rival not in self._pictured:
                rival.glimpses = []

    def evaluate(self, size: int) -> dict[str, float]:
        self._pictured = []
        return super().evaluate(size)

    def compute_metrics(self, results: list[ImageResult]) -> dict[str, float]:
        """Add up the images, log the per-class tables, and return the scores."""
        self.images, self.worst = list(results), _worst(results, self.keep_worst)
        self.levels = self.score(results)
        tables = '\n'.join(class_table(name, level) for name, level in self.levels.items())
        print_log(
            f'Per-class scores, {self.protocol} protocol (a dash stays out of the mean):\n{tables}',
            logger='current',
        )
        return flat_metrics(self.levels)

    def score(self, images: Sequence[ImageResult]) -> dict[str, dict[str, Any]]:
        """Score some of :attr:`images`, in the form of :attr:`levels`."""
        if not images:
            raise InputError('there are no images to score')
        levels = zip(*(image.statistics for image in images), strict=True)
        totals = [functools.reduce(operator.add, level) for level in levels]
        unlabelled = (self.dataset_meta or {}).get('unlabelled_classes', ())
        return score_levels(totals, self.hierarchy, unlabelled, self.protocol)


def _worst(images: Sequence[ImageResult], count: int) -> list[ImageResult]:
    labelled = [image for image in images if image.accuracy is not None]
    return sorted(labelled, key=lambda image: (image.accuracy, image.path))[:count]


def _save_prediction(sample: Mapping[str, Any], path: Path) -> None:
    """Write the label map as ``IoUMetric`` does."""
    labels = sample['pred_sem_seg']['data'][0] + bool(sample.get('reduce_zero_label'))
    depth = 'uint8' if labels.max() < 256 else 'uint16'
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(labels.cpu().numpy().astype(depth)).save(path)
