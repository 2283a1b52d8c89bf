"""Scoring one trained run, before and after temperature scaling, in one pass over each domain.

Shapes: C channels, K logits, h x w pixels at the classifier's resolution.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader

from mmseg_hyp.data.label_tables import IGNORED
from mmseg_hyp.engine.feature_cache import FeatureCache
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.calibrator import Calibrator
from mmseg_hyp.evaluation.chunks import Logits
from mmseg_hyp.evaluation.counts import count_image
from mmseg_hyp.evaluation.intervals import FEWEST_IMAGES, Bootstrap, effective_blocks
from mmseg_hyp.ops.antialiasing import resize_in_chunks
from mmseg_hyp.ops.precision import without_tf32
from mmseg_hyp.ops.resizing import Resize, Resized
from mmseg_hyp.reporting.stored_bootstrap import encode
from mmseg_hyp.studies.heads.embeddings import EmbeddingMeasures
from mmseg_hyp.studies.heads.frames import Frames
from mmseg_hyp.tasks.segmentation.feature_hook import FeatureCacheHook
from mmseg_hyp.tasks.segmentation.metric import HierarchyMetric
from mmseg_hyp.tasks.segmentation.resolution import resolution_of
from mmseg_hyp.workflows.predictor import Predictor

#: This follows the key of a score after temperature scaling.
SCALED = ' scaled'
#: `test` asks for 8 blocks. With 5, its intervals held in 91% of the simulated trials or more.
_FEWEST_BLOCKS = 5
_GPU_WORKERS = 4


class _Output(NamedTuple):
    features: Tensor  # (1, C, h, w)
    logits: Tensor  # (1, K, h, w)
    coarse_labels: Tensor  # (h, w), at the centre of each embedding
    labels: Tensor  # at the size that is scored
    block: int


class Scorer:
    """Scores the model in a run's folder.

    Args:
        folder: The run's work directory.
        features: Where the features of a frozen backbone are kept.
    """

    def __init__(self, folder: Path, features: Path) -> None:
        predictor = Predictor(folder)
        self.model, self.tree = predictor.model, predictor.hierarchy
        self.is_hssn = hasattr(self.model.decode_head, 'hierarchy')
        if hasattr(backbone := self.model.backbone, 'cache'):
            backbone.cache = FeatureCache(backbone, features, FeatureCacheHook().max_bytes)

    def tuning_score(self, frames: Frames) -> float:
        """Return the mean of the mIoU of both levels."""
        metric = self._metric(frames)
        total: Any = sum(self._count(metric, each, 1) for each in self._outputs(frames))
        scores = metric.score_array(total)
        return (scores['L0/mIoU'] + scores['L1/mIoU']) / 2

    def fit_temperature(self, frames: Frames) -> float | None:
        """Fit one temperature. A model that is no better than chance has none."""
        calibrator = Calibrator(self.tree, hssn=self.is_hssn)
        for output in self._outputs(frames):
            calibrator.update(output.logits, output.coarse_labels[None])
        try:
            return calibrator.fit().temperature
        except InputError:
            return None

    def score(self, frames: Frames, temperature: float | None) -> dict[str, Any]:
        """Return a domain's ``metrics``, and its ``bootstrap`` if it has enough frames for one."""
        metric, sizes = self._metric(frames), np.bincount(frames.blocks)
        temperatures = {'': 1.0, SCALED: temperature} if temperature else {'': 1.0}
        embeddings = None
        if not self.is_hssn and frames.domain.role != 'extra':
            classifier = self.model.decode_head.conv_seg
            embeddings = EmbeddingMeasures(classifier, self.tree, frames.unlabelled)
        blocks: list[Any] = [0] * len(sizes)
        for output in self._outputs(frames):
            counts = [self._count(metric, output, each) for each in temperatures.values()]
            blocks[output.block] += np.stack(counts)
            if embeddings:
                pixels = (each[0].flatten(1).T for each in (output.features, output.logits))
                embeddings.add(next(pixels), next(pixels), output.coarse_labels.flatten())

        def scores(total: np.ndarray) -> dict[str, float]:
            return {
                key + ending: value
                for ending, counts in zip(temperatures, total, strict=True)
                for key, value in metric.score_array(counts).items()
            }

        metrics = scores(np.sum(blocks, 0)) | (embeddings.compute() if embeddings else {})
        entry: dict[str, Any] = {'images': len(frames), 'blocks': len(sizes), 'metrics': metrics}
        if len(frames) >= FEWEST_IMAGES and round(effective_blocks(sizes)) >= _FEWEST_BLOCKS:
            bootstrap = Bootstrap.of(np.stack(blocks), sizes, scores)
            deviations = {key: encode(values) for key, values in bootstrap.deviations.items()}
            entry['bootstrap'] = {'effective_blocks': bootstrap.blocks, 'deviations': deviations}
        return entry

    def _metric(self, frames: Frames) -> HierarchyMetric:
        metric = HierarchyMetric(self.tree)
        metric.dataset_meta = {'unlabelled_classes': frames.unlabelled}
        return metric

    def _count(self, metric: HierarchyMetric, output: _Output, temperature: float) -> Any:
        labels = output.labels
        values = Resized(output.logits[0].contiguous() / temperature, (Resize(labels.shape),))
        logits = Logits(values, self.tree, self.is_hssn)
        return count_image(logits, labels, metric.bins, IGNORED, ()).cpu().numpy()

    def _outputs(self, frames: Frames) -> Iterator[_Output]:
        """Predict each frame whole, at the model's working resolution."""
        model, captured = self.model, list[Tensor]()
        resolution = resolution_of(model)
        workers = _GPU_WORKERS if torch.cuda.is_available() else 0
        classifier = model.decode_head.conv_seg
        with classifier.register_forward_pre_hook(lambda _, inputs: captured.append(inputs[0])):
            for frame in DataLoader(frames, batch_size=None, num_workers=workers):
                image, shape = frame.image, tuple(frame.image.shape[1:])
                if resolution and (size := resolution.size_of(shape)) != shape:
                    image = resize_in_chunks(image, size)
                labels, side = frame.labels, frames.domain.label_side
                if side and min(shape) > side:
                    reduced = [round(each * side / min(shape)) for each in shape]
                    labels = _resized_labels(labels, reduced)
                with torch.no_grad(), without_tf32():
                    inputs = model.data_preprocessor({'inputs': [image]})['inputs']
                    logits = model.decode_head(model.extract_feat(inputs))
                coarse = _resized_labels(frame.labels, logits.shape[2:]).to(logits.device)
                yield _Output(captured.pop(), logits, coarse, labels, frame.block)


def _resized_labels(labels: Tensor, size: Sequence[int]) -> Tensor:
    resized = functional.interpolate(labels[None, None].byte(), tuple(size), mode='nearest-exact')
    return resized[0, 0].long()
