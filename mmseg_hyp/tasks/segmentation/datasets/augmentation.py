"""Faster versions of MMSegmentation's usual augmentations, with the same random draws."""

from collections.abc import Sequence
from typing import Any

import cv2
import mmcv
import numpy as np
from mmseg.datasets.transforms import PhotoMetricDistortion
from mmseg.registry import TRANSFORMS

from mmseg_hyp.data.label_tables import IGNORED, run_length_encode

#: At most this many crops are rejected for showing mostly one class.
_MAX_RETRIES = 10
_IDENTITY_TABLE = np.arange(256, dtype=np.uint8)


@TRANSFORMS.register_module()
class ScaledCrop:
    """Apply ``RandomResize`` with ``keep_ratio`` and then ``RandomCrop``, resizing only the crop.

    Args:
        crop_size: The height and width of the crop, in pixels. A smaller image stays smaller, and
            the model pads it.
        ratio_range: The range of the random factor that multiplies ``scale``.
        scale: The width and height that the image is resized to fit at a factor of 1. The default
            is the size of the image.
        cat_max_ratio: A crop is sampled again if one class has at least this fraction of its
            labelled pixels.
    """

    def __init__(
        self,
        crop_size: Sequence[int],
        ratio_range: Sequence[float],
        scale: Sequence[int] | None = None,
        cat_max_ratio: float = 0.75,
    ) -> None:
        self.crop_size, self.ratio_range = crop_size, ratio_range
        self.scale, self.cat_max_ratio = scale, cat_max_ratio

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        image = results['img']
        height, width = image.shape[:2]
        ratio = np.random.uniform(self.ratio_range[0], self.ratio_range[1])
        bounds = tuple(max(int(side * ratio), 1) for side in self.scale or (height, width))
        new_width, new_height = mmcv.rescale_size((width, height), bounds)
        new_width, new_height = max(new_width, 1), max(new_height, 1)
        # These are the source pixels per resized pixel, rounded as in OpenCV's resize.
        step_y, step_x = 1 / (new_height / height), 1 / (new_width / width)

        crop_height, crop_width = self.crop_size
        for attempt in range(_MAX_RETRIES + 1):
            rows = self._sample_window(new_height, crop_height)
            columns = self._sample_window(new_width, crop_width)
            source_rows = (rows * step_y).astype(int)
            source_columns = (columns * step_x).astype(int)
            labels = results['gt_seg_map'][source_rows].take(source_columns, axis=1)
            if attempt == _MAX_RETRIES or self._is_balanced(labels):
                break

        top = (rows[0] + 0.5) * step_y - 0.5
        left = (columns[0] + 0.5) * step_x - 0.5
        results['img'] = cv2.warpAffine(
            image,
            np.array([[step_x, 0, left], [0, step_y, top]]),
            labels.shape[::-1],
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        results.update(gt_seg_map=labels, img_shape=labels.shape)
        return results

    @staticmethod
    def _sample_window(length: int, crop: int) -> np.ndarray:
        """Return the indices of a random window of ``crop`` pixels on an axis of ``length``."""
        return np.random.randint(max(length - crop, 0) + 1) + np.arange(min(crop, length))

    def _is_balanced(self, labels: np.ndarray) -> bool:
        """Return whether every class has less than ``cat_max_ratio`` of the labelled pixels."""
        if self.cat_max_ratio >= 1:
            return True
        values, lengths = run_length_encode(labels)
        counts = np.bincount(values, weights=lengths, minlength=IGNORED + 1)
        counts[IGNORED] = 0
        return bool(counts.max() < self.cat_max_ratio * counts.sum())


@TRANSFORMS.register_module()
class ColourDistortion(PhotoMetricDistortion):
    """Apply ``PhotoMetricDistortion`` with look-up tables, which gives the same pixels faster.

    Any image that is not 8-bit RGB is left unchanged. Its values are measurements, such as
    densities or reflectances, which often identify the class.
    """

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image = results['img']
        if image.dtype != np.uint8 or image.shape[2:] != (3,):
            return results
        return super().transform(results)

    def convert(self, img: np.ndarray, alpha: float = 1, beta: float = 0) -> np.ndarray:
        return cv2.LUT(img, super().convert(_IDENTITY_TABLE, alpha, beta))

    def saturation(self, img: np.ndarray) -> np.ndarray:
        if not np.random.randint(2):
            return img
        factor = np.random.uniform(self.saturation_lower, self.saturation_upper)
        return _apply_hsv_tables(img, _IDENTITY_TABLE, super().convert(_IDENTITY_TABLE, factor))

    def hue(self, img: np.ndarray) -> np.ndarray:
        if not np.random.randint(2):
            return img
        shift = np.random.randint(-self.hue_delta, self.hue_delta)
        return _apply_hsv_tables(img, (np.arange(256) + shift) % 180, _IDENTITY_TABLE)


def _apply_hsv_tables(image: np.ndarray, hues: np.ndarray, saturations: np.ndarray) -> np.ndarray:
    """Map the hue and the saturation of a BGR image through look-up tables of 256 entries."""
    table = np.dstack([hues, saturations, _IDENTITY_TABLE]).astype(np.uint8)
    return mmcv.hsv2bgr(cv2.LUT(mmcv.bgr2hsv(image), table))
