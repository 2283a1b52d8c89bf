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
from mmseg_hyp.data.images import Header, apply_orientation, read_header
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.horizon.centre_square import AVERAGING_PERCENT, centre_square
from mmseg_hyp.tasks.horizon.geometry import to_parameters, to_pixels
from mmseg_hyp.utils.reading import open_image, reading

#: The number of labels per image. Samples with fewer are padded with NaN, so that they can be
#: batched.
_MAX_LINES = 2
#: The EXIF orientations that exchange the height and the width.
_TRANSPOSING = (5, 6, 7, 8)


def read_photo(
    path: Path, short_side: int, upright: bool = False
) -> tuple[np.ndarray, tuple[int, int]]:
    """Read a photo, and downscale it if it is large. A JPEG is decoded at a reduced size.

    Args:
        path: The image file.
        short_side: The largest short side of the result, in pixels.
        upright: Whether to apply the EXIF rotation, as prediction does. The labels of HLW refer to
            the pixels as they are stored.

    Returns:
        The RGB pixels (h, w, 3), and the original height and width.
    """

    def reduced_size(height: int, width: int) -> tuple[int, int]:
        scale = min(short_side / min(width, height), 1)
        return round(width * scale), round(height * scale)

    header = read_header(path)
    with reading(path), open_image(path) as photo:
        size = reduced_size(*header.shape)
        if draft := photo.draft(None, size):
            pixels = np.asarray(
                photo.convert('RGB').resize(size, Image.Resampling.BILINEAR, draft[1])
            )
            if upright:
                return apply_orientation(pixels, header.orientation), upright_shape(header)
            return pixels, header.shape
    whole = Image.fromarray(ImageFormat().read(path, upright))
    shape = whole.height, whole.width
    return np.asarray(whole.resize(reduced_size(*shape), Image.Resampling.BILINEAR)), shape


def upright_shape(header: Header) -> tuple[int, int]:
    """Return a photo's height and width after its EXIF rotation."""
    height, width = header.shape
    return (width, height) if header.orientation in _TRANSPOSING else (height, width)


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
        inside: Whether to reduce the side and the shift so that the square stays inside the image.
            Use it for photos, where a filled corner would give the rotation away.
    """

    def __init__(
        self,
        size: int,
        smallest: float = 1,
        flip: float = 0,
        rotate: float = 0,
        shift: float = 0,
        inside: bool = False,
    ) -> None:
        if size < 1 or not 0 < smallest <= 1:
            raise InputError(
                f'SquareView needs size > 0 and 0 < smallest <= 1, got {size} and {smallest}'
            )
        self.size, self.smallest, self.flip = size, smallest, flip
        self.rotate, self.shift, self.inside = rotate, shift, inside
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
        max_x = max_y = self.shift * short_side
        if self.inside:
            extent = abs(math.cos(angle)) + abs(math.sin(angle))  # of a turned square of side 1
            side = min(side, short_side / extent)
            max_y, max_x = (min(max_x, (length - side * extent) / 2) for length in shape)
        cos, sin = side * math.cos(angle), side * math.sin(angle)
        sign = -1 if mirror < self.flip else 1
        return np.array(
            [
                [sign * cos, -sin, max_x * (2 * shift_x - 1)],
                [sign * sin, cos, max_y * (2 * shift_y - 1)],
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
        may_leave = (self.rotate or self.shift) and not self.inside
        square = cv2.warpAffine(
            pixels,
            (to_source @ view @ self._from_pixels)[:2],
            (self.size, self.size),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_CONSTANT if may_leave else cv2.BORDER_REPLICATE,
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
