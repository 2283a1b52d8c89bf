"""The one decoder of image files, for training, testing, checking and prediction.

Shapes: H x W pixels of C bands. Values keep the type that they have in the file.
"""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageFile

from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.reading import check_size, open_image, reading

#: OpenCV, which resizes images in the pipelines, takes no more channels than this.
MAX_BANDS = 128
_TIFF_SIGNATURES = (b'II*\0', b'MM\0*', b'II+\0', b'MM\0+')
_JPEG_END = b'\xff\xd9'
_ALPHA_SAMPLES = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
_SEVERAL_PAGES = 'has several pages or frames: save one map of class ids'
#: For each EXIF orientation: whether to transpose, and then the steps along rows and columns.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}

# Both libraries log harmless remarks on colour profiles and private tags, once for every file.
logging.getLogger('imagecodecs').setLevel(logging.ERROR)
logging.getLogger('tifffile').setLevel(logging.CRITICAL)


@dataclass(frozen=True)
class Header:
    """An image's height and width as stored, and its EXIF orientation, which is 1 if upright."""

    shape: tuple[int, int]
    orientation: int


@dataclass(frozen=True)
class Raster:
    """The content of an image file.

    Attributes:
        pixels: (H, W, C). Colour is in RGB order.
        has_alpha: Whether the file marks its last band as transparency.
        palette: (colours, 4) RGBA, if the pixels are indices into it.
    """

    pixels: np.ndarray
    has_alpha: bool = False
    palette: np.ndarray | None = None


def read_image(path: Path, upright: bool = True) -> Raster:
    """Decode a photograph or a scan.

    A palette is applied, and transparency is dropped. A TIFF keeps its alpha band, because GDAL
    marks the near infrared of a four-band image as alpha: ``ImageFormat`` decides what it is.

    Args:
        path: The file.
        upright: Whether to apply the EXIF orientation.
    """
    with reading(path):
        if is_tiff(path):
            with tifffile.TiffFile(path) as tiff:
                if _holds_plain_samples(tiff):
                    return _read_tiff(tiff, upright)
        with open_image(path) as image:
            if _needs_libpng(image):
                pixels = _decode_png(path)
                pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1]
            elif (image.format, image.mode) == ('JPEG', 'RGB'):
                pixels = _decode_jpeg(path, image)
            elif image.mode in ('L', 'RGB', 'I', 'F') or image.mode.startswith('I;16'):
                pixels = _with_band_axis(np.asarray(image))
            else:
                pixels = np.asarray(image.convert('RGBA'))[..., :3]
            return Raster(apply_orientation(pixels, _orientation(image) if upright else 1))


def read_mask(path: Path) -> Raster:
    """Decode a mask, with its palette and its transparency. Call this within ``reading``."""
    if is_tiff(path):
        with tifffile.TiffFile(path) as tiff:
            band_axis = _band_axis(tiff)
            if band_axis is not None and tiff.series[0].axes[band_axis] != 'S':
                raise InputError(_SEVERAL_PAGES)
            if _holds_plain_samples(tiff) or _is_inverted_array(tiff):
                return _read_tiff(tiff, upright=True)
    with open_image(path) as image:
        if image.format == 'PNG' and getattr(image, 'is_animated', False):
            raise InputError(_SEVERAL_PAGES)
        if _needs_libpng(image):
            pixels = _decode_png(path)
            return Raster(pixels, has_alpha=pixels.shape[2] in (2, 4))
        pixels = _with_band_axis(np.asarray(image))
        if image.mode != 'P':
            return Raster(pixels, has_alpha=image.mode in ('LA', 'RGBA'))
        image.apply_transparency()
        palette = np.array(image.getpalette('RGBA'), np.uint8).reshape(-1, 4)
        return Raster(pixels, bool((palette[:, 3] < 255).any()), palette)


def read_header(path: Path) -> Header:
    """Read an image's size and orientation without decoding its pixels."""
    with reading(path):
        if is_tiff(path):
            with tifffile.TiffFile(path) as tiff:
                return _tiff_header(tiff)
        with open_image(path) as image:
            return _header(image)


def verify_8_bit(path: Path) -> Header | None:
    """Read an ordinary 8-bit image to its end, as cheaply as its format allows.

    Returns:
        Its header, or ``None`` for a TIFF or an image of more bits, which has to be decoded.
    """
    with reading(path):
        if is_tiff(path):
            return None
        with open_image(path) as image:
            if image.mode.startswith(('I', 'F')) or _is_16_bit_png(image):
                return None
            header = _header(image)
            if image.format == 'PNG':
                image.verify()
            else:
                image.draft('L', (1, 1))
                image.load()
            return header


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation to an array whose first two axes are rows and columns."""
    if orientation not in _ORIENTATIONS:
        return pixels
    transpose, row_step, column_step = _ORIENTATIONS[orientation]
    if transpose:
        pixels = pixels.swapaxes(0, 1)
    return np.ascontiguousarray(pixels[::row_step, ::column_step])


def is_tiff(path: Path) -> bool:
    with path.open('rb', buffering=0) as stream:
        return stream.read(4) in _TIFF_SIGNATURES


def _header(image: ImageFile.ImageFile) -> Header:
    return Header((image.height, image.width), _orientation(image))


def _orientation(image: ImageFile.ImageFile) -> int:
    # ``getexif`` would decode a whole PNG in search of the tag.
    if 'exif' not in image.info:
        return 1
    exif = Image.Exif()
    exif.load(image.info['exif'])
    return exif.get(ExifTags.Base.Orientation) or 1


def _is_16_bit_png(image: ImageFile.ImageFile) -> bool:
    return image.format == 'PNG' and any(';16' in str(tile[3]) for tile in image.tile)


def _needs_libpng(image: ImageFile.ImageFile) -> bool:
    """Pillow reduces a colour PNG of 16 bits to 8, and is slower on one of 8."""
    return image.format == 'PNG' and image.mode in ('LA', 'RGB', 'RGBA')


def _decode_png(path: Path) -> np.ndarray:
    return _with_band_axis(imagecodecs.png_decode(path.read_bytes()))


def _decode_jpeg(path: Path, image: Image.Image) -> np.ndarray:
    """Both give the same pixels. Pillow takes three times as long, but notices a truncated file."""
    content = path.read_bytes()
    return imagecodecs.jpeg8_decode(content) if content.endswith(_JPEG_END) else np.asarray(image)


def _with_band_axis(pixels: np.ndarray) -> np.ndarray:
    native = pixels.astype(pixels.dtype.newbyteorder('='), copy=False)
    return native[..., None] if native.ndim == 2 else native


def _holds_plain_samples(tiff: tifffile.TiffFile) -> bool:
    """Pillow converts the other kinds of TIFF: palettes, CMYK, YCbCr and fewer than 8 bits."""
    page: Any = tiff.pages.first
    if np.max(page.bitspersample) > 8 and page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
        return True
    plain = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
    return page.photometric in plain and np.min(page.bitspersample) >= 8


def _is_inverted_array(tiff: tifffile.TiffFile) -> bool:
    """Tell whether a mask's values are ids although its file asks to show 0 as white.

    That is how tifffile saves a boolean array. Pillow would invert the values.
    """
    page: Any = tiff.pages.first
    if page.photometric != tifffile.PHOTOMETRIC.MINISWHITE:
        return False
    return page.bitspersample == 8 or page.software.startswith('tifffile')


def _band_axis(tiff: tifffile.TiffFile) -> int | None:
    """Where the bands are in the first image of a TIFF, or ``None`` if it has only one."""
    series = tiff.series[0]
    axes, shape = series.axes, series.shape
    long_axes = [axis for axis, length in enumerate(shape) if length > 1 or axes[axis] in 'YX']
    if len(long_axes) == 2:
        return None
    if len(long_axes) > 3:
        raise InputError(
            f'is a stack of the shape {shape}: save each slice as a file, with all its bands'
        )
    first, _, last = long_axes
    if axes[last] in 'SC':
        return last
    # An array (H, W, C) that was saved without a description has become H pages of W x C.
    return last if axes[first] == 'Q' and shape[last] < shape[first] else first


def _tiff_header(tiff: tifffile.TiffFile) -> Header:
    shape, band_axis = tiff.series[0].shape, _band_axis(tiff)
    height, width = [length for axis, length in enumerate(shape) if axis != band_axis][-2:]
    bands = math.prod(shape) // max(height * width, 1)
    if bands > MAX_BANDS:
        raise InputError(f'has {bands} bands, which is past the limit of {MAX_BANDS}')
    check_size(width, height * math.ceil(bands / 4))
    page: Any = tiff.pages.first
    return Header((height, width), int(page.tags.valueof('Orientation', 1)))


def _read_tiff(tiff: tifffile.TiffFile, upright: bool) -> Raster:
    header, band_axis = _tiff_header(tiff), _band_axis(tiff)
    pixels = tiff.series[0].asarray()
    if pixels.dtype.kind not in 'buif':
        raise InputError(f'has values of the type {pixels.dtype}: save real numbers')
    if band_axis is not None:
        pixels = np.moveaxis(pixels, band_axis, -1)
    pixels = _with_band_axis(pixels.reshape(*header.shape, -1))
    page: Any = tiff.pages.first
    has_alpha = pixels.shape[2] in (2, 4) and any(
        sample in _ALPHA_SAMPLES for sample in page.extrasamples[-1:]
    )
    return Raster(apply_orientation(pixels, header.orientation if upright else 1), has_alpha)
