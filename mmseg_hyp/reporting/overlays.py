"""Label maps as pictures."""

import functools
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

Colours = Sequence[Sequence[int]]
_OPACITY = 0.6
_NARROWEST = 240


def indexed(labels: np.ndarray, colours: Colours) -> Image.Image:
    """An image whose values are the labels: with a palette, or in 16 bits past 256 colours."""
    if len(colours) > 256:
        return Image.fromarray(labels.astype(np.uint16))
    image = Image.fromarray(labels.astype(np.uint8))
    image.putpalette(np.array(colours, np.uint8).tobytes())
    return image


def blend(image: np.ndarray, labels: np.ndarray, colours: Colours) -> Image.Image:
    """RGB pixels under their labels' colours. A label past the colours is black."""
    painted = np.array([*colours, (0, 0, 0)], np.uint8).take(labels, 0, mode='clip')
    return Image.blend(Image.fromarray(image), Image.fromarray(painted), _OPACITY)


def overlay(
    image: np.ndarray, labels: np.ndarray, names: Sequence[str], colours: Colours
) -> Image.Image:
    """A :func:`blend`, with a legend of the labels that occur below it."""
    height, width = labels.shape[0], max(labels.shape[1], _NARROWEST)
    size = max(12, width // 70)
    font, places = _font(size), []
    x, y = size // 2, height + size // 2
    for label in np.flatnonzero(np.bincount(labels.ravel())).tolist():
        length = round(font.getlength(names[label]) + 2.5 * size)
        if x > size and x + length > width:
            x, y = size // 2, y + 3 * size // 2
        places.append((label, x, y))
        x += length
    page = Image.new('RGB', (width, y + 3 * size // 2), 'white')
    page.paste(blend(image, labels, colours))
    draw = ImageDraw.Draw(page)
    for label, x, y in places:
        draw.rectangle((x, y, x + size, y + size), tuple(colours[label]), 'black')
        draw.text((x + 1.4 * size, y), names[label], 'black', font)
    return page


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), 'fonts/ttf/DejaVuSans.ttf'), size)
