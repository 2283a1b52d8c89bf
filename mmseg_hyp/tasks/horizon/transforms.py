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

#: Labels per image. Samples with fewer are padded with NaN, so that they form a batch.
_MOST_LINES = 2


def read_photo(path: Path, short_side: int) -> tuple[np.ndarray, tuple[int, int]]:
    """Return RGB pixels, reduced to ``short_side`` if larger, and the stored height and width.

    A JPEG is decoded straight at a reduced size. EXIF rotation is not applied: HLW's labels are
    in the pixels as stored.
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
    """Cuts a square from the image, moves the lines with it, and packs both for the model.

    By default the square is the largest centred one. Beyond the image lies its mean colour.

    Args:
        size: The side of the result, in pixels.
        smallest: The side is drawn between this share of the image's short side, and all of it.
        flip: The probability of mirroring left and right.
        rotate: The largest turn either way, in degrees.
        shift: The largest shift along each axis, as a share of the short side.
    """

    def __init__(
        self, size: int, smallest: float = 1, flip: float = 0, rotate: float = 0, shift: float = 0
    ) -> None:
        if size < 1 or not 0 < smallest <= 1:
            raise InputError(f'need size > 0 and 0 < smallest <= 1, got {size} and {smallest}')
        self.size, self.smallest, self.flip = size, smallest, flip
        self.rotate, self.shift = rotate, shift
        self._from_pixels = np.diag([1 / size, 1 / size, 1]) @ np.linalg.inv(to_pixels(size, size))

    @property
    def is_random(self) -> bool:
        """Whether the square can be any other than the largest centred one."""
        return self.smallest < 1 or any((self.flip, self.rotate, self.shift))

    def draw(self, shape: tuple[int, int], random: Any = np.random) -> np.ndarray:
        """Return a view: the matrix from the square, whose side is 1, to the image's pixels."""
        zoom, mirror, turn, across, up = random.random(5)
        short = min(shape)
        side = short * (self.smallest + (1 - self.smallest) * zoom)
        angle = math.radians(self.rotate * (2 * turn - 1))
        cos, sin = side * math.cos(angle), side * math.sin(angle)
        sign, reach = -1 if mirror < self.flip else 1, self.shift * short
        return np.array(
            [
                [sign * cos, -sin, reach * (2 * across - 1)],
                [sign * sin, cos, reach * (2 * up - 1)],
                [0, 0, 1],
            ]
        )

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        pixels, (height, width) = results['img'], results['ori_shape']
        view = self.draw((height, width))
        # Interpolation skips pixels when it shrinks by much, so averaging does that part first.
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
        labels = np.full((_MOST_LINES, 2), np.nan)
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
