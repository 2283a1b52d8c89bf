"""The registered metric for the accuracy and calibration of a segmentation model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.logging import print_log
from mmseg.registry import METRICS
from PIL import Image
from torch import Tensor

from mmseg_hyp.engine.streaming_metric import StreamingMetric
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.chunks import Logits
from mmseg_hyp.evaluation.counts import Counts, count_image
from mmseg_hyp.evaluation.protocols import check_protocol
from mmseg_hyp.evaluation.scores import (
    flat_metrics,
    labelled_levels,
    score_levels,
    without_calibration,
)
from mmseg_hyp.evaluation.statistics import check_bins
from mmseg_hyp.evaluation.thumbnails import Thumbnail, make_thumbnails
from mmseg_hyp.evaluation.unknown import unknown_scores
from mmseg_hyp.hierarchy import Hierarchy, HierarchySource
from mmseg_hyp.hierarchy.group_labels import groups_in
from mmseg_hyp.ops.chunks import chunk_length
from mmseg_hyp.tasks.segmentation.samples import get_labels, get_logits, get_prediction, get_unknown
from mmseg_hyp.utils.files import output_name
from mmseg_hyp.utils.tables import class_table


@dataclass
class _PendingImage:
    """An image whose counts are still on the device, with what its thumbnails would need."""

    path: str
    file: str
    vector: Tensor
    prediction: tuple[Logits, Tensor] | None = None


@METRICS.register_module()
class HierarchyMetric(StreamingMetric):
    """Compute the scores of ``HierarchyScores`` on every level of a class hierarchy.

    The metric works with any model whose samples carry ``seg_logits`` and ``gt_sem_seg``. The
    scores' keys look like ``L0/mIoU``. Counts stay on a GPU until the end of the dataset, or until
    the images that wait there fill a chunk.

    Args:
        hierarchy: A preset, a YAML file or a mapping. Its leaves are matched by name with the
            dataset's classes.
        bins: The number of equally wide calibration bins.
        protocol: ``'standard'``, or ``'paper'`` for the averaging rules of the authors' code.
        ignore_index: The label of ignored pixels.
        keep_worst: The number of least accurate images to keep thumbnails of.
        backoff: Whether to also count the results of back-off at every threshold.
        output_dir: The folder to write each predicted label map to, as a PNG. By default nothing is
            written.
        keep_results: Has no effect. It is accepted because MMSegmentation's ``test.py --out``
            passes it.
        prefix: The prefix of every key, as in any MMEngine metric.

    Attributes:
        levels: The per-class scores, confusion matrix and reliability bins of each level (see
            ``score_levels``), set by ``evaluate``.
        worst: The least accurate images, set by ``evaluate``. The score of each is its aAcc on
            the lowest level that it has labels for, and its content is a ``Thumbnail`` for each
            level from there up.
        why_no_calibration: The reason why calibration cannot be measured, if there is one. If it is
            set, only the accuracy is scored.
    """

    def __init__(
        self,
        hierarchy: HierarchySource = 'cityscapes',
        bins: int = 20,
        protocol: str = 'standard',
        ignore_index: int = 255,
        keep_worst: int = 0,
        backoff: bool = False,
        output_dir: str | None = None,
        keep_results: bool = False,
        prefix: str | None = None,
    ) -> None:
        super().__init__(keep_worst, prefix)
        check_protocol(protocol)
        check_bins(bins)
        self.hierarchy = Hierarchy.load(hierarchy)
        self.bins, self.protocol, self.ignore_index = bins, protocol, ignore_index
        self.backoff, self.output_dir = backoff, output_dir
        self.why_no_calibration: str | None = None
        self.levels: dict[str, dict[str, Any]] = {}
        self._pending: list[_PendingImage] = []
        self._pending_values = 0

    @property
    def dataset_meta(self) -> dict[str, Any] | None:
        """The dataset's description. Setting it matches the hierarchy with its classes."""
        return self._dataset_meta

    @dataset_meta.setter
    def dataset_meta(self, meta: dict[str, Any]) -> None:
        self._dataset_meta = meta
        if meta and meta.get('classes'):
            self.hierarchy = self.hierarchy.for_classes(meta['classes'])

    @property
    def unknown_classes(self) -> Sequence[str]:
        """The classes whose pixels the dataset marks as unknown, if finding them is scored."""
        meta = None if self.why_no_calibration else self.dataset_meta
        return (meta or {}).get('marked_classes', ())

    def process(self, data_batch: Any, data_samples: Sequence[Mapping[str, Any]]) -> None:
        """Add the statistics of each image in a batch, and save its prediction if requested."""
        for sample in data_samples:
            if self.output_dir is not None:
                name = output_name(sample['img_path'], self.dataset_meta)
                _save_prediction(sample, self.output_dir / name)
            file = sample.get('seg_map_path') or sample.get('img_path', 'unnamed sample')
            with _naming(file):
                self._count(sample, file)
            vector = self._pending[-1].vector
            if vector.is_cpu or self._pending_values > chunk_length(1, vector.device):
                self._add_pending()

    def _count(self, sample: Mapping[str, Any], file: str) -> None:
        labels, logits = get_labels(sample), get_logits(sample, self.hierarchy)
        groups = groups_in(self.dataset_meta)
        unknown = get_unknown(sample) if self.unknown_classes else None
        vector = count_image(
            logits, labels, self.bins, self.ignore_index, groups, self.backoff, unknown
        )
        image = _PendingImage(str(sample.get('img_path', '')), file, vector)
        self._pending_values += len(vector)
        if self.keep_worst:
            image.prediction = logits, labels
            self._pending_values += logits.values.coarse.numel() + labels.numel()
        self._pending.append(image)

    def _add_pending(self) -> None:
        """Bring the pending images' counts to the host, all at once."""
        images, self._pending, self._pending_values = self._pending, [], 0
        vectors = torch.stack([image.vector for image in images]).cpu().numpy() if images else ()
        for image, vector in zip(images, vectors, strict=True):
            with _naming(image.file):
                self._add(image, vector)

    def _read(self, vector: np.ndarray) -> Counts:
        with_unknown = bool(self.unknown_classes)
        return Counts.read(vector, self.hierarchy, self.bins, self.ignore_index, with_unknown)

    def _add(self, image: _PendingImage, vector: np.ndarray) -> None:
        counts = self._read(vector)
        finest = labelled_levels(counts.statistics, self.hierarchy)[0]
        confusion = counts.statistics[finest].confusion

        def thumbnails() -> dict[int, Thumbnail]:
            assert image.prediction is not None
            groups = groups_in(self.dataset_meta)
            levels = make_thumbnails(*image.prediction, self.ignore_index, groups)
            return dict(enumerate(levels[finest:], finest))

        accuracy = float(100 * confusion.trace() / confusion.sum()) if confusion.any() else None
        self.add_image(image.path, counts, accuracy, thumbnails, vector)

    def evaluate(self, size: int) -> dict[str, float]:
        self._add_pending()
        return super().evaluate(size)

    def compute(self, total: Counts) -> dict[str, float]:
        """Log the per-class tables, and return the scores."""
        self.levels = self.score(total)
        tables = '\n'.join(class_table(name, level) for name, level in self.levels.items())
        print_log(
            f'Per-class scores, {self.protocol} protocol (a dash stays out of the mean):\n{tables}',
            logger='current',
        )
        return flat_metrics(self.levels) | unknown_scores(total.unknown)

    def score_array(self, array: np.ndarray) -> dict[str, float]:
        counts = self._read(array)
        return flat_metrics(self.score(counts)) | unknown_scores(counts.unknown)

    def score(self, counts: Counts) -> dict[str, dict[str, Any]]:
        """Compute the scores of the images in ``counts``, in the form of :attr:`levels`."""
        unlabelled = (self.dataset_meta or {}).get('unlabelled_classes', ())
        groups = groups_in(self.dataset_meta)
        levels = score_levels(counts.statistics, self.hierarchy, unlabelled, self.protocol, groups)
        return without_calibration(levels) if self.why_no_calibration else levels


@contextmanager
def _naming(file: str) -> Iterator[None]:
    """Put a file's name before the message of an ``InputError``."""
    try:
        yield
    except InputError as error:
        raise InputError(f'{file}: {error}') from None


def _save_prediction(sample: Mapping[str, Any], path: Path) -> None:
    """Write the label map as ``IoUMetric`` does."""
    labels = get_prediction(sample, torch.int16)
    if sample.get('reduce_zero_label'):
        labels = labels + 1
    dtype = 'uint8' if labels.max() < 256 else 'uint16'
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(labels.cpu().numpy().astype(dtype)).save(path)
