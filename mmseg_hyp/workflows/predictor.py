"""From a checkpoint and an image to a prediction, for any task."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.checkpoints.reading import metadata_of, read_checkpoint
from mmseg_hyp.data.converted import ConvertedImage
from mmseg_hyp.data.image_format import ImageSummary
from mmseg_hyp.data.images import Raster, read_image
from mmseg_hyp.engine.inference import TrainedModel, load_module
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy, HierarchySource
from mmseg_hyp.reporting.prediction import Prediction
from mmseg_hyp.task import get_task

_LOGGER = logging.getLogger(__name__)
#: A file, or its pixels: RGB (H, W, 3) of type uint8, or whatever the model was trained on.
ImageSource = str | os.PathLike[str] | np.ndarray | Image.Image


class Predictor(TrainedModel):
    """Predicts for single images with a trained model, which needs only its checkpoint.

    Args:
        checkpoint: A file, a URL or a work directory. No code in it is run.
        device: The device to run on. By default it is a GPU, if there is one.
        hierarchy: Another tree for a flat segmentation model's classes.
        threshold: The probability that back-off asks for. By default it is the fitted one.
        amp: Whether to use mixed precision in place of float32.
        resolution: Another working resolution for a segmentation model, such as ``'resize:360'``,
            ``'tile'`` or ``'full'``.
        uncertainty: For a segmentation model, the measure whose map finds unknown objects:
            ``'max_prob'``, ``'entropy'``, ``'max_logit'`` or ``'norm'``.
        focal_length: For a stereo model, in pixels of the given images. With ``baseline``, the
            predictions have depths.
        baseline: The distance between the cameras, in the unit that the depths are to have.
        doffs: Middlebury's offset between the principal points, in pixels. It is added to the
            disparities for the depths.
        check_views: Whether a stereo model refuses views that are clearly swapped or unrectified.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike[str],
        device: str | None = None,
        hierarchy: HierarchySource | None = None,
        threshold: float | None = None,
        amp: bool = False,
        resolution: str | None = None,
        uncertainty: str | None = None,
        *,
        focal_length: float | None = None,
        baseline: float | None = None,
        doffs: float | None = None,
        check_views: bool = True,
    ) -> None:
        stored = read_checkpoint(checkpoint)
        spec = ModelSpec.from_checkpoint(stored)
        task = get_task(spec.task)
        task.require('infer')
        if resolution is not None:
            task.require('--resolution')
            recorded, spec = spec, task.with_resolution(spec, resolution)
            if spec != recorded and 'calibration' in metadata_of(stored):
                _LOGGER.warning(
                    'The calibration was fitted at another working resolution, and may not hold '
                    f'at this one: calibrate with --resolution {resolution}'
                )
        settings = spec.safe_settings()
        if hierarchy:
            task.require('--hierarchy')
            spec = spec.with_hierarchy(
                Hierarchy.load(hierarchy).for_classes(spec.hierarchy.classes)
            )
        if threshold is not None:
            task.require('--threshold')
            if not 0 <= threshold <= 1:
                raise InputError(f'the threshold is a probability from 0 to 1, got {threshold}')

        super().__init__(load_module(settings, stored, device=device), stored, spec, amp)
        task.prepare_model(self.model, (), has_other_readers=False)
        if uncertainty is not None:
            task.require('--uncertainty')
            task.use_uncertainty(self, uncertainty)
        if (focal_length, baseline, doffs) != (None, None, None):
            task.require('--focal-length')
            if focal_length is None or baseline is None:
                raise InputError('depth needs both the focal length and the baseline')
            task.use_camera(self, focal_length, baseline, doffs or 0)
            if not self.sets:
                _LOGGER.warning('The depths have no intervals: fit them with `calibrate`')
        if not check_views:
            task.require('--no-view-check')
            self.check_views = False
        self.steps = self.steps  # A pipeline that cannot run is refused now.
        if threshold is not None:
            self.threshold = threshold
        elif self.why_no_threshold:
            _LOGGER.warning(f'The predictions have {self.why_no_threshold}')

    def __call__(self, image: ImageSource, right: ImageSource | None = None) -> Prediction:
        """Predict for one image, or for a stereo model's left and right images.

        Args:
            image: A file, or its pixels: RGB (H, W, 3) of type uint8, or the raw values of
                whatever the model was trained on.
            right: The right image, for a stereo model.

        Returns:
            The task's prediction, whose method ``save`` writes its maps and pictures.
        """
        sources = [image] if right is None else [image, right]
        takes_two = '--right' in self.task.features
        if takes_two != (len(sources) == 2):
            count = 'two images' if takes_two else 'one image'
            raise InputError(f'a {self.task.name} model takes {count}')
        images: list[Any] = [self._converted(source) for source in sources]
        if '--resolution' not in self.task.features:
            images = [np.array(converted[:, :]) for converted in images]
        prediction = self.task.predict(self, images)
        for warning in prediction.warnings:
            _LOGGER.warning(
                f'{image}: {warning}' if isinstance(image, str | os.PathLike) else warning
            )
        return prediction

    def _converted(self, image: ImageSource) -> ConvertedImage:
        if isinstance(image, str | os.PathLike):
            path = Path(image).expanduser()
            if not path.is_file():
                raise FileNotFoundError(f'there is no image file {path}')
            name, raster = str(path), read_image(path)
        else:
            if isinstance(image, Image.Image):  # It is turned upright, as a file is.
                image = ImageOps.exif_transpose(image)
            name, raster = 'the image', self._raster(np.asarray(image))
        if problem := self.image_format.problem(ImageSummary.of(raster)):
            raise InputError(f'{name} {problem}')
        return ConvertedImage(raster, self.image_format)

    def _raster(self, pixels: np.ndarray) -> Raster:
        if self.image_format.is_8_bit_rgb:
            expected = 'RGB pixels (H, W, 3) of uint8'
            is_usable = pixels.shape[2:] == (3,) and pixels.dtype == np.uint8
        else:
            expected = 'pixels (H, W) or (H, W, bands)'
            is_usable = pixels.ndim in (2, 3) and pixels.dtype.kind in 'uif'
        if not is_usable or not pixels.size:
            raise InputError(f'expected {expected}, got {pixels.dtype} {pixels.shape}')
        return Raster(np.atleast_3d(pixels))
