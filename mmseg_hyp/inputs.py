"""Reading users' files, with errors that name them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from mmseg_hyp.errors import InputError

#: What Pillow and the JSON reader raise on a file that is cut short, or is something else.
_DAMAGE = (OSError, SyntaxError, ValueError, LookupError, TypeError, Image.DecompressionBombError)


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


def read_text(path: Path) -> str:
    """UTF-8, with or without a byte-order mark, and with any line ends."""
    try:
        return path.read_text(encoding='utf-8-sig')
    except UnicodeError:
        raise InputError(f'{path} is not UTF-8 text: save it as that') from None


def check_image(path: Path) -> None:
    """Read an image to its end, as cheaply as its format allows."""
    with reading(path), Image.open(path) as image:
        if image.format == 'PNG':
            image.verify()
        else:
            image.draft('L', (1, 1))
            image.load()
