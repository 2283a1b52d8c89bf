"""Pipeline steps that read a ``Sample``.

A config says ``LoadAnnotations``, and the dataset puts its own step in that place. So a stock
pipeline serves every dataset here, and ``inference_model`` still knows which step to drop.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2

from mmseg_hyp.datasets.samples import half
from mmseg_hyp.settings import type_name


def with_sample_steps(pipeline: Sequence[Any]) -> list[Any]:
    """Return a pipeline's settings with the steps below in them, at any depth."""
    steps: list[Any] = []
    for step in pipeline:
        if isinstance(step, list | tuple):  # TestTimeAug's alternatives
            step = with_sample_steps(step)
        elif isinstance(step, Mapping) and isinstance(step.get('transforms'), list | tuple):
            step = {**step, 'transforms': with_sample_steps(step['transforms'])}
        kind = step.get('type') if isinstance(step, Mapping) else None
        name = type_name(kind).rpartition('.')[2]
        steps.append(load_label if name == 'LoadAnnotations' else step)
        if name == 'LoadImageFromFile':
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
