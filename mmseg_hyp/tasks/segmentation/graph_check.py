"""How ``export`` compares a segmentation graph with ``infer``."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mmseg_hyp.engine.inference import TrainedModel
from mmseg_hyp.ops.tiling import longest_unsplit
from mmseg_hyp.tasks.segmentation.prediction import Segmentation
from mmseg_hyp.tasks.segmentation.resolution import resolution_of

#: The heights and widths from which the large image of an export's check is chosen.
_LARGE_SIZES = ((701, 1103), (1401, 2203), (2101, 3303))
#: A larger image is only used if its class scores are at most this many values (600 MB).
_MAX_SCORES = 150_000_000


def onnx_error(outputs: Mapping[str, np.ndarray], expected: Segmentation) -> float:
    """Return the largest change of a probability that it takes to explain the outputs.

    A label is compared by its score, which allows either label where two scores are tied.
    """
    errors = [np.abs(outputs['confidence'] - expected.confidence).max()]
    for level, confidence in enumerate(expected.confidence):
        scores = outputs[f'L{level}']
        errors.append(np.abs(scores.max(0) - confidence).max())
        for labels in (expected.labels[level], outputs['labels'][level]):
            label_scores = np.take_along_axis(scores, labels[None], 0)[0]
            errors.append(np.abs(label_scores - confidence).max())
    if expected.threshold is not None:
        errors.append(_backoff_error(outputs, expected, expected.threshold))
    return float(np.max(errors))


def _backoff_error(
    outputs: Mapping[str, np.ndarray], expected: Segmentation, threshold: float
) -> float:
    """Two answers may differ only where a probability is at the threshold, or the two are tied."""
    differs = outputs['backoff'] != expected.backoff
    names = [f'L{level}' for level in range(len(expected.hierarchy.levels))]
    levels = [outputs.get(f'{name}_probabilities', outputs[name])[:, differs] for name in names]
    margins = np.abs([level.max(0) - threshold for level in levels]).min(0)

    nodes = np.concatenate([*levels, np.ones_like(levels[0][:1])])
    depths = np.repeat(np.arange(len(levels) + 1), [*expected.hierarchy.sizes, 1])
    answers = np.stack([outputs['backoff'], np.asarray(expected.backoff)])[:, differs]
    first, second = np.take_along_axis(nodes, answers, 0)
    gaps = np.where(depths[answers[0]] == depths[answers[1]], np.abs(first - second), 1)
    return float(np.minimum(margins, gaps).max(initial=0))


def large_image_size(model: TrainedModel) -> tuple[int, int]:
    """Choose a size that the test pipeline reduces to half or less, if memory allows one.

    With a working resolution, the image is instead just large enough to be resized and tiled.
    """
    if resolution := resolution_of(model.model):
        split = longest_unsplit(resolution.tile) + 13
        if resolution.mode == 'tile':
            size = (split, 2 * resolution.tile + 1)
        else:
            size = (resolution.size * 8 // 5 + 1, split * 8 // 5)
        if size[0] * size[1] * model.hierarchy.sizes[0] <= _MAX_SCORES:
            return size
    for height, width in _LARGE_SIZES:
        if height * width * model.hierarchy.sizes[0] > _MAX_SCORES:
            break
        blank = np.zeros((height, width), np.uint8)
        results: dict[str, Any] = {'img': blank, 'img_shape': (height, width)}
        for step in model.steps:
            results = step(results)
        if 4 * results['img'].size <= height * width:
            return height, width
    return _LARGE_SIZES[0]
