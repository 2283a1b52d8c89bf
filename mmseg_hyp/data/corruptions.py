"""Weather, blur, noise, light and compression, at severities from 1 to 5.

The effects take and return float32 pixels (H, W, C) on the scale from 0 to 1. Their lengths are in
pixels of an image whose short side is 360, and grow with the image.
"""

import difflib
import io
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.random import Generator
from PIL import Image

from mmseg_hyp.errors import InputError

SEVERITIES = range(1, 6)
_REFERENCE_SIDE = 360
#: The brightness of fog and of raindrops.
_HAZE = 0.8
#: A batch without a value this high has been normalised.
_LOWEST_PEAK = 5


def _length(pixels: np.ndarray, reference: float) -> float:
    return reference * min(pixels.shape[:2]) / _REFERENCE_SIDE


def _resize(pixels: np.ndarray, height: float, width: float, method: int) -> np.ndarray:
    size = max(round(width), 1), max(round(height), 1)
    bands = [cv2.resize(band, size, interpolation=method) for band in pixels.transpose(2, 0, 1)]
    return np.dstack(bands)


def _convolve(pixels: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    return cv2.filter2D(pixels, -1, kernel / kernel.sum()).reshape(pixels.shape)


def _stroke(length: float, angle: float, radius: float = 0.5) -> np.ndarray:
    """Return a kernel with a smooth line of round ends, which is a disc at the length 0."""
    reach = int(length / 2 + radius) + 1
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1].astype(np.float32)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    distance = np.hypot((abs(along) - length / 2).clip(0), across)
    return (radius + 0.5 - distance).clip(0, 1).astype(np.float32)


def _particles(
    pixels: np.ndarray, density: float, length: float, radius: float, random: Generator
) -> np.ndarray:
    """Return the opacity (H, W, 1) of falling particles, with ``density`` of them to a pixel."""
    height, width = pixels.shape[:2]
    scale = max(_length(pixels, 1), 1)
    shape = round(height / scale), round(width / scale), 1
    kernel = _stroke(length, np.pi / 2 + random.uniform(-0.35, 0.35), radius)
    seeds = (random.random(shape) < density) * random.uniform(0.4, 1, shape)
    opacity = (_convolve(seeds.astype(np.float32), kernel) * kernel.sum()).clip(0, 1)
    return _resize(opacity, height, width, cv2.INTER_LINEAR)


def _fog(pixels: np.ndarray, thickness: float, random: Generator) -> np.ndarray:
    """Koschmieder's law, with a thickness that varies smoothly and not with the unknown depth."""
    height, width = pixels.shape[:2]
    clouds = sum(
        _resize(random.normal(0, 1 / side, (side, side, 1)), height, width, cv2.INTER_CUBIC)
        for side in (3, 6, 12)
    )
    return _HAZE + (pixels - _HAZE) * np.exp(-thickness * np.exp(0.6 * clouds))


def _rain(pixels: np.ndarray, density: float, random: Generator) -> np.ndarray:
    return pixels + (_HAZE - pixels) * 0.6 * _particles(pixels, density, 22, 0.5, random)


def _snow(pixels: np.ndarray, density: float, random: Generator) -> np.ndarray:
    far = _particles(pixels, density, 2, 0.8, random)
    near = _particles(pixels, density / 8, 4, 1.8, random)
    return 1 - (1 - pixels) * (1 - far) * (1 - near) * (1 - 8 * density)


def _defocus(pixels: np.ndarray, radius: float, random: Generator) -> np.ndarray:
    return _convolve(pixels, _stroke(0, 0, 0.5 + _length(pixels, radius)))


def _motion(pixels: np.ndarray, length: float, random: Generator) -> np.ndarray:
    return _convolve(pixels, _stroke(_length(pixels, length), random.uniform(0, np.pi)))


def _noise(pixels: np.ndarray, deviation: float, random: Generator) -> np.ndarray:
    return pixels + deviation * random.standard_normal(pixels.shape, np.float32)


def _impulse(pixels: np.ndarray, share: float, random: Generator) -> np.ndarray:
    draws = random.random(pixels.shape, np.float32)
    return np.where(draws < share, draws < share / 2, pixels)


def _dark(pixels: np.ndarray, gain: float, random: Generator) -> np.ndarray:
    """Less light, in which the shadows fade first."""
    return gain * pixels * abs(pixels) ** (0.6 * (1 - gain))


def _bright(pixels: np.ndarray, gain: float, random: Generator) -> np.ndarray:
    return gain * pixels


def _contrast(pixels: np.ndarray, factor: float, random: Generator) -> np.ndarray:
    mean = pixels.mean((0, 1), np.float64)
    return mean + factor * (pixels - mean)


def _jpeg(pixels: np.ndarray, quality: float, random: Generator) -> np.ndarray:
    """Compress three bands as a colour image, and any other number one by one."""
    values = (255 * pixels).round().clip(0, 255).astype(np.uint8)
    decoded = []
    for part in [values] if values.shape[2] == 3 else values.transpose(2, 0, 1):
        Image.fromarray(part).save(file := io.BytesIO(), 'JPEG', quality=int(quality))
        decoded.append(np.asarray(Image.open(file), np.float32))
    return np.dstack(decoded) / 255


def _pixelate(pixels: np.ndarray, block: float, random: Generator) -> np.ndarray:
    height, width = pixels.shape[:2]
    side = 1 + _length(pixels, block - 1)
    small = _resize(pixels, height / side, width / side, cv2.INTER_AREA)
    return _resize(small, height, width, cv2.INTER_NEAREST_EXACT)


#: Each effect, with its strength at each severity.
_EFFECTS: dict[str, tuple[Callable[..., np.ndarray], Sequence[float]]] = {
    'fog': (_fog, (0.3, 0.6, 0.9, 1.3, 1.8)),
    'rain': (_rain, (0.001, 0.002, 0.004, 0.008, 0.016)),
    'snow': (_snow, (0.002, 0.004, 0.008, 0.014, 0.024)),
    'defocus': (_defocus, (1, 2, 3, 4.5, 6.5)),
    'motion': (_motion, (4, 7, 11, 16, 24)),
    'noise': (_noise, (0.02, 0.04, 0.06, 0.1, 0.16)),
    'impulse': (_impulse, (0.003, 0.008, 0.02, 0.04, 0.08)),
    'dark': (_dark, (0.7, 0.5, 0.35, 0.22, 0.12)),
    'bright': (_bright, (1.4, 1.9, 2.6, 3.5, 5)),
    'contrast': (_contrast, (0.6, 0.45, 0.3, 0.2, 0.1)),
    'jpeg': (_jpeg, (30, 18, 12, 8, 5)),
    'pixelate': (_pixelate, (2, 3, 4, 6, 8)),
}
NAMES = tuple(_EFFECTS)


@dataclass(frozen=True)
class Corruption:
    """One of ``NAMES`` at one of ``SEVERITIES``, as a function of an image.

    Example:
        >>> Corruption('bright', 1)(np.uint8([[[10, 100, 200]]])).tolist()
        [[[14, 140, 255]]]
    """

    name: str
    severity: int

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            close = difflib.get_close_matches(self.name, NAMES, n=1)
            hint = f' (did you mean {close[0]}?)' if close else ''
            raise InputError(
                f'unknown corruption {self.name!r}{hint}: choose from {", ".join(NAMES)}, or all'
            )
        if self.severity not in SEVERITIES:
            raise InputError(f'the severity of {self.name} is from 1 to 5; got {self.severity}')

    def __str__(self) -> str:
        return f'{self.name}:{self.severity}'

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Corrupt pixels (H, W, C) on the scale from 0 to 255. Three bands are in RGB order.

        The pixels themselves are the seed. The result has their type, and a grey image stays grey.
        """
        pixels = np.ascontiguousarray(image, np.float32) / np.float32(255)
        random = np.random.default_rng([zlib.crc32(pixels.data), *self.name.encode()])
        if (pixels == pixels[..., :1]).all():
            pixels = pixels[..., :1].copy()
        effect, strengths = _EFFECTS[self.name]
        result = 255 * effect(pixels, strengths[self.severity - 1], random)
        # An image of more than 8 bits may have values beyond the range of the training images.
        result = result.clip(min(image.min(), 0), max(image.max(), 255))
        if image.dtype.kind != 'f':
            result = result.round()
        return np.broadcast_to(result, image.shape).astype(image.dtype, order='C')


def parse_corruptions(arguments: str | Iterable[str]) -> list[Corruption]:
    """Read ``NAME[:SEVERITY]`` arguments. The name ``all``, and no severity, stand for every one.

    Example:
        >>> [*map(str, parse_corruptions(['fog:3', 'noise']))]
        ['fog:3', 'noise:1', 'noise:2', 'noise:3', 'noise:4', 'noise:5']
    """
    chosen = []
    for argument in [arguments] if isinstance(arguments, str) else arguments:
        name, colon, severity = str(argument).strip().lower().partition(':')
        if colon and not severity.isdecimal():
            raise InputError(
                f'expected a corruption as NAME[:SEVERITY], such as fog:3, got {argument!r}'
            )
        severities = [int(severity)] if colon else SEVERITIES
        names = NAMES if name == 'all' else [name]
        chosen += [Corruption(one, level) for one in names for level in severities]
    return list(dict.fromkeys(chosen))


def corrupt(images: torch.Tensor) -> torch.Tensor:
    """Give each image (N, C, H, W), from 0 to 255, a corruption and severity that its pixels draw.

    Three bands are in RGB order. The work is done on the CPU, and the result is on the images'
    device. It is meant for ``Calibrator.update(..., corrupted=True)``.
    """
    if images.ndim != 4 or images.max() < _LOWEST_PEAK:
        raise InputError(
            'corrupt takes images (N, C, H, W) on the scale from 0 to 255: call it before you '
            'normalise them'
        )
    if images.shape[3] <= 4 < images.shape[1]:
        raise InputError(
            f'corrupt takes images (N, C, H, W), not {tuple(images.shape)}: permute them'
        )
    choices, results = parse_corruptions('all'), []
    for image in images.detach().permute(0, 2, 3, 1).float().cpu().numpy():
        results.append(choices[zlib.crc32(image.tobytes()) % len(choices)](image))
    result = torch.from_numpy(np.stack(results)).permute(0, 3, 1, 2)
    return (result if images.is_floating_point() else result.round()).to(images)
