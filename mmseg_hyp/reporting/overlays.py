"""Functions that draw label maps as pictures."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

Colours = Sequence[Sequence[int]]
_OPACITY = 0.6
#: An overlay is at least this many pixels wide, to leave room for its legend.
_MIN_WIDTH = 240
#: An overlay with a longer side is reduced. JPEG ends at 65,500 pixels, and the legend needs some.
_MAX_SIDE = 60_000
#: An overlay is drawn in chunks of this many pixels, so that its temporaries stay small.
_CHUNK_PIXELS = 1 << 20


def indexed(labels: np.ndarray, colours: Colours) -> Image.Image:
    """Convert a label map to an image whose pixel values are the labels.

    Args:
        labels: The class of each pixel, of shape (H, W).
        colours: The RGB colour of each class.

    Returns:
        A palette image, or a 16-bit image if there are more than 256 colours.
    """
    if len(colours) > 256:
        return Image.fromarray(labels.astype(np.uint16))
    image = Image.fromarray(labels.astype(np.uint8, copy=False))
    image.putpalette(np.array(colours, np.uint8).tobytes())
    return image


def blend(image: np.ndarray, labels: np.ndarray, colours: Colours) -> Image.Image:
    """Blend an image with the colours of its labels.

    Args:
        image: The 8-bit RGB pixels, of shape (H, W, 3).
        labels: The class of each pixel, of shape (H, W).
        colours: The RGB colour of each class. A label without a colour is drawn black.
    """
    painted = np.array([*colours, (0, 0, 0)], np.uint8).take(labels, 0, mode='clip')
    return Image.blend(Image.fromarray(image), Image.fromarray(painted), _OPACITY)


def overlay(
    image: np.ndarray, labels: np.ndarray, names: Sequence[str], colours: Colours
) -> Image.Image:
    """Blend an image with the colours of its labels, and add a legend below it.

    Args:
        image: The 8-bit RGB pixels, of shape (H, W, 3).
        labels: The class of each pixel, of shape (H, W).
        names: The name of each class. The legend lists only the classes that occur.
        colours: The RGB colour of each class.
    """
    step = math.ceil(max(labels.shape) / _MAX_SIDE)
    image, labels = image[::step, ::step], labels[::step, ::step]
    height, width = labels.shape[0], max(labels.shape[1], _MIN_WIDTH)
    length = max(_CHUNK_PIXELS // width, 1)
    chunks = [slice(start, start + length) for start in range(0, height, length)]
    counts = sum(np.bincount(labels[rows].ravel(), minlength=len(names)) for rows in chunks)
    font_size = max(12, min(width, 4 * height) // 70)
    font = _font(font_size)
    legend_entries = []
    x, y = font_size // 2, height + font_size // 2
    for label in np.flatnonzero(counts).tolist():
        entry_width = round(font.getlength(names[label]) + 2.5 * font_size)
        if x > font_size and x + entry_width > width:
            x, y = font_size // 2, y + 3 * font_size // 2
        legend_entries.append((label, x, y))
        x += entry_width
    canvas = Image.new('RGB', (width, y + 3 * font_size // 2), 'white')
    for rows in chunks:
        canvas.paste(blend(image[rows], labels[rows], colours), (0, rows.start))
    draw = ImageDraw.Draw(canvas)
    for label, x, y in legend_entries:
        draw.rectangle((x, y, x + font_size, y + font_size), tuple(colours[label]), 'black')
        draw.text((x + 1.4 * font_size, y), names[label], 'black', font)
    return canvas


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), 'fonts/ttf/DejaVuSans.ttf'), size)
