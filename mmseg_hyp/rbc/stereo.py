"""Reading disparity maps, and the sizes of a pair's files."""

import math
import os
import re
from pathlib import Path

import numpy as np

from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.reading import check_size, open_image, read_grey, reading

#: The data starts after one line end. Its first bytes can look like more white space.
_PFM_HEADER = re.compile(rb'P([Ff])\s+(\d+)\s+(\d+)\s+(\S+)[ \t]*\r?\n')
_LONGEST_HEADER = 256
_SIXTEEN_BIT_SCALE = 256


def read_disparity(path: str | os.PathLike[str], scale: float | None = None) -> np.ndarray:
    """Return float32 disparities (H, W) in pixels, with NaN where they are unknown.

    Args:
        path: A PFM file, where infinity means unknown and a map without a positive value is
            negated. Or a PNG, where 0 means unknown.
        scale: What the stored values are divided by: by default 1 for PFM (whose header's scale
            gives only the byte order) and 256 for 16 bits. An 8-bit file has no default.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f'there is no disparity file {path}')
    if scale is not None and not 0 < scale < math.inf:
        raise InputError(f'scale must be positive, got {scale}')
    with reading(path):
        values, usual = (_read_pfm(path), 1) if _is_pfm(path) else _read_png(path)
        if not (scale := scale or usual):
            raise InputError(
                'has 8 bits, and the file does not say what one step is: give its scale '
                '(for Middlebury, 4 at quarter size, 3 at third, 2 at half and 1 at full)'
            )
    return values / np.float32(scale)


def _is_pfm(path: Path) -> bool:
    return path.suffix.lower() == '.pfm'


def _pfm_layout(path: Path) -> tuple[tuple[int, int, int], str, int]:
    """The shape, type and start of a PFM file's values."""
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
    stored = read_grey(path)
    values = np.where(stored > 0, stored, np.nan).astype(np.float32)
    return values, _SIXTEEN_BIT_SCALE if stored.itemsize > 1 else None


def check_sizes(*paths: Path) -> None:
    """Refuse files of one pair that differ in size. Only their headers are read."""
    sizes = []
    for path in paths:
        if not path.is_file():
            raise FileNotFoundError(f'there is no file {path}')
        with reading(path):
            if _is_pfm(path):
                sizes.append(_pfm_layout(path)[0][1::-1])
            else:
                with open_image(path) as image:
                    sizes.append(image.size)
    if len(set(sizes)) > 1:
        found = ', '.join(f'{path} is {w}x{h}' for path, (w, h) in zip(paths, sizes, strict=True))
        raise InputError(f'the files of a pair must have one size, but {found}')
