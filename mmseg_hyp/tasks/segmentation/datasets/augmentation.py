"""MMSegmentation's usual augmentations, with the same random draws and less work."""

from collections.abc import Sequence
from typing import Any

import cv2
import mmcv
import numpy as np
from mmseg.datasets.transforms import PhotoMetricDistortion
from mmseg.registry import TRANSFORMS

from mmseg_hyp.data.label_tables import IGNORED, runs

#: Crops that are turned down for showing mostly one class, at most.
_ATTEMPTS = 10
_BYTES = np.arange(256, dtype=np.uint8)


@TRANSFORMS.register_module()
class ScaledCrop:
    """``RandomResize`` with ``keep_ratio`` and then ``RandomCrop``, resizing only the crop.

    Args:
        crop_size: Height and width. A smaller image stays smaller, for the model to pad.
        ratio_range: The range of the random factor on ``scale``.
        scale: Width and height that the image fits at a factor of 1; by default its own.
        cat_max_ratio: A crop in which one class has this share of the labels is drawn again.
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
        shape = image.shape[:2]
        ratio = np.random.uniform(self.ratio_range[0], self.ratio_range[1])
        bounds = tuple(max(int(side * ratio), 1) for side in self.scale or shape)
        scaled = [max(side, 1) for side in mmcv.rescale_size(shape[::-1], bounds)[::-1]]
        steps = [1 / (new / old) for new, old in zip(scaled, shape, strict=True)]

        for attempt in range(_ATTEMPTS + 1):
            window = [self._draw(*sides) for sides in zip(scaled, self.crop_size, strict=True)]
            rows, columns = (
                (at * step).astype(int) for at, step in zip(window, steps, strict=True)
            )
            labels = results['gt_seg_map'][rows].take(columns, axis=1)
            if attempt == _ATTEMPTS or self._is_mixed(labels):
                break

        top, left = ((at[0] + 0.5) * step - 0.5 for at, step in zip(window, steps, strict=True))
        results['img'] = cv2.warpAffine(
            image,
            np.array([[steps[1], 0, left], [0, steps[0], top]]),
            labels.shape[::-1],
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        results.update(gt_seg_map=labels, img_shape=labels.shape)
        return results

    @staticmethod
    def _draw(length: int, crop: int) -> np.ndarray:
        return np.random.randint(max(length - crop, 0) + 1) + np.arange(min(crop, length))

    def _is_mixed(self, labels: np.ndarray) -> bool:
        if self.cat_max_ratio >= 1:
            return True
        counts = np.bincount(*runs(labels), minlength=IGNORED + 1)
        counts[IGNORED] = 0
        return counts.max() < self.cat_max_ratio * counts.sum()


@TRANSFORMS.register_module()
class ColourDistortion(PhotoMetricDistortion):
    """``PhotoMetricDistortion``, pixel for pixel, by look-up tables on 8-bit images.

    Any image that is not 8-bit RGB is left as it is. Its values are measurements, such as
    densities or reflectances, which often tell the class.
    """

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image = results['img']
        if image.dtype != np.uint8 or image.shape[2:] != (3,):
            return results
        return super().transform(results)

    def convert(self, img: np.ndarray, alpha: float = 1, beta: float = 0) -> np.ndarray:
        return cv2.LUT(img, super().convert(_BYTES, alpha, beta))

    def saturation(self, img: np.ndarray) -> np.ndarray:
        if not np.random.randint(2):
            return img
        factor = np.random.uniform(self.saturation_lower, self.saturation_upper)
        return _in_hsv(img, _BYTES, super().convert(_BYTES, factor))

    def hue(self, img: np.ndarray) -> np.ndarray:
        if not np.random.randint(2):
            return img
        turn = np.random.randint(-self.hue_delta, self.hue_delta)
        return _in_hsv(img, (np.arange(256) + turn) % 180, _BYTES)


def _in_hsv(image: np.ndarray, hues: np.ndarray, saturations: np.ndarray) -> np.ndarray:
    table = np.dstack([hues, saturations, _BYTES]).astype(np.uint8)
    return mmcv.hsv2bgr(cv2.LUT(mmcv.bgr2hsv(image), table))
