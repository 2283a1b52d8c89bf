"""Pipeline steps for horizon datasets.

A sample has an RGB ``img``, which may be a smaller copy of the image of size ``ori_shape``, and
``lines``, (M, 3) in that image's pixels. The first line is the one that is scored.
"""

import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmseg.registry import TRANSFORMS
from PIL import Image

from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.horizon.centre_square import AVERAGING_PERCENT, centre_square
from mmseg_hyp.tasks.horizon.geometry import to_parameters, to_pixels
from mmseg_hyp.utils.reading import open_image, reading

#: The number of labels per image. Samples with fewer are padded with NaN, so that they can be
#: batched.
_MAX_LINES = 2


def read_photo(path: Path, short_side: int) -> tuple[np.ndarray, tuple[int, int]]:
    """Read a photo, and downscale it if it is large.

    A JPEG is decoded directly at a reduced size. The EXIF rotation is not applied, because the
    labels of HLW refer to the pixels as they are stored.

    Args:
        path: The image file.
        short_side: The largest short side of the result, in pixels.

    Returns:
        The RGB pixels (h, w, 3), and the original height and width.
    """
    with reading(path), open_image(path) as photo:
        width, height = photo.size
        scale = min(short_side / min(width, height), 1)
        size = (round(width * scale), round(height * scale))
        if draft := photo.draft(None, size):
            reduced = photo.convert('RGB').resize(size, Image.Resampling.BILINEAR, draft[1])
            return np.asarray(reduced), (height, width)
    whole = Image.fromarray(ImageFormat().read(path, upright=False))
    return np.asarray(whole.resize(size, Image.Resampling.BILINEAR)), (height, width)


@TRANSFORMS.register_module()
class SquareView:
    """Crop a square from the image, transform the lines with it, and pack both for the model.

    By default the square is the largest centred one. Any part of it that lies outside the image is
    filled with the image's mean colour.

    Args:
        size: The side of the result, in pixels.
        smallest: The side of the crop is sampled between this fraction of the image's short side
            and the whole short side.
        flip: The probability of a horizontal flip.
        rotate: The largest rotation in either direction, in degrees.
        shift: The largest shift along each axis, as a fraction of the short side.
    """

    def __init__(
        self, size: int, smallest: float = 1, flip: float = 0, rotate: float = 0, shift: float = 0
    ) -> None:
        if size < 1 or not 0 < smallest <= 1:
            raise InputError(
                f'SquareView needs size > 0 and 0 < smallest <= 1, got {size} and {smallest}'
            )
        self.size, self.smallest, self.flip = size, smallest, flip
        self.rotate, self.shift = rotate, shift
        self._from_pixels = np.diag([1 / size, 1 / size, 1]) @ np.linalg.inv(to_pixels(size, size))

    @property
    def is_random(self) -> bool:
        """Whether the square can be any other than the largest centred one."""
        return self.smallest < 1 or any((self.flip, self.rotate, self.shift))

    def draw(self, shape: tuple[int, int], random: Any = np.random) -> np.ndarray:
        """Sample the position of the square in an image.

        Args:
            shape: The image's height and width.
            random: The source of random numbers. The default is NumPy's global one.

        Returns:
            The 3 x 3 matrix that maps coordinates in the square, whose side is 1, to coordinates in
            the image, in pixels. Both have their origin at the centre.
        """
        zoom, mirror, rotation, shift_x, shift_y = random.random(5)
        short_side = min(shape)
        side = short_side * (self.smallest + (1 - self.smallest) * zoom)
        angle = math.radians(self.rotate * (2 * rotation - 1))
        cos, sin = side * math.cos(angle), side * math.sin(angle)
        sign = -1 if mirror < self.flip else 1
        max_shift = self.shift * short_side
        return np.array(
            [
                [sign * cos, -sin, max_shift * (2 * shift_x - 1)],
                [sign * sin, cos, max_shift * (2 * shift_y - 1)],
                [0, 0, 1],
            ]
        )

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        """Transform a sample into ``inputs`` (3, size, size) and ``data_samples``."""
        pixels = results['img']
        height, width = results['ori_shape']
        view = self.draw((height, width))
        # Interpolation skips pixels when it downscales a lot, so large images are averaged first.
        scale = self.size / math.hypot(*view[0, :2])
        if scale * width < AVERAGING_PERCENT / 100 * pixels.shape[1]:
            size = (round(scale * width), round(scale * height))
            pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        rows, columns = pixels.shape[:2]
        to_source = to_pixels(rows, columns) * (columns / width, rows / height, 1)
        square = cv2.warpAffine(
            pixels,
            (to_source @ view @ self._from_pixels)[:2],
            (self.size, self.size),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_CONSTANT if self.rotate or self.shift else cv2.BORDER_REPLICATE,
            borderValue=cv2.mean(pixels),
        )
        return self._pack(torch.from_numpy(square).permute(2, 0, 1), view, results)

    def for_prediction(self, results: dict[str, Any]) -> dict[str, Any]:
        """Transform an image at its full size, with the code that an exported model also runs.

        The square equals that of ``__call__``, apart from OpenCV's rounding.
        """
        if self.is_random:
            return self(results)
        images = torch.from_numpy(results['img'].transpose(2, 0, 1).copy()).unsqueeze(0)
        square = centre_square(images, self.size)[0].byte()
        return self._pack(square, self.draw(results['ori_shape']), results)

    def _pack(
        self, square: torch.Tensor, view: np.ndarray, results: dict[str, Any]
    ) -> dict[str, Any]:
        labels = np.full((_MAX_LINES, 2), np.nan)
        labels[: len(results['lines'])] = to_parameters(results['lines'] @ view)
        return {
            'inputs': square,
            'data_samples': {
                'labels': torch.from_numpy(labels),
                'view': torch.from_numpy(view),
                'ori_shape': torch.tensor(results['ori_shape']),
                'img_path': results['img_path'],
                'index': results['sample_idx'],
            },
        }
