"""Pipeline steps that read images and labels.

A config says ``LoadImageFromFile`` and ``LoadAnnotations``, and the dataset puts its own steps in
their places. So a stock pipeline serves every dataset here, and ``inference_model`` still knows
which step to drop.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmseg.registry import TRANSFORMS

from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.data.images import read_image
from mmseg_hyp.data.samples import half
from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.settings import type_name


@TRANSFORMS.register_module()
class LoadImage:
    """``LoadImageFromFile`` for any depth and number of bands, by the decoder that predicts too.

    Three bands are in BGR order, as everywhere in MMSegmentation. Others keep the file's order.

    Args:
        image_format: The settings of an ``ImageFormat``, which ``train`` finds from the data.
        to_float32: Return float32 values also for an 8-bit image.
    """

    def __init__(
        self, image_format: Mapping[str, Any] | None = None, to_float32: bool = False
    ) -> None:
        self.image_format, self.to_float32 = ImageFormat.from_settings(image_format), to_float32

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        path = Path(results['img_path'])
        image = read_image(path)
        try:
            pixels = pipeline_order(self.image_format.convert(image))
        except InputError as error:
            raise InputError(f'{path} {error}') from None
        results['img'] = pixels.astype(np.float32) if self.to_float32 else pixels
        results['img_shape'] = results['ori_shape'] = pixels.shape[:2]
        return results


def pipeline_order(pixels: np.ndarray) -> np.ndarray:
    """A copy of pixels (H, W, C) in which three bands are reversed, from RGB to BGR."""
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixels.shape[2] == 3 else pixels.copy()


def step_name(step: Any) -> str:
    """The type of a pipeline step, without its scope."""
    return type_name(step.get('type') if isinstance(step, Mapping) else None).rpartition('.')[2]


def loads_plain_image(step: Any) -> bool:
    """Whether ``LoadImage`` can stand in for a step. A user may have asked for other pixels."""
    if step_name(step) == 'LoadImageFromFile':
        return step.get('color_type', 'color') == 'color' and not step.get('backend_args')
    return step_name(step) == 'LoadImage'


def with_sample_steps(pipeline: Sequence[Any]) -> list[Any]:
    """Return a pipeline's settings with the steps of this module in them, at any depth."""
    steps: list[Any] = []
    for step in pipeline:
        if isinstance(step, list | tuple):  # TestTimeAug's alternatives
            step = with_sample_steps(step)
        elif isinstance(step, Mapping) and isinstance(step.get('transforms'), list | tuple):
            step = {**step, 'transforms': with_sample_steps(step['transforms'])}
        name = step_name(step)
        if name == 'LoadAnnotations':
            steps.append(load_label)
        elif loads_plain_image(step):
            steps.append(LoadImage(step.get('image_format'), step.get('to_float32', False)))
        else:
            steps.append(step)
        if name in ('LoadImageFromFile', 'LoadImage'):
            steps.append(size_image)
    return steps


def load_label(results: dict[str, Any]) -> dict[str, Any]:
    results['gt_seg_map'] = results['sample'].read_label()
    results['seg_fields'].append('gt_seg_map')
    return results


def size_image(results: dict[str, Any]) -> dict[str, Any]:
    if results['sample'].halved:
        height, width = results['img'].shape[:2]
        results['img'] = cv2.resize(results['img'], (half(width), half(height)))
        results['img_shape'] = results['ori_shape'] = results['img'].shape[:2]
    return results
