"""Read a user's files, and raise errors that name the file."""

import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile

from mmseg_hyp.errors import InputError

#: The errors that decoders raise for a file that is truncated or has another format.
_DECODING_ERRORS = (
    OSError,
    SyntaxError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RuntimeError,
    ArithmeticError,
    struct.error,
    zlib.error,
    Image.DecompressionBombError,
)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Convert the errors raised while reading ``path`` to an ``InputError`` that names it.

    The path is put in front of the message of an ``InputError``. Such a message should therefore
    start with a verb, as in ``'has 8 bits'``.
    """
    try:
        yield
    except InputError as error:
        raise InputError(f'{path} {error}') from None
    except KeyError as error:
        raise InputError(f'{path} lacks the field {error}, or is damaged') from None
    except _DECODING_ERRORS as error:
        raise InputError(
            f'{path} is cut short, damaged or unreadable ({type(error).__name__}, {error}): '
            'replace it with a complete copy, in a supported format'
        ) from None


def read_text(path: Path) -> str:
    """Read a UTF-8 text file, with or without a byte-order mark, and with any line endings."""
    try:
        return path.read_text(encoding='utf-8-sig')
    except UnicodeError:
        raise InputError(f'{path} is not UTF-8 text: save it with the UTF-8 encoding') from None


def open_image(path: Path) -> ImageFile.ImageFile:
    """Open an image without decoding it, and check its size. Call this within ``reading``."""
    try:
        return Image.open(path)
    except Image.DecompressionBombError:
        raise _too_large_error() from None


def check_size(width: int, height: int) -> None:
    """Apply Pillow's pixel limit to an image that Pillow does not open. Call within ``reading``."""
    if width * height > 2 * (Image.MAX_IMAGE_PIXELS or math.inf):
        raise _too_large_error()


def _too_large_error() -> InputError:
    limit = 2e-6 * (Image.MAX_IMAGE_PIXELS or 0)
    return InputError(f'is past the limit of {limit:.0f} megapixels: split it into smaller images')


def read_grey(path: Path) -> np.ndarray:
    """Read the stored values (H, W) of a single-channel map. Call this within ``reading``.

    A palette image gives its indices. Grey images with an alpha channel or three equal channels are
    accepted, because image editors may save them that way.
    """
    with open_image(path) as image:
        values = np.asarray(image)
    if values.ndim == 2:
        return values.astype(np.uint8) if values.dtype == bool else values
    if values.shape[2] > 2 and (values[..., 1:3] != values[..., :1]).any():
        raise InputError('is a colour picture: use the file that holds the values themselves')
    return np.ascontiguousarray(values[..., 0])
