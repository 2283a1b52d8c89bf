"""OpenCV's semi-global block matching, as a dense baseline with a measure of uncertainty.

Both matchers reject matches by their uniqueness, by a left-right check and as speckles, and fill
each hole from its farther side. SGBM gives nothing in as many columns as its range, so the views
are padded by that many on the left.
"""

import cv2
import numpy as np

_RANGE = 192
_WINDOW = (15, 15)


def usual(views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return disparities and uncertainties (H, W), with the penalties that OpenCV's manual gives.

    The holes are the uncertain pixels.
    """
    matcher = cv2.StereoSGBM_create(0, _RANGE, 5, 600, 2400, 1, 0, 10, 100, 2)
    disparities, holes = _filled(matcher, views, 'constant')
    return disparities, holes.astype(np.float32)


def tuned(views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same with the best of 15 settings on Middlebury's ``val``, and a median filter.

    Most of the gain comes from padding with the first column. The uncertainty adds the local share
    of unmatched pixels to the local standard deviation of the disparities.
    """
    three_way = cv2.STEREO_SGBM_MODE_SGBM_3WAY
    matcher = cv2.StereoSGBM_create(0, _RANGE, 3, 108, 432, 1, 63, 10, 100, 2, three_way)
    disparities, holes = _filled(matcher, views, 'edge')
    disparities = cv2.medianBlur(disparities, 5)
    unmatched = holes | (disparities > np.arange(holes.shape[1]))
    variance = cv2.blur(disparities**2, _WINDOW) - cv2.blur(disparities, _WINDOW) ** 2
    return disparities, 10 * cv2.blur(unmatched.astype('f'), _WINDOW) + np.sqrt(abs(variance))


def _filled(matcher: cv2.StereoSGBM, views: np.ndarray, pad: str) -> tuple[np.ndarray, np.ndarray]:
    padded = np.pad(views, [(0, 0), (0, 0), (_RANGE, 0), (0, 0)], pad)
    found = matcher.compute(*padded)[:, _RANGE:] / np.float32(16)
    filled = np.fmin(_carried(found), _carried(found[:, ::-1])[:, ::-1])
    return np.nan_to_num(filled), found < 0


def _carried(found: np.ndarray) -> np.ndarray:
    """Each hole takes the value to its left, or NaN."""
    sources = np.maximum.accumulate(np.where(found < 0, 0, np.arange(found.shape[1])), 1)
    return np.take_along_axis(np.where(found < 0, np.nan, found), sources, 1)
