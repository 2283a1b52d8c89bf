"""An image that is brought to a model's format one part at a time.

As float32 with three bands, a 16-bit grey image takes six times the memory of its file's pixels.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np
import torch

from mmseg_hyp.data.image_format import ImageFormat, as_picture
from mmseg_hyp.data.images import Raster
from mmseg_hyp.ops.chunks import chunk_length, slices


@dataclass(frozen=True)
class ConvertedImage:
    """Stands for ``image_format.convert(raster)``, an array (H, W, bands)."""

    raster: Raster
    image_format: ImageFormat

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.raster.pixels.shape[:2], self.image_format.bands)

    def __getitem__(self, window: tuple[slice, slice]) -> np.ndarray:
        """Convert some rows and columns."""
        part = dataclasses.replace(self.raster, pixels=self.raster.pixels[window])
        return self.image_format.convert(part)


def picture_of(image: ConvertedImage | np.ndarray) -> np.ndarray:
    """Return a new array with ``as_picture`` of a converted image."""
    height, width, bands = image.shape
    picture = np.empty((height, width, 3), np.uint8)
    for rows in slices(height, chunk_length(width * bands, torch.device('cpu'))):
        picture[rows] = as_picture(image[rows, :])
    return picture
