"""The pipeline step that brings a training image and its labels to the working resolution."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
import torch
from mmseg.registry import TRANSFORMS

from mmseg_hyp.engine.datasets import members
from mmseg_hyp.ops.antialiasing import resize_smoothly
from mmseg_hyp.tasks.segmentation.datasets.loading import load_label, step_name
from mmseg_hyp.tasks.segmentation.resolution import WorkingResolution
from mmseg_hyp.utils.settings import datasets_of


@TRANSFORMS.register_module()
class ToWorkingResolution:
    """Resize an image and its labels to the size at which the model will predict.

    ``train`` fills in ``resolution``. If a training pipeline needs this step and lacks it, it is
    added after ``LoadAnnotations``.

    Args:
        resolution: The fields of a ``WorkingResolution``. Without them, nothing is changed.
        one_tile: Of an image that prediction would split, keep one of those tiles at random. This
            is for pipelines without a crop. Each image then gives only a few different inputs.
    """

    def __init__(self, resolution: Mapping[str, Any] | None = None, one_tile: bool = False) -> None:
        self.resolution = WorkingResolution(**resolution) if resolution else None
        self.one_tile = one_tile

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        if self.resolution is None:
            return results
        size, labels = self.resolution.size_of(results['img'].shape), results.get('seg_fields', ())
        if size != results['img'].shape[:2]:
            pixels = torch.from_numpy(np.ascontiguousarray(np.atleast_3d(results['img'])))
            resized = resize_smoothly(pixels[None].movedim(3, 1), size)
            results['img'] = resized[0].movedim(0, 2).contiguous().numpy()
            for key in labels:
                results[key] = cv2.resize(
                    results[key], size[::-1], interpolation=cv2.INTER_NEAREST_EXACT
                )
        if self.one_tile:
            sides = [side.windows for side in self.resolution.tilings(size)]
            window = tuple(windows[np.random.randint(len(windows))] for windows in sides)
            for key in ('img', *labels):
                results[key] = np.ascontiguousarray(results[key][window])
        results['img_shape'] = results['img'].shape[:2]
        return results


def use_in_dataset(dataset: Any, resolution: WorkingResolution | None, is_needed: bool) -> None:
    """Give the resolution to that step of a built training set, and add the step if needed."""
    for member in members(dataset):
        steps = getattr(getattr(member, 'pipeline', None), 'transforms', [])
        names = ['LoadAnnotations' if step is load_label else type(step).__name__ for step in steps]
        _add_step(steps, names, ToWorkingResolution() if is_needed else None)
        for step in steps:
            if isinstance(step, ToWorkingResolution):
                step.resolution = resolution


def use_in_config(config: Any, resolution: WorkingResolution | None, is_needed: bool) -> None:
    """Do the same in a config, so that the saved one describes the training."""
    name = ToWorkingResolution.__name__
    for dataset in datasets_of(config, 'train'):
        steps = list(dataset.get('pipeline', ()))
        _add_step(steps, list(map(step_name, steps)), {'type': name} if is_needed else None)
        if name in map(step_name, steps):
            settings = {'resolution': resolution.to_settings() if resolution else None}
            dataset['pipeline'] = [
                {**step, **settings} if step_name(step) == name else step for step in steps
            ]


def _add_step(steps: list[Any], names: list[str], step: Any) -> None:
    if step and 'LoadAnnotations' in names and ToWorkingResolution.__name__ not in names:
        steps.insert(names.index('LoadAnnotations') + 1, step)
