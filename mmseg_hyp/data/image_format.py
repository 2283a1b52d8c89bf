"""The bands and the range of values that a model takes, and how an image is brought to them.

Shapes: H x W pixels of C bands.
"""

import collections
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from mmseg_hyp.data.images import Header, Raster, read_header, read_image, verify_8_bit
from mmseg_hyp.errors import InputError, abbreviate

#: The share of a band's darkest and brightest pixels, such as dead ones, that its range leaves out.
_OUTLIERS = 0.001
#: The values at each end of a band that may be codes, such as -9999 and -32768 for "no data".
_SPECIAL_VALUES = 3
_SAMPLED_PIXELS = 1 << 16
#: Values are clipped this many widths of the range beyond its ends, which tames "no data" values.
_CLIP_WIDTHS = 2
#: An image whose values span this many widths of the range is on another scale.
_FAR_WIDER = 20
#: Dropping the low byte leaves fewer than 16 grey levels of a 16-bit image with a smaller span.
_SMALLEST_16_BIT_SPAN = 4096


class ImageSummary(NamedTuple):
    """What has to be known of an image to choose a format for it, or to refuse it.

    Attributes:
        dtype: The name of its values' type.
        bands: The number of bands, with a TIFF's alpha band.
        has_alpha: Whether the last band is marked as transparency.
        alpha_varies: Whether that band has more than the two values of a cut-out.
        extremes: The smallest and largest value. It is empty for an 8-bit image.
        ranges: The low and high end of each band's usual values. It is empty likewise.
    """

    dtype: str = 'uint8'
    bands: int = 3
    has_alpha: bool = False
    alpha_varies: bool = False
    extremes: Sequence[float] = ()
    ranges: Sequence[Sequence[float]] = ()

    @classmethod
    def of(cls, image: Raster) -> 'ImageSummary':
        height, width, bands = image.pixels.shape
        step = math.ceil(math.sqrt(height * width / _SAMPLED_PIXELS))
        sample = image.pixels[::step, ::step].reshape(-1, bands)
        alpha_varies = image.has_alpha and len(np.unique(sample[:, -1])) > 2
        summary = cls(sample.dtype.name, bands, image.has_alpha, alpha_varies)
        if sample.dtype == np.uint8:
            return summary
        colours = sample[:, : summary.colour_bands]
        finite = colours[np.isfinite(colours)]
        extremes = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
        return summary._replace(extremes=extremes, ranges=[_usual_range(band) for band in sample.T])

    @property
    def colour_bands(self) -> int:
        """The number of bands without the alpha band."""
        return self.bands - 1 if self.has_alpha else self.bands


def _usual_range(band: np.ndarray) -> tuple[float, float]:
    values = band[np.isfinite(band)]
    if not values.size:
        return 0.0, 0.0
    # "No data" and saturation can cover much of an image, and are always an extreme value.
    distinct = np.unique(values)
    extremes = _SPECIAL_VALUES if len(distinct) > 20 * _SPECIAL_VALUES else 1
    inner = values[(values > distinct[extremes - 1]) & (values < distinct[-extremes])]
    if inner.size:
        low, high = np.quantile(inner.astype(np.float64), [_OUTLIERS, 1 - _OUTLIERS]).tolist()
        if low < high:
            return low, high
    return float(values.min()), float(values.max())


def inspect_image(path: Path) -> tuple[Header, ImageSummary]:
    """Read a whole image, so that a damaged one is found, and describe it."""
    if header := verify_8_bit(path):
        return header, ImageSummary()
    return read_header(path), ImageSummary.of(read_image(path))


@dataclass(frozen=True)
class ImageFormat:
    """The images that a model takes. By default they are 8-bit RGB.

    Attributes:
        bands: The model's input channels. A grey image is repeated to fill three.
        low: For images of more than 8 bits: each band's value that becomes 0.
        high: Each band's value that becomes 255.
        recorded: Whether this is known from the training data. If it is not, any image that can
            be reduced to 8-bit RGB is taken.

    Example:
        >>> scan = Raster(np.array([[[1000], [1100]]], np.uint16))
        >>> ImageFormat.fit([ImageSummary.of(scan)]).convert(scan)[..., 0]
        array([[  0., 255.]], dtype=float32)
    """

    bands: int = 3
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    recorded: bool = True

    @classmethod
    def fit(cls, images: Sequence[ImageSummary]) -> 'ImageFormat':
        """Choose the format of a training set. Images that do not suit it are refused later."""
        if len({image.bands for image in images}) == 1 and any(i.alpha_varies for i in images):
            bands = images[0].bands
        else:
            counts = collections.Counter(image.colour_bands for image in images)
            bands = counts.most_common(1)[0][0]
        bands = 3 if bands == 1 else bands
        if any(image.dtype == 'uint8' for image in images):
            return cls(bands)

        usable = [image for image in images if cls(bands)._kept_bands(image)]
        ranges = np.array(
            [np.broadcast_to(i.ranges[: cls(bands)._kept_bands(i)], (bands, 2)) for i in usable]
        )
        lows, highs = [], []
        for band in ranges.swapaxes(0, 1):
            varying = band[band[:, 0] < band[:, 1]]  # a blank tile tells nothing about the range
            ends = varying if len(varying) else band
            low, high = float(ends.min()), float(ends.max())
            lows.append(low)
            highs.append(high if high > low else low + 1)
        return cls(bands, tuple(lows), tuple(highs))

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any] | None) -> 'ImageFormat':
        """The inverse of :meth:`to_settings`. ``None`` stands for a model that recorded none."""
        if settings is None:
            return cls(recorded=False)
        low, high = (tuple(map(float, settings.get(end, ()))) for end in ('low', 'high'))
        return cls(int(settings.get('bands', 3)), low, high)

    def to_settings(self) -> dict[str, Any] | None:
        """Plain values, for a config or a checkpoint."""
        if not self.recorded:
            return None
        return {'bands': self.bands, 'low': list(self.low), 'high': list(self.high)}

    def __str__(self) -> str:
        if not self.low:
            return f'{self.bands} bands of 8 bits'
        ranges = (f'{low:g} to {high:g}' for low, high in zip(self.low, self.high, strict=True))
        return f'{self.bands} bands, with values from {abbreviate(list(dict.fromkeys(ranges)), 4)}'

    @property
    def is_8_bit_rgb(self) -> bool:
        return self.bands == 3 and not self.low

    @property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The values (C,) at which each band is clipped before it is scaled."""
        low, high = np.array(self.low), np.array(self.high)
        reach = _CLIP_WIDTHS * (high - low)
        return low - reach, high + reach

    def problem(self, image: ImageSummary) -> str | None:
        """Why :meth:`convert` would misread an image, as the rest of a sentence about it."""
        if not self._kept_bands(image):
            return (
                f'has {image.bands} band(s), but the model takes {self.bands}: give all images '
                'the bands of the training images'
            )
        if self.low:
            return self._range_problem(image)
        if image.dtype == 'uint8':
            return None
        low, high = image.extremes
        too_narrow = 0 < high - low < _SMALLEST_16_BIT_SPAN and (low % 257 or high % 257)
        if not self.recorded:
            too_narrow = too_narrow and low // 256 == high // 256
        if image.dtype != 'uint16' or too_narrow:
            return (
                f'has {image.dtype} values from {low:g} to {high:g}, but the model takes 8-bit '
                'images: convert it to 8 bits, or train a segmentation model on such images only'
            )
        return None

    def _range_problem(self, image: ImageSummary) -> str | None:
        trained = f'the model was trained on values from {min(self.low):g} to {max(self.high):g}'
        advice = 'give it images on the scale of the training images'
        if image.dtype == 'uint8':
            # Float files often hold the values of an 8-bit image.
            if min(self.low) >= 0 and 64 <= max(self.high) <= 255:
                return None
            return f'has 8 bits, but {trained}: {advice}'
        low, high = image.extremes
        floor, ceiling = self.limits
        width = max(self.high) - min(self.low)
        all_clipped = low > ceiling.max() or high < floor.min()
        far_wider = all(end - start > _FAR_WIDER * width for start, end in image.ranges)
        normalised = image.dtype.startswith('float') and 0 <= low < high <= 1 and width > 100
        if low < high and (all_clipped or far_wider or normalised):
            return f'has values from {low:g} to {high:g}, but {trained}: {advice}'
        return None

    def _kept_bands(self, image: ImageSummary) -> int:
        """How many of an image's bands are used, or 0 if it has the wrong number."""
        if image.bands == self.bands:
            return self.bands
        if image.colour_bands == self.bands or (image.colour_bands, self.bands) == (1, 3):
            return image.colour_bands
        return 3 if image.bands == 4 and not self.recorded else 0

    def convert(self, image: Raster) -> np.ndarray:
        """Return (H, W, bands) on the scale from 0 to 255: uint8, or float32 with a range."""
        pixels = image.pixels
        kept = self._kept_bands(ImageSummary(bands=pixels.shape[2], has_alpha=image.has_alpha))
        if not kept or (not self.low and pixels.dtype not in (np.uint8, np.uint16)):
            raise InputError(str(self.problem(ImageSummary.of(image))))
        pixels = pixels[..., :kept]
        if kept < self.bands:
            pixels = pixels.repeat(self.bands, axis=2)
        if not self.low:
            return (pixels >> 8).astype(np.uint8) if pixels.dtype == np.uint16 else pixels
        with np.errstate(over='ignore'):
            return self.scale(torch.from_numpy(pixels.astype(np.float32))).numpy()

    def scale(self, values: torch.Tensor) -> torch.Tensor:
        """Map float32 values (..., bands) from their range to 0 to 255. ONNX files run this too."""
        low, high = torch.tensor(self.low), torch.tensor(self.high)
        floor, ceiling = (torch.tensor(limit.tolist()) for limit in self.limits)
        clipped = torch.where(values.isnan(), low, values).clamp(floor, ceiling)
        return (clipped - low) * (255 / (high - low))

    def read(self, path: Path, upright: bool = True) -> np.ndarray:
        """Decode a file and :meth:`convert` it, or refuse it by name."""
        image = read_image(path, upright)
        if problem := self.problem(ImageSummary.of(image)):
            raise InputError(f'{path} {problem}')
        return self.convert(image)


def as_picture(pixels: np.ndarray) -> np.ndarray:
    """The first three bands of converted pixels, as 8-bit RGB to look at."""
    if pixels.shape[2] != 3:
        pixels = pixels[..., [0, 1, min(2, pixels.shape[2] - 1)]]
    if pixels.dtype != np.uint8:
        pixels = pixels.clip(0, 255).round().astype(np.uint8)
    return np.ascontiguousarray(pixels)


def read_picture(path: Path) -> np.ndarray:
    """Any image as 8-bit RGB (H, W, 3) to look at, stretched over its own range if it has one."""
    image = read_image(path)
    return as_picture(ImageFormat.fit([ImageSummary.of(image)]).convert(image))
