"""A dataset whose images are corrupted as they load."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mmcv.transforms import LoadImageFromFile
from mmengine.dataset import Compose

from mmseg_hyp.data.corruptions import Corruption
from mmseg_hyp.data.image_format import read_picture
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.segmentation.datasets.loading import LoadImage, pipeline_order, size_image


@dataclass(frozen=True)
class _CorruptImage:
    corruption: Corruption

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        image = results['img']
        pixels = pipeline_order(np.atleast_3d(image))
        results['img'] = pipeline_order(self.corruption(pixels)).reshape(image.shape)
        return results


def corrupted(dataset: Any, corruption: Corruption) -> Any:
    """Return a view of a dataset, or of a wrapper of datasets, with an attribute ``corruption``."""
    view = copy.copy(dataset)
    view.corruption = corruption
    if hasattr(dataset, 'datasets'):
        view.datasets = [corrupted(member, corruption) for member in dataset.datasets]
    elif hasattr(dataset, 'dataset'):
        view.dataset = corrupted(dataset.dataset, corruption)
    else:
        steps = list(getattr(getattr(dataset, 'pipeline', None), 'transforms', ()))
        if not steps or not isinstance(steps[0], LoadImage | LoadImageFromFile):
            raise InputError(
                'corruptions need images on the scale from 0 to 255: start the test pipeline with '
                'LoadImageFromFile'
            )
        steps.insert(2 if size_image in steps else 1, _CorruptImage(corruption))
        view.pipeline = Compose(steps)
    return view


def picture_of(dataset: Any, path: Path) -> np.ndarray:
    """Read one of a dataset's images as 8-bit RGB, under the dataset's corruption if it has one."""
    picture, corruption = read_picture(path), getattr(dataset, 'corruption', None)
    return corruption(picture) if corruption else picture
