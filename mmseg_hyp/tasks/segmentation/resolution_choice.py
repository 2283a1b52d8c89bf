"""Deciding a run's working resolution, from its config, its training images or its checkpoint."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np

from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.data.checking import Findings
from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.data.label_tables import IGNORED
from mmseg_hyp.engine.datasets import members
from mmseg_hyp.errors import InputError
from mmseg_hyp.task import DataUse
from mmseg_hyp.tasks.segmentation.datasets.loading import step_name
from mmseg_hyp.tasks.segmentation.datasets.paired import PairedDataset
from mmseg_hyp.tasks.segmentation.resolution import (
    KEY,
    MAX_DEFAULT_SIZE,
    MIN_SIZE,
    WorkingResolution,
    overridden,
    parse_request,
    resolution_of,
)
from mmseg_hyp.utils.reading import open_image
from mmseg_hyp.utils.settings import datasets_of, nested_dicts

_LOGGER = logging.getLogger(__name__)
#: Cameras' frames are 5:4 or longer. Squarer images have usually been cut from something larger.
_SQUARE_RATIO = 1.2
#: An object that is reduced to about four pixels across keeps this IoU with its full-size mask.
_LEAST_IOU = 0.8
_ROW_STEP = 11
#: The number of files that are read, to tell whether a dataset is grey or has small objects.
_SAMPLED_FILES = 15
#: These leave the size to a config that sets its own.
_PLAIN_REQUESTS = (('auto', None), ('full', None))
_ADVICE = {
    'resize': (
        ', because the training images look like photographs. If a pixel has a fixed scale, as in '
        f'aerial or microscopy images, or if small details matter, set {KEY}=tile'
    ),
    'tile': (
        ', because the training images are {}, as aerial and microscopy images tend to be. If '
        f'they are photographs, set {KEY}=resize'
    ),
}


@dataclass(frozen=True)
class ResolutionChoice:
    """A run's working resolution.

    Attributes:
        resolution: ``None`` if images go through the network whole, as the pipeline gives them.
        explanation: What a training logs about it.
        resizes_training_images: Whether any training image has another size than its working size.
    """

    resolution: WorkingResolution | None = None
    explanation: str = ''
    resizes_training_images: bool = False


def choose_resolution(
    config: Mapping[str, Any],
    use: DataUse,
    dataset: Any,
    training: Findings | None,
    image_format: ImageFormat,
) -> ResolutionChoice:
    """Decide a run's working resolution. ``training`` describes its training ``dataset``."""
    if not (use.is_new_model and training):
        resolution, explanation = _of_trained_model(config, use), ''
    elif config.get(KEY) is None:
        return ResolutionChoice()
    else:
        resolution, explanation = _of_new_model(config, dataset, training, image_format)
    if not (resolution and training) or _scales_training_images(config):
        return ResolutionChoice(resolution, explanation)
    changes = any(resolution.size_of(shape) != shape for shape in training.shapes)
    is_unknown = not training.shapes and resolution.mode == 'resize'
    return ResolutionChoice(resolution, explanation, changes or is_unknown)


def own_sizing(model: Mapping[str, Any], steps: Sequence[Any]) -> str | None:
    """Return how a model and its test steps set the size themselves, if they do."""
    if (model.get('module', model).get('test_cfg') or {}).get('mode', 'whole') != 'whole':
        return 'model.test_cfg slides a window'
    if any('Resize' in step_name(step) for step in steps):
        return 'the validation or test pipeline resizes the images'
    return None


def refuse_own_sizing(reason: str | None, request: Any) -> None:
    """Refuse a request for a working resolution that the config's own sizing would undo."""
    if reason and request is not None and parse_request(request) not in _PLAIN_REQUESTS:
        raise InputError(
            f'the working resolution cannot be {request}, because {reason}: keep one of the two'
        )


def _steps_of(config: Mapping[str, Any], phases: Sequence[str]) -> list[Any]:
    datasets = [dataset for phase in phases for dataset in datasets_of(config, phase)]
    return [step for dataset in datasets for step in dataset.get('pipeline', ())]


def _scales_training_images(config: Mapping[str, Any]) -> bool:
    return any(step.get('scale') for step in nested_dicts(_steps_of(config, ['train'])))


def _of_trained_model(config: Mapping[str, Any], use: DataUse) -> WorkingResolution | None:
    """Take the checkpoint's record. Outside a training, the config's key holds the user's flag."""
    spec = ModelSpec.stored_in(use.checkpoint or {})
    recorded = resolution_of(spec.model if spec else config['model'])
    if use.is_training:
        return recorded
    reason = own_sizing(config['model'], _steps_of(config, ['test']))
    refuse_own_sizing(reason, config.get(KEY))
    resolution = overridden(recorded, config.get(KEY))
    if resolution and reason:
        _LOGGER.warning(f"The model's working resolution, {resolution}, is not used: {reason}")
        return None
    return resolution


def _of_new_model(
    config: Mapping[str, Any], dataset: Any, training: Findings, image_format: ImageFormat
) -> tuple[WorkingResolution | None, str]:
    request = config[KEY]
    mode, size = parse_request(request)
    if mode == 'full':
        return None, ''
    reason = own_sizing(config['model'], _steps_of(config, ('val', 'test')))
    if mode == 'auto' or not size:
        if _scales_training_images(config):
            reason = reason or 'the training pipeline has a scale of its own'
        if not training.sizes:
            reason = reason or 'the sizes of the training images are not known'
    refuse_own_sizing(reason, request)
    if reason:
        return None, f'The model gets no working resolution, because {reason}.'

    shapes = list(training.sizes.elements()) or [(1, 1)]
    short = median_low(map(min, shapes))
    ratio = median_low(max(shape) / min(shape) for shape in shapes)
    because = ''
    if mode == 'auto':
        sign = _sign_of_fixed_scale(list(training.images), ratio, image_format)
        if not sign and _loses_objects(dataset, size or min(short, MAX_DEFAULT_SIZE)):
            sign = 'labelled with objects that a reduction would lose'
        mode = 'tile' if sign else 'resize'
        because = _ADVICE[mode].format(sign)
    found = short if mode == 'resize' else round(short * ratio)
    size = size or min(max(found, MIN_SIZE), MAX_DEFAULT_SIZE)
    resolution = WorkingResolution.of(mode, size, round(size * ratio))
    return resolution, f'{resolution.describe()}{because}.'


def _sign_of_fixed_scale(
    paths: Sequence[str], ratio: float, image_format: ImageFormat
) -> str | None:
    """Return what sets the images apart from photographs.

    One sign is enough. A photograph at its own size loses some accuracy, but a reduced map or slide
    loses the objects themselves.
    """
    if not image_format.is_8_bit_rgb:
        return 'not 8-bit colour'
    sample = [Path(path) for path in paths[:: max(len(paths) // _SAMPLED_FILES, 1)]]
    others = [path for path in sample if path.suffix.lower() not in ('.tif', '.tiff')]
    if 2 * len(others) < len(sample):
        return 'TIFF files'
    if ratio < _SQUARE_RATIO:
        return 'square'
    return 'grey' if 2 * sum(map(_is_grey, others)) > len(others) else None


def _loses_objects(dataset: Any, size: int) -> bool:
    """Return whether half of the classes suffer if a few masks are reduced to this short side."""
    shared, before, after = np.zeros((3, IGNORED + 1))
    for member in members(dataset):
        if not isinstance(member, PairedDataset):
            continue
        for index in range(0, len(member), math.ceil(len(member) / _SAMPLED_FILES)):
            labels = member.sample_at(index).read_label()
            factor = min(size / min(labels.shape), 1)
            sources = [
                ((np.arange(side) * factor).astype(int) + 0.5) / factor for side in labels.shape
            ]
            rows, columns = (each.astype(int).clip(max=len(each) - 1) for each in sources)
            # Every n-th row is enough, and a step that is prime meets all rows of a reduced pixel.
            restored, labels = labels[rows[::_ROW_STEP]][:, columns], labels[::_ROW_STEP]
            for total, values in (
                (shared, labels[labels == restored]),
                (before, labels),
                (after, restored),
            ):
                total += np.bincount(values.ravel(), minlength=len(total))
    present = np.flatnonzero(before[:IGNORED])
    overlaps = shared[present] / (before + after - shared)[present]
    return bool(len(present) and median_low(overlaps) < _LEAST_IOU)


def _is_grey(path: Path) -> bool:
    with open_image(path) as image:
        return image.mode in ('1', 'L', 'LA')
