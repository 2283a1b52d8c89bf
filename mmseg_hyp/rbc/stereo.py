"""Read disparity maps, and check the sizes of the files of a stereo pair."""

import math
import os
import re
from pathlib import Path

import numpy as np

from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.reading import check_size, open_image, read_grey, reading

#: The header ends after exactly one line break, as the first data bytes can look like white space.
_PFM_HEADER = re.compile(rb'P([Ff])\s+(\d+)\s+(\d+)\s+(\S+)[ \t]*\r?\n')
_LONGEST_HEADER = 256
_SIXTEEN_BIT_SCALE = 256


def read_disparity(path: str | os.PathLike[str], scale: float | None = None) -> np.ndarray:
    """Read a disparity map.

    Args:
        path: A PFM or PNG file. In a PFM file, infinity means unknown, and a map without any
            positive value is negated. In a PNG file, 0 means unknown.
        scale: The divisor of the stored values. The default is 256 for a 16-bit PNG and 1 for PFM,
            where the scale in the header only gives the byte order. An 8-bit file has no default.

    Returns:
        The float32 disparities (H, W) in pixels, with NaN where they are unknown.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f'there is no disparity file {path}')
    if scale is not None and not 0 < scale < math.inf:
        raise InputError(f'scale must be positive, got {scale}')
    with reading(path):
        if _is_pfm(path):
            return _read_pfm(path) / np.float32(scale or 1)
        values, default_scale = _read_png(path)
        scale = scale or default_scale
        if scale is None:
            raise InputError(
                'has 8 bits, and the file does not say what one step is: give its scale '
                '(the stored value of a disparity of one pixel)'
            )
    return values / np.float32(scale)


def _is_pfm(path: Path) -> bool:
    return path.suffix.lower() == '.pfm'


def _pfm_layout(path: Path) -> tuple[tuple[int, int, int], str, int]:
    """Return the shape (H, W, channels), the dtype and the byte offset of a PFM file's values."""
    with path.open('rb') as stream:
        header = _PFM_HEADER.match(stream.read(_LONGEST_HEADER))
    if not header:
        raise ValueError('no PFM header')
    shape = (int(header[3]), int(header[2]), 3 if header[1] == b'F' else 1)
    check_size(shape[1], shape[0])
    if not 0 < 4 * math.prod(shape) <= path.stat().st_size - header.end():
        raise ValueError(f'too few values for {shape[1]}x{shape[0]}')
    return shape, '<f4' if float(header[4]) < 0 else '>f4', header.end()


def _read_pfm(path: Path) -> np.ndarray:
    shape, dtype, start = _pfm_layout(path)
    stored = np.fromfile(path, dtype, math.prod(shape), offset=start).reshape(shape)
    values = stored[::-1, :, 0].astype(np.float32)
    values[np.isinf(values)] = np.nan
    return values if (values > 0).any() else np.abs(values)


def _read_png(path: Path) -> tuple[np.ndarray, int | None]:
    """Return the stored values with NaN for 0, and the default scale if the file has one."""
    stored = read_grey(path)
    values = np.where(stored > 0, stored, np.nan).astype(np.float32)
    return values, _SIXTEEN_BIT_SCALE if stored.itemsize > 1 else None


def read_size(path: Path) -> tuple[int, int]:
    """Read the width and height of an image or a disparity map from its header."""
    if not path.is_file():
        raise FileNotFoundError(f'there is no file {path}')
    with reading(path):
        if _is_pfm(path):
            height, width, _ = _pfm_layout(path)[0]
            return width, height
        with open_image(path) as image:
            return image.size


def check_sizes(*paths: Path) -> None:
    """Raise an error if the files of a stereo pair differ in size. Only their headers are read."""
    sizes = [read_size(path) for path in paths]
    if len(set(sizes)) > 1:
        found = ', '.join(f'{path} is {w}x{h}' for path, (w, h) in zip(paths, sizes, strict=True))
        raise InputError(f'the files of a pair must have one size, but {found}')
