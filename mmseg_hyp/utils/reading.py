"""Reading users' files, with errors that name them."""

import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile

from mmseg_hyp.errors import InputError

#: What the decoders raise on a file that is cut short, or is something else.
_DAMAGE = (
    OSError,
    SyntaxError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RuntimeError,
    struct.error,
    zlib.error,
    Image.DecompressionBombError,
)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Put the file's name into whatever goes wrong with it."""
    try:
        yield
    except InputError as error:
        raise InputError(f'{path} {error}') from None
    except _DAMAGE as error:
        raise InputError(
            f'{path} is cut short, damaged or unreadable ({type(error).__name__}, {error}): '
            'unpack or download it again'
        ) from None


def is_system_file(name: str) -> bool:
    """Whether an archiver or a file manager left this file or folder."""
    return name.startswith('.') or name == '__MACOSX'


def read_text(path: Path) -> str:
    """UTF-8, with or without a byte-order mark, and with any line ends."""
    try:
        return path.read_text(encoding='utf-8-sig')
    except UnicodeError:
        raise InputError(f'{path} is not UTF-8 text: save it as that') from None


def open_image(path: Path) -> ImageFile.ImageFile:
    """Open an image without decoding it, unless it is past the limit. Use it within ``reading``."""
    try:
        return Image.open(path)
    except Image.DecompressionBombError:
        raise _past_the_limit() from None


def check_size(width: int, height: int) -> None:
    """Hold a size that Pillow does not see to its limit. Use it within ``reading``."""
    if width * height > 2 * (Image.MAX_IMAGE_PIXELS or math.inf):
        raise _past_the_limit()


def _past_the_limit() -> InputError:
    limit = 2e-6 * (Image.MAX_IMAGE_PIXELS or 0)
    return InputError(f'is past the limit of {limit:.0f} megapixels: cut it into tiles')


def read_grey(path: Path) -> np.ndarray:
    """The stored values (H, W) of a map, such as ids. Use it within ``reading``.

    A palette image gives its indices. An editor may have saved grey with alpha, or as RGB.
    """
    with open_image(path) as image:
        values = np.asarray(image)
    if values.ndim == 2:
        return values.astype(np.uint8) if values.dtype == bool else values
    if values.shape[2] > 2 and (values[..., 1:3] != values[..., :1]).any():
        raise InputError('is a colour picture: use the file that holds the values themselves')
    return np.ascontiguousarray(values[..., 0])
