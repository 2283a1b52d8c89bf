"""Read disparity maps, and check the sizes of the files of a stereo pair."""

import math
import os
import re
import zipfile
from pathlib import Path

import numpy as np

from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.reading import check_size, open_image, read_grey, reading

#: The header ends after exactly one line break, as the first data bytes can look like white space.
_PFM_HEADER = re.compile(rb'P([Ff])\s+(\d+)\s+(\d+)\s+(\S+)[ \t]*\r?\n')
_LONGEST_HEADER = 256
_SIXTEEN_BIT_SCALE = 256
#: The array that is read of an archive that holds several.
_ARRAY_NAMES = ('disparity', 'disp')


def read_disparity(path: str | os.PathLike[str], scale: float | None = None) -> np.ndarray:
    """Read a disparity map.

    Args:
        path: A PFM, PNG, PGM, TIFF, ``.npy`` or ``.npz`` file. Among floats, NaN and infinity mean
            unknown, and a map without any positive value is negated. Among integers, 0 does.
        scale: The divisor of the stored values. The default is 256 for a 16-bit image and 1 for
            floats. The scale in a PFM header only gives the byte order. Other integers have no
            default.

    Returns:
        The float32 disparities (H, W) in pixels, with NaN where they are unknown.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f'there is no disparity file {path}')
    if scale is not None and not 0 < scale < math.inf:
        raise InputError(f'scale must be positive, got {scale}')
    with reading(path):
        stored = _read_stored(path)
        if stored.dtype.kind == 'f':
            return _from_floats(stored) / np.float32(scale or 1)
        if scale is None and (stored.dtype.kind != 'u' or stored.itemsize != 2 or _is_numpy(path)):
            held = 'has 8 bits' if stored.itemsize == 1 else f'holds integers ({stored.dtype})'
            raise InputError(
                f'{held}, and the file does not say what one step is: give its scale, the stored '
                'value of a disparity of one pixel. For a folder, that is a line such as '
                '"scale: 4" in layout.yaml'
            )
    values = np.where(stored > 0, stored, np.nan).astype(np.float32)
    return values / np.float32(scale or _SIXTEEN_BIT_SCALE)


def _read_stored(path: Path) -> np.ndarray:
    """Return the values (H, W) of a file, in the type that it stores."""
    if _is_pfm(path):
        shape, dtype, start = _pfm_layout(path)
        return np.fromfile(path, dtype, math.prod(shape), offset=start).reshape(shape)[::-1, :, 0]
    if _is_numpy(path):
        return _open_numpy(path)
    with open_image(path) as image:
        # Pillow would reduce these to 8 bits.
        if len(image.getbands()) > 1 and any(';16' in str(tile[3]) for tile in image.tile):
            raise InputError('has several channels of 16 bits: save the disparities as one')
        if image.mode == 'P' and np.ptp(np.asarray(image.convert('RGB')), axis=2).any():
            raise InputError('is a colour picture: use the file that holds the values themselves')
        if image.mode == 'P':
            return np.asarray(image.convert('L'))
        if (image.format, image.mode) == ('PPM', 'I'):  # a PGM file of 16 bits
            return np.asarray(image).astype(np.uint16)
    return read_grey(path)


def _from_floats(stored: np.ndarray) -> np.ndarray:
    with np.errstate(over='ignore'):
        values = np.array(stored, np.float32, order='C')
    values[np.isinf(values)] = np.nan
    # A map of nothing but -1, the usual marker of unknown pixels, is not a negated one.
    is_negated = not (values > 0).any() and ((values < 0) & (values != -1)).any()
    return np.abs(values) if is_negated else values


def _is_numpy(path: Path) -> bool:
    return path.suffix.lower() in ('.npy', '.npz')


def _open_numpy(path: Path) -> np.ndarray:
    """Return the map (H, W) of a NumPy file. That of a ``.npy`` file is read as it is used."""
    try:
        array = np.load(path, mmap_mode='r', allow_pickle=False)
        if not isinstance(array, np.ndarray):
            with array as archive:
                names = [name for name in archive if name.lower() in _ARRAY_NAMES] or [*archive]
                if len(names) != 1:
                    held = ', '.join(names) or 'no array'
                    raise InputError(f'holds {held}: save one array, or call one "disparity"')
                array = archive[names[0]]
    except (EOFError, zipfile.BadZipFile) as error:
        raise ValueError(error) from None
    sides = [side for side in array.shape if side != 1]
    if array.ndim > 2 and len(sides) == 2:
        array = array.reshape(sides)
    if array.ndim != 2 or not array.size or array.dtype.kind not in 'fiu':
        raise InputError(
            f'holds {array.dtype} values of shape {array.shape}: save one number for each pixel, '
            'with the shape (height, width)'
        )
    return array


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


def read_size(path: Path) -> tuple[int, int]:
    """Read the width and height of an image or a disparity map from its header."""
    if not path.is_file():
        raise FileNotFoundError(f'there is no file {path}')
    with reading(path):
        if _is_pfm(path):
            height, width, _ = _pfm_layout(path)[0]
            return width, height
        if _is_numpy(path):
            height, width = _open_numpy(path).shape
            return width, height
        with open_image(path) as image:
            return image.size


def check_sizes(*paths: Path) -> None:
    """Raise an error if the files of a stereo pair differ in size. Only their headers are read."""
    sizes = [read_size(path) for path in paths]
    if len(set(sizes)) > 1:
        found = ', '.join(f'{path} is {w}x{h}' for path, (w, h) in zip(paths, sizes, strict=True))
        raise InputError(f'the files of a pair must have one size, but {found}')
