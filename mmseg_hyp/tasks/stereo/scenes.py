"""Synthetic stereo pairs of textured, slanted planes that occlude each other."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

#: The largest change of a plane's disparity from one pixel to the next, in pixels.
_LARGEST_SLANT = 0.08


class Plane(NamedTuple):
    """A plane, whose disparity in the left view is ``base + slope_x * x + slope_y * y`` pixels."""

    base: float
    slope_x: float
    slope_y: float

    def disparities(self, shape: tuple[int, int]) -> np.ndarray:
        """Return the disparities (H, W) of the left view."""
        rows, columns = (np.arange(side, dtype=np.float32) for side in shape)
        return self.base + self.slope_x * columns + self.slope_y * rows[:, None]

    def from_right(self, layer: np.ndarray, width: int) -> np.ndarray:
        """Return what the right view sees of a picture on the plane, which may be wider than it."""
        stretch = 1 - self.slope_x
        to_left = np.array([[1, self.slope_y, self.base], [0, stretch, 0]]) / stretch
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(layer, to_left, (width, len(layer)), flags=flags)


def generate_pair(
    seed: Sequence[int], shape: tuple[int, int], max_disparity: float
) -> tuple[np.ndarray, np.ndarray]:
    """Generate a stereo pair.

    Args:
        seed: The seed, which determines the scene.
        shape: The height H and the width W, in pixels.
        max_disparity: The upper bound of the disparities, in pixels.

    Returns:
        Both RGB views, of shape (2, H, W, 3), and the exact disparities of the left view in pixels,
        of shape (H, W).
    """
    random = np.random.default_rng(seed)
    height, width = shape
    canvas = (height, width + int(max_disparity) + 2)  # the right view sees past the left's edge
    views = np.zeros((2, height, width, 3), np.uint8)
    nearest = np.zeros((2, height, width), np.float32)  # the largest disparity so far in each view
    farthest = random.uniform(0.03, 0.8)
    mean_disparities = np.append(farthest, random.uniform(farthest, 0.97, random.integers(3, 8)))
    for number, mean_disparity in enumerate((mean_disparities * max_disparity).tolist()):
        # The disparity is base + slope_x * x + slope_y * y, and stays between 0 and the maximum.
        max_slopes = (
            0.9 * min(mean_disparity, max_disparity - mean_disparity) / np.array(canvas[::-1])
        )
        slope_x, slope_y = (random.uniform(-1, 1, 2) * max_slopes.clip(max=_LARGEST_SLANT)).tolist()
        base = mean_disparity - (slope_x * canvas[1] + slope_y * height) / 2
        texture = _texture(random, canvas)
        mask = polygon_mask(random, canvas)
        if number == 0:  # the background
            mask[:] = 255
        layer, plane = np.dstack([texture, mask]), Plane(base, slope_x, slope_y)
        disparities, right_layer = plane.disparities(shape), plane.from_right(layer, width)
        _paint_layer(views[0], nearest[0], layer[:, :width], disparities)
        _paint_layer(views[1], nearest[1], right_layer, disparities / (1 - slope_x))
    gains = random.uniform(0.92, 1.08, (2, 1, 1, 1)).astype(np.float32)
    noise = random.uniform(0, 8) * (random.random(views.shape, np.float32) - 0.5)
    return (views * gains + noise).clip(0, 255).astype(np.uint8), nearest[0]


def _paint_layer(
    view: np.ndarray, nearest: np.ndarray, layer: np.ndarray, disparities: np.ndarray
) -> None:
    """Paint an RGBA layer into ``view`` where it is opaque and in front, and update ``nearest``."""
    is_visible = (layer[..., 3] > 127) & (disparities > nearest)
    cv2.copyTo(np.ascontiguousarray(layer[..., :3]), is_visible.view(np.uint8), view)
    np.copyto(nearest, disparities, where=is_visible)


def _texture(random: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Generate an RGB texture from noise at four scales, each of a random strength."""
    colour = random.uniform(70, 185) + random.uniform(-30, 30, (1, 1, 3))
    pixels: np.ndarray = colour.astype(np.float32)
    contrast, tint = random.uniform(40, 260), random.uniform(0, 0.7)
    for cell in (20, 9, 4, 2):
        size = (shape[0] // cell + 2, shape[1] // cell + 2)
        noise = random.random((*size, 4), np.float32) - 0.5
        detail = contrast * random.random() * (noise[..., 3:] + tint * noise[..., :3])
        pixels = cv2.resize(pixels, size[::-1]) + detail
    return cv2.resize(pixels.clip(0, 255).astype(np.uint8), shape[::-1])


def polygon_mask(random: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Return a mask that is 255 inside a random polygon, and 0 elsewhere."""
    mask = np.zeros(shape, np.uint8)
    angles = np.sort(random.uniform(0, 2 * np.pi, random.integers(3, 10)))
    radii = random.uniform(0.15, 0.9, 2) * min(shape) * random.uniform(0.6, 1, (len(angles), 1))
    corners = random.random(2) * shape[::-1] + radii * np.stack([np.cos(angles), np.sin(angles)], 1)
    return cv2.fillPoly(mask, [corners.astype(np.int32)], (255,))
