"""Comparing an exported model in ONNX Runtime with ``Predictor``, on the same images."""

import cv2
import numpy as np

from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.errors import InputError
from mmseg_hyp.workflows.predictor import Predictor

#: The heights and widths of the small test images. The task adds a large one.
_SMALL_SIZES = ((128, 192), (251, 173))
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
    errors, image_format = {}, predictor.image_format
    for height, width in (*_SMALL_SIZES, predictor.task.large_image_size(predictor)):
        image = _in_range(synthetic_photo(height, width, image_format.bands), image_format)
        images = predictor.task.onnx_test_images(image)
        expected = predictor(*images)
        feed = {
            node.name: pixels.transpose(2, 0, 1)[None].astype(np.float32)
            for node, pixels in zip(session.get_inputs(), images, strict=True)
        }
        batch = session.run(names, feed)
        outputs = {name: output[0] for name, output in zip(names, batch, strict=True)}
        error = predictor.task.onnx_error(outputs, expected)
        if not error <= _TOLERANCE:
            raise InputError(
                f'on a {width}x{height} image, the ONNX model differs from `infer` by {error:.2g}, '
                'so no file was written. Use `infer` or Predictor for this model. If its task is '
                'your own, check that the graph of onnx_model includes all preprocessing'
            )
        errors[height, width] = error
    return errors


def _in_range(image: np.ndarray, image_format: ImageFormat) -> np.ndarray:
    """Spread an 8-bit image over the values that a model was trained on."""
    if not image_format.low:
        return image
    low, high = np.array(image_format.low), np.array(image_format.high)
    return (low + image / 255 * (high - low)).astype(np.float32)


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
