"""From a checkpoint and an image to a prediction, for all three tasks."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmseg.registry import TRANSFORMS
from mmseg.structures import SegDataSample
from torch.utils.data import default_collate

from mmseg_hyp.checkpoints.model_spec import OTHER_TREE, ModelSpec, calibration_under
from mmseg_hyp.checkpoints.reading import metadata_of, read_checkpoint
from mmseg_hyp.data.image_format import ImageFormat, ImageSummary, as_picture
from mmseg_hyp.data.images import Raster
from mmseg_hyp.engine.inference import load_model
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.chunks import Logits
from mmseg_hyp.hierarchy import Hierarchy, HierarchySource
from mmseg_hyp.reporting.prediction import Disparity, Horizon, Prediction
from mmseg_hyp.tasks.horizon.metric import LineResult
from mmseg_hyp.tasks.segmentation.datasets.loading import pipeline_order
from mmseg_hyp.tasks.segmentation.models.coarse import last_head
from mmseg_hyp.tasks.segmentation.models.stock_heads import why_no_probabilities
from mmseg_hyp.tasks.segmentation.prediction import Segmentation
from mmseg_hyp.tasks.segmentation.samples import logits_of

_LOGGER = logging.getLogger(__name__)
#: A file, or its pixels: RGB (H, W, 3) of type uint8, or whatever the model was trained on.
ImageSource = str | os.PathLike[str] | np.ndarray
_STEPS = ('Resize', 'ResizeShortestEdge', 'ResizeToMultiple', 'SquareView')


class Predictor:
    """Call it with an image, or with a stereo model's left and right images.

    Args:
        checkpoint: A file, a URL or a work directory. No code in it is run.
        device: By default a GPU, if there is one.
        hierarchy: Another tree for a flat model's classes.
        threshold: The probability that back-off asks for; by default, the one that was fitted.
        amp: Use mixed precision, in place of float32.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike[str],
        device: str | None = None,
        hierarchy: 'HierarchySource | None' = None,
        threshold: float | None = None,
        amp: bool = False,
    ) -> None:
        stored = read_checkpoint(checkpoint)
        self.spec, self.amp = ModelSpec.read(stored), amp
        self.calibration = metadata_of(stored).get('calibration', {})
        if self.spec.task != 'segmentation' and (hierarchy or threshold is not None):
            raise InputError('a hierarchy and a threshold are for segmentation models')
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError(f'the threshold is a probability from 0 to 1, got {threshold}')
        self.image_format = ImageFormat()
        if self.spec.task == 'segmentation':
            self.image_format = ImageFormat.from_settings(self.spec.image_format)
            own = self.spec.hierarchy
            self.hierarchy = Hierarchy.load(hierarchy or own).for_classes(own.classes)
            had_threshold = 'threshold' in self.calibration
            self.calibration = calibration_under(metadata_of(stored), self.hierarchy) or {}
            self.threshold = self.calibration.get('threshold') if threshold is None else threshold
            if had_threshold and self.threshold is None:
                _LOGGER.warning(f'The predictions have {OTHER_TREE}')
        if others := [step['type'] for step in self.spec.steps if step['type'] not in _STEPS]:
            raise InputError(f'the test pipeline has {others[0]}, which only `test` can run')
        self.steps = [TRANSFORMS.build({**step, '_scope_': 'mmseg'}) for step in self.spec.steps]
        self.model = load_model(self.spec.safe_settings(), stored, device=device)
        self._why_no_confidence = why_no_probabilities(last_head(self.model))
        if self._why_no_confidence and threshold is not None:
            raise InputError(f'there can be no threshold, because {self._why_no_confidence}')

    def __call__(self, image: ImageSource, right: ImageSource | None = None) -> Prediction:
        task = self.spec.task
        if (right is None) == (task == 'stereo'):
            raise InputError(
                f'a {task} model takes {"two images" if right is None else "one image"}'
            )
        pixels = _pixels(image, self.image_format)
        if right is not None:
            return self._disparity(pixels, _pixels(right, self.image_format))
        if task == 'horizon':
            return self._horizon(pixels)
        picture, logits = as_picture(pixels), self.logits(pixels)
        result = Segmentation.of(picture, logits, self.spec.palette, self.threshold)
        return (
            result.without_confidence(self._why_no_confidence)
            if self._why_no_confidence
            else result
        )

    def logits(self, pixels: np.ndarray) -> Logits:
        """A segmentation model's logits for pixels that ``image_format`` gave, at their size."""
        results: dict[str, Any] = {'img': pixels, 'img_shape': pixels.shape[:2]}
        for step in self.steps:
            results = step(results)
        sample = SegDataSample(
            metainfo={'ori_shape': pixels.shape[:2], 'img_shape': results['img'].shape[:2]}
        )
        inputs = torch.from_numpy(pipeline_order(results['img'])).permute(2, 0, 1)
        predicted = self._run({'inputs': [inputs], 'data_samples': [sample]})
        return logits_of(predicted.to_dict(), self.hierarchy)

    def _horizon(self, pixels: np.ndarray) -> Horizon:
        results = {'img': pixels, 'ori_shape': pixels.shape[:2], 'lines': np.empty((0, 3))}
        packed = self.steps[0].for_prediction({**results, 'img_path': '', 'sample_idx': 0})
        sample = self._run(default_collate([packed]))
        return Horizon(pixels, LineResult.of(sample), sample['edges'].numpy())

    def _disparity(self, left: np.ndarray, right: np.ndarray) -> Disparity:
        if left.shape != right.shape:
            sizes = ' and '.join(f'{own.shape[1]}x{own.shape[0]}' for own in (left, right))
            raise InputError(f'the left and right images must have one size, got {sizes}')
        inputs = torch.from_numpy(np.stack([left, right])).permute(0, 3, 1, 2)
        return Disparity(self._run({'inputs': inputs.unsqueeze(0)}))

    @torch.no_grad()
    def _run(self, batch: dict[str, Any]) -> Any:
        with torch.autocast(self.model.data_preprocessor.device.type, enabled=self.amp):
            return self.model.test_step(batch)[0]


def _pixels(image: ImageSource, image_format: ImageFormat) -> np.ndarray:
    if isinstance(image, str | os.PathLike):
        if not (path := Path(image).expanduser()).is_file():
            raise FileNotFoundError(f'there is no image file {path}')
        return np.array(image_format.read(path))
    pixels = np.array(image)
    if image_format.is_8_bit_rgb:
        expected, fits = (
            'RGB pixels (H, W, 3) of uint8',
            pixels.shape[2:] == (3,) and pixels.dtype == np.uint8,
        )
    else:
        expected, fits = (
            'pixels (H, W) or (H, W, bands)',
            pixels.ndim in (2, 3) and pixels.dtype.kind in 'uif',
        )
    if not fits or not pixels.size:
        raise InputError(f'expected {expected}, got {pixels.dtype} {pixels.shape}')
    raster = Raster(np.atleast_3d(pixels))
    if problem := image_format.problem(ImageSummary.of(raster)):
        raise InputError(f'the image {problem}')
    return image_format.convert(raster)
