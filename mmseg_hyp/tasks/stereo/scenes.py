"""Generated pairs: textured, slanted planes that hide parts of each other."""

from collections.abc import Sequence

import cv2
import numpy as np

_LARGEST_SLANT = 0.08


def draw_pair(
    seed: Sequence[int], shape: tuple[int, int], max_disparity: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return both views as RGB (2, H, W, 3), and the left one's exact disparities (H, W)."""
    random = np.random.default_rng(seed)
    height, width = shape
    canvas = (height, width + int(max_disparity) + 2)  # the right view sees past the left's edge
    rows, columns = (own.astype(np.float32) for own in np.ogrid[:height, :width])
    views, nearest = np.zeros((2, *shape, 3), np.uint8), np.zeros((2, *shape), np.float32)
    farthest = random.uniform(0.03, 0.8)
    middles = np.append(farthest, random.uniform(farthest, 0.97, random.integers(3, 8)))
    for number, middle in enumerate((middles * max_disparity).tolist()):
        # d = base + across * x + down * y, which stays between 0 and the maximum.
        room = 0.9 * min(middle, max_disparity - middle) / np.array(canvas[::-1])
        across, down = (random.uniform(-1, 1, 2) * room.clip(max=_LARGEST_SLANT)).tolist()
        base = middle - (across * canvas[1] + down * height) / 2
        layer = np.dstack([_texture(random, canvas), _outline(random, canvas, whole=not number)])
        to_left = np.array([[1, down, base], [0, 1 - across, 0]]) / (1 - across)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        seen = (layer[:, :width], cv2.warpAffine(layer, to_left, (width, height), flags=flags))
        plane = base + across * columns + down * rows
        for view, depths, own, disparities in zip(
            views, nearest, seen, (plane, plane / (1 - across)), strict=True
        ):
            front = (own[..., 3] > 127) & (disparities > depths)
            cv2.copyTo(np.ascontiguousarray(own[..., :3]), front.view(np.uint8), view)
            np.copyto(depths, disparities, where=front)
    gains = random.uniform(0.92, 1.08, (2, 1, 1, 1)).astype(np.float32)
    noise = random.uniform(0, 8) * (random.random(views.shape, np.float32) - 0.5)
    return (views * gains + noise).clip(0, 255).astype(np.uint8), nearest[0]


def _texture(random: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Noise at four scales, from strong to almost none."""
    pixels: np.ndarray = (random.uniform(70, 185) + random.uniform(-30, 30, (1, 1, 3))).astype(
        np.float32
    )
    contrast, tint = random.uniform(40, 260), random.uniform(0, 0.7)
    for cell in (20, 9, 4, 2):
        size = (shape[0] // cell + 2, shape[1] // cell + 2)
        noise = random.random((*size, 4), np.float32) - 0.5
        pixels = cv2.resize(pixels, size[::-1])
        pixels += contrast * random.random() * (noise[..., 3:] + tint * noise[..., :3])
    return cv2.resize(pixels.clip(0, 255).astype(np.uint8), shape[::-1])


def _outline(random: np.random.Generator, shape: tuple[int, int], whole: bool) -> np.ndarray:
    mask = np.full(shape, 255 * whole, np.uint8)
    angles = np.sort(random.uniform(0, 2 * np.pi, random.integers(3, 10)))
    radii = random.uniform(0.15, 0.9, 2) * min(shape) * random.uniform(0.6, 1, (len(angles), 1))
    corners = random.random(2) * shape[::-1] + radii * np.stack([np.cos(angles), np.sin(angles)], 1)
    return cv2.fillPoly(mask, [corners.astype(np.int32)], (255,))
