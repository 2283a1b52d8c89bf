"""Synthetic street scenes: flat shapes in noisy colours, with Cityscapes' label ids."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from mmseg_hyp.data.label_tables import source_ids

WIDTH, HEIGHT = 320, 160
_IDS = source_ids('cityscapes')
_GLASS, _TYRE, _SKIN = (45, 60, 75), (22, 22, 24), (205, 160, 130)
#: The width, height, colour and number of windows of each vehicle.
_VEHICLES = {
    'car': (44, 20, (50, 80, 170), 2),
    'truck': (58, 34, (205, 205, 200), 1),
    'bus': (72, 30, (215, 165, 40), 5),
    'train': (104, 32, (60, 150, 150), 7),
}

Colour = tuple[int, ...]


class _Canvas:
    """An image and its label map, on which each shape is painted at the same time."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.image, self.label = Image.new('RGB', (WIDTH, HEIGHT)), Image.new('L', (WIDTH, HEIGHT))

    def between(self, low: float, high: float) -> float:
        """Sample a number uniformly between ``low`` and ``high``."""
        return float(self.random.uniform(low, high))

    def near(self, colour: Colour, spread: float = 14) -> Colour:
        """Sample a colour around ``colour``, with the standard deviation ``spread``."""
        return tuple(int(value) for value in self.random.normal(colour, spread).clip(0, 255))

    def paint(self, name: str, colour: Colour, *points: float, shape: str = 'rectangle') -> None:
        """Paint a shape of the class ``name``. ``shape`` names a method of ``ImageDraw``."""
        for picture, fill in ((self.image, colour), (self.label, _IDS[name])):
            getattr(ImageDraw.Draw(picture), shape)(points, fill=fill)


def _draw_background(canvas: _Canvas, horizon: float) -> None:
    paint, near, between = canvas.paint, canvas.near, canvas.between
    paint('sky', near((150, 190, 230), 10), 0, 0, WIDTH, horizon)
    paint('terrain', near((130, 160, 80)), 0, horizon, WIDTH, HEIGHT)
    for left in canvas.random.uniform(-30, WIDTH, 6).tolist():
        right, top = left + between(30, 70), between(0, horizon - 25)
        paint('building', near((160, 125, 105), 18), left, top, right, horizon)
        for x in np.arange(left + 4, right - 6, 10):
            for y in np.arange(top + 4, horizon - 8, 12):
                paint('building', _GLASS, x, y, x + 4, y + 5)
    for middle in canvas.random.uniform(0, WIDTH, 3):
        size = between(12, 24)
        box = (middle - size, horizon - 2.2 * size, middle + size, horizon)
        paint('vegetation', near((45, 105, 45)), *box, shape='ellipse')
    for name, colour in (('wall', (175, 170, 160)), ('fence', (115, 80, 50))):
        left, length = between(0, WIDTH - 40), between(40, 80)
        paint(name, near(colour, 8), left, horizon - 14, left + length, horizon)
        if name == 'fence':
            for x in np.arange(left, left + length, 5):
                paint(name, _TYRE, x, horizon - 14, x + 1, horizon)
    centre = between(0.35, 0.65) * WIDTH
    for name, colour, far, close in (
        ('sidewalk', (165, 155, 165), 60, 250),
        ('road', (85, 85, 90), 35, 170),
    ):
        far_edge = (centre - far, horizon, centre + far, horizon)
        close_edge = (centre + close, HEIGHT, centre - close, HEIGHT)
        paint(name, near(colour, 6), *far_edge, *close_edge, shape='polygon')
    for y in np.arange(horizon + 4, HEIGHT, 18):
        paint('road', (230, 230, 225), centre - 1, y, centre + 1, y + 8)


def _draw_vehicle(canvas: _Canvas, name: str, x: float, y: float, scale: float) -> None:
    width, height, colour, windows = _VEHICLES[name]
    width, height, wheel = round(width * scale), round(height * scale), 4 * scale
    canvas.paint(name, canvas.near(colour, 22), x, y - height, x + width, y - wheel)
    for left in x + 3 + 13 * scale * np.arange(windows):
        canvas.paint(name, _GLASS, left, y - height + 3, left + 9 * scale, y - 0.55 * height)
    for axle in (x + 0.2 * width, x + 0.8 * width):
        canvas.paint(name, _TYRE, axle - wheel, y - 2 * wheel, axle + wheel, y, shape='ellipse')


def _draw_human(canvas: _Canvas, name: str, x: float, y: float, scale: float) -> None:
    if name != 'person':  # a two-wheeler, with its rider above
        colour = canvas.near((200, 60, 190) if name == 'bicycle' else (90, 40, 120))
        for left in (x - 13 * scale, x + scale):
            canvas.paint(name, colour, left, y - 12 * scale, left + 12 * scale, y, shape='ellipse')
        name, y = 'rider', y - 9 * scale
    colour = canvas.near((195, 45, 55) if name == 'person' else (235, 115, 40), 18)
    canvas.paint(name, colour, x - 4 * scale, y - 22 * scale, x + 4 * scale, y)
    head = (x - 3 * scale, y - 29 * scale, x + 3 * scale, y - 22 * scale)
    canvas.paint(name, _SKIN, *head, shape='ellipse')


def _draw_post(canvas: _Canvas, name: str, x: float, y: float, scale: float) -> None:
    top, size = y - 52 * scale, 7 * scale
    canvas.paint('pole', canvas.near((125, 130, 135), 5), x - 2, top, x + 2, y)
    box = (x - size, top - size, x + size, top + size)
    if name == 'traffic sign':
        canvas.paint(name, canvas.near((240, 230, 60)), *box, shape='ellipse')
    else:
        canvas.paint(name, _TYRE, *box)
        lamp = (x - size / 2, top - size / 2, x + size / 2, top + size / 2)
        canvas.paint(name, canvas.near((60, 235, 110)), *lamp, shape='ellipse')


_DRAW_OBJECT: dict[str, Callable[[_Canvas, str, float, float, float], None]] = {
    **dict.fromkeys(_VEHICLES, _draw_vehicle),
    **dict.fromkeys(('person', 'bicycle', 'motorcycle'), _draw_human),
    **dict.fromkeys(('traffic sign', 'traffic light'), _draw_post),
}
#: The effect of each weather. It takes the RGB values (H, W, 3), and the distance of each row from
#: the camera (H, 1, 1), which is between 0 and 1.
WEATHER: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    'clear': lambda pixels, distance: pixels,
    'fog': lambda pixels, distance: pixels + (205 - pixels) * (0.25 + 0.35 * distance),
    'night': lambda pixels, distance: pixels * (0.35, 0.38, 0.5),
}


def generate_scene(seed: int, weather: str = 'clear') -> tuple[Image.Image, Image.Image]:
    """Generate a street scene.

    Args:
        seed: The seed. It gives the same street in every weather.
        weather: A key of ``WEATHER``.

    Returns:
        The RGB image, and its map of Cityscapes label ids.
    """
    canvas = _Canvas(np.random.default_rng(seed))
    horizon = canvas.between(0.42, 0.58) * HEIGHT
    _draw_background(canvas, horizon)
    for y in np.sort(canvas.random.uniform(horizon + 6, HEIGHT - 6, 8)):
        name = str(canvas.random.choice(list(_DRAW_OBJECT)))
        scale = 0.7 + 0.7 * (y - horizon) / (HEIGHT - horizon)
        _DRAW_OBJECT[name](canvas, name, canvas.between(-10, WIDTH - 20), y, scale)
    bonnet = (60, HEIGHT - 7, WIDTH - 60, HEIGHT + 7)
    canvas.paint('ego vehicle', _TYRE, *bonnet, shape='ellipse')

    distance = np.interp(np.arange(HEIGHT), (horizon, HEIGHT), (1, 0))[:, None, None]
    pixels = WEATHER[weather](np.asarray(canvas.image, float), distance)
    pixels = pixels + canvas.random.normal(0, 6, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), canvas.label


def write_scenes(root: Path, split: str, seeds: range, weather: str = 'clear') -> None:
    """Write one split in the layout of Cityscapes, as a city called 'synthetic'.

    Args:
        root: The dataset's folder.
        split: The name of the split, such as ``'train'``.
        seeds: The seed of each scene.
        weather: A key of ``WEATHER``.
    """
    for seed in seeds:
        image, label = generate_scene(seed, weather)
        for picture, top, ending in (
            (image, 'leftImg8bit', 'leftImg8bit'),
            (label, 'gtFine', 'gtFine_labelIds'),
        ):
            folder = root / top / split / 'synthetic'
            folder.mkdir(parents=True, exist_ok=True)
            picture.save(folder / f'synthetic_{seed:06}_000000_{ending}.png', compress_level=1)
