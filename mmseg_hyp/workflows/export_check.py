"""Comparing an exported model in ONNX Runtime with ``Predictor``, on the same images."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.errors import InputError
from mmseg_hyp.workflows.predictor import Predictor

#: The heights and widths of the test images. All the small ones are used, and one large one.
_SMALL_SIZES = ((128, 192), (251, 173))
_LARGE_SIZES = ((701, 1103), (1401, 2203), (2101, 3303))
#: A larger image is only used if its class scores are at most this many values (600 MB).
_MAX_SCORES = 150_000_000
#: The largest accepted difference in a probability. Rounding in float32 stays well below it.
_TOLERANCE = 1e-3


def verify(content: bytes, predictor: Predictor) -> dict[tuple[int, int], float]:
    """Raise an error unless the ONNX model ``content`` predicts what ``predictor`` does.

    Returns:
        The largest difference on each test image, by the image's height and width.
    """
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=['CPUExecutionProvider'])
    names = [output.name for output in session.get_outputs()]
    compare = _horizon_error if predictor.spec.task == 'horizon' else _segmentation_error
    errors, image_format = {}, predictor.image_format
    for height, width in (*_SMALL_SIZES, _large_size(predictor)):
        image = _in_range(synthetic_photo(height, width, image_format.bands), image_format)
        expected = predictor(image)
        batch = session.run(names, {'image': image.transpose(2, 0, 1)[None].astype(np.float32)})
        error = compare({name: out[0] for name, out in zip(names, batch, strict=True)}, expected)
        if not error <= _TOLERANCE:
            raise InputError(
                f'on a {width}x{height} image, the ONNX model differs from `infer` by {error:.2g}, '
                'so no file was written. Use `infer` or Predictor for this model'
            )
        errors[height, width] = error
    return errors


def _in_range(image: np.ndarray, image_format: ImageFormat) -> np.ndarray:
    """Spread an 8-bit image over the values that a model was trained on."""
    if not image_format.low:
        return image
    low, high = np.array(image_format.low), np.array(image_format.high)
    return (low + image / 255 * (high - low)).astype(np.float32)


def _large_size(predictor: Predictor) -> tuple[int, int]:
    """Choose a size that the test pipeline reduces to half or less, if memory allows one."""
    if predictor.spec.task == 'horizon':
        return _LARGE_SIZES[1]
    for height, width in _LARGE_SIZES:
        if height * width * predictor.hierarchy.sizes[0] > _MAX_SCORES:
            break
        blank = np.zeros((height, width), np.uint8)
        results: dict[str, Any] = {'img': blank, 'img_shape': (height, width)}
        for step in predictor.steps:
            results = step(results)
        if 4 * results['img'].size <= height * width:
            return height, width
    return _LARGE_SIZES[0]


def synthetic_photo(height: int, width: int, bands: int = 3) -> np.ndarray:
    """Draw an 8-bit image (H, W, C) with sharp edges and with detail down to single pixels.

    A smooth image would hide differences in resizing.
    """
    random = np.random.default_rng(0)
    image = random.normal(128, 12, (height, width, bands))
    for cells, contrast in ((3, 45), (11, 30), (47, 20), (191, 15)):
        for channel in range(bands):
            blocks = random.normal(0, contrast, (cells, cells))
            image[..., channel] += cv2.resize(
                blocks, (width, height), interpolation=cv2.INTER_NEAREST
            )
    return image.clip(0, 255).astype(np.uint8)


def _segmentation_error(outputs: Mapping[str, np.ndarray], expected: Any) -> float:
    """Compare the best score, and the score of the expected label, with the expected confidence.

    Together these check the label, and allow either label where two scores are tied.
    """
    errors = []
    for level, confidence in enumerate(expected.confidence):
        scores = outputs[f'L{level}']
        label_scores = np.take_along_axis(scores, expected.labels[level][None], 0)[0]
        errors.append(np.abs(scores.max(0) - confidence).max())
        errors.append(np.abs(label_scores - confidence).max())
    return float(np.max(errors))


def _horizon_error(outputs: Mapping[str, np.ndarray], expected: Any) -> float:
    """Compare the probabilities and the line, with rho as a fraction of the image's short side."""
    error = np.abs(outputs['probabilities'] - expected.probs).max()
    line_errors = np.abs(outputs['line'] - expected.line) / (1, min(expected.image.shape[:2]))
    # Where two bins are tied, either one may be decoded.
    ranked = np.sort(expected.probs, axis=1)
    is_tied = ranked[:, -1] - ranked[:, -2] <= 2 * error
    return float(np.max([error, *line_errors[~is_tied]]))
