"""Making many training pairs out of a few, with disparities that stay exact.

Shapes: H x W pixels.
"""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from mmseg.registry import TRANSFORMS

from mmseg_hyp.tasks.stereo.scenes import Plane, polygon_mask

_LINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
_NEAREST = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
#: This share of the pairs shows nothing but planes, which have the real pair's textures.
_GENERATED_SHARE = 0.2


@TRANSFORMS.register_module()
class AugmentPair:
    """Take a random crop of a pair, change its depth, paste objects in front, and relight it.

    The crop is scaled, and sometimes flipped upside down. Shifting and shearing the right view then
    moves and tilts the whole scene, so a model learns the whole range of disparities, and floors,
    from scenes that have neither. The objects are slanted planes with textures from the left view.

    Args:
        crop_size: The height and width of the result, in pixels.
        max_disparity: The range over which the disparities are spread, in pixels. ``train`` sets it
            to the model's. At most 70% of the crop's width is used, so that the views overlap.
    """

    def __init__(self, crop_size: Sequence[int], max_disparity: int = 192) -> None:
        self.shape = crop_size[0], crop_size[1]
        self.max_disparity = min(max_disparity, 0.7 * crop_size[1])

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        random = np.random.default_rng(np.random.randint(2**31))
        views, truth = self.rearrange(random, results['views'], results['truth'])
        return {**results, 'views': _relight(random, views), 'truth': truth}

    def rearrange(
        self, random: np.random.Generator, views: np.ndarray, truth: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return new float32 views (2, H, W, 3) and their disparities, in the original light."""
        photo = views[0]
        if random.random() < _GENERATED_SHARE:
            views, truth = np.zeros((2, *self.shape, 3), 'f'), np.zeros(self.shape, 'f')
            everywhere = np.full(self.shape, 255, np.uint8)
            self._paste(random, views, truth, photo, everywhere, self.max_disparity / 8)
            objects = random.integers(2, 7)
        else:
            views, truth = self._crop(random, views, truth)
            objects = random.integers(4)
        for _ in range(objects):
            mask = _object_mask(random, self.shape)
            self._paste(random, views, truth, photo, mask, self.max_disparity / 16)
        return views, truth

    def _crop(
        self, random: np.random.Generator, views: np.ndarray, truth: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        (height, width), size = truth.shape, self.shape[::-1]
        # These are the source pixels for each pixel of the crop, which has to fit in the source.
        step_x = min(np.exp(random.uniform(-0.5, 0.2)), (width - 1) / size[0])
        step_y = min(step_x * np.exp(random.uniform(-0.2, 0.2)), (height - 1) / size[1])
        left = random.random() * (width - 1 - size[0] * step_x)
        top = random.random() * (height - 1 - size[1] * step_y)
        if random.random() < 0.3:
            top, step_y = top + (size[1] - 1) * step_y, -step_y
        to_left = np.array([[step_x, 0, left], [0, step_y, top]])

        tilt = random.normal(0.04, 0.1) if random.random() < 0.5 else 0
        rows = np.arange(size[1])[:, None]
        truth = cv2.warpAffine(truth, to_left, size, flags=_NEAREST) / step_x + tilt * rows
        known = truth[np.isfinite(truth)][::16]
        farthest, nearest = np.percentile(known, [1, 99]) if len(known) else (0, 0)
        room = max(0.8 * self.max_disparity - (nearest - farthest), 0)
        shift = 2 - farthest + random.random() ** 3 * room
        # Real pairs are never perfectly rectified.
        change = np.array([[0, tilt * step_x, shift * step_x], [0, 0, random.normal(0, 0.15)]])
        crops = [
            cv2.warpAffine(view, matrix, size, flags=_LINEAR, borderMode=cv2.BORDER_REFLECT)
            for view, matrix in zip(views, (to_left, to_left + change), strict=True)
        ]
        return np.stack(crops, dtype='f'), (truth + shift).astype('f')

    def _paste(
        self,
        random: np.random.Generator,
        views: np.ndarray,
        truth: np.ndarray,
        photo: np.ndarray,
        mask: np.ndarray,
        mean_gap: float,
    ) -> None:
        """Paste a plane in front of what ``mask`` covers, unless it would be beyond the range."""
        covered = mask > 0
        slopes = random.normal(0, (0.04, 0.08)).tolist()
        tilted = Plane(0, *slopes).disparities(self.shape)[covered]
        if not len(tilted):
            return
        touching = (np.fmax(truth[covered], 0) - tilted).max()
        base = float(touching) + 1 + random.exponential(mean_gap)
        if base + tilted.max() >= self.max_disparity and not covered.all():
            return
        plane, (height, width) = Plane(base, *slopes), self.shape
        beyond = int(base + tilted.max()) + 2  # the right view sees past the left one's edge
        texture = _texture(random, photo, (height, width + beyond))
        opacity = np.pad(cv2.GaussianBlur(mask, (3, 3), 0.6), [(0, 0), (0, beyond)], 'edge')
        layer = np.dstack([texture, opacity / np.float32(255)])
        for view, seen in zip(
            views, (layer[:, :width], plane.from_right(layer, width)), strict=True
        ):
            view += seen[..., 3:] * (seen[..., :3] - view)
        truth[covered] = base + tilted


def _object_mask(random: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Return a mask that is 255 on a polygon, or on a few thin bars."""
    if random.random() > 0.35:
        return polygon_mask(random, shape)
    mask, centre = np.zeros(shape, np.uint8), random.random(2) * shape[::-1]
    for _ in range(random.integers(1, 5)):
        start, end = (centre + random.normal(0, [[25], [70]], (2, 2))).astype(int).tolist()
        cv2.line(mask, start, end, (255,), int(random.integers(2, 14)))
    return mask


def _texture(random: np.random.Generator, photo: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Cut a texture from a photo, and change its colour. Half of them lose most of the contrast."""
    step = np.exp(random.uniform(-1.5, 0.3))
    angle = random.uniform(0, 2 * np.pi) if random.random() < 0.5 else 0
    cos, sin = step * np.cos(angle), step * np.sin(angle)
    top, left = random.random(2) * photo.shape[:2]
    matrix = np.array([[cos, sin, left], [-sin, cos, top]])
    cut = cv2.warpAffine(photo, matrix, shape[::-1], flags=_LINEAR, borderMode=cv2.BORDER_REFLECT)
    contrast = np.exp(random.uniform(-4, 0)) if random.random() < 0.5 else 1
    mean = cut[::8, ::8].mean((0, 1))
    colour = mean * random.uniform(0.3, 1.4) + random.normal(0, 12, 3)
    return cut * np.float32(contrast) + (colour - contrast * mean).astype('f')


def _relight(random: np.random.Generator, views: np.ndarray) -> np.ndarray:
    """Change the colours of both views, sometimes the light on the right one, and add noise."""
    if random.random() < 0.5:
        views = views[..., random.permutation(3)]
    views = views * (np.exp(random.uniform(-0.7, 0.25)) * random.uniform(0.85, 1.15, 3)).astype('f')
    if random.random() < 0.3:
        light = np.exp(random.normal(random.normal(0, 0.2), 0.15, (3, 5))).astype('f')
        views[1] *= cv2.resize(light, views.shape[2:0:-1])[..., None]
    views += random.uniform(0, 5) * (random.random(views.shape, np.float32) - 0.5)
    return np.ascontiguousarray(views.round().clip(0, 255), np.uint8)
