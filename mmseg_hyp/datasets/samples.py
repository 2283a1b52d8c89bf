"""An image with its label, and how the two line up."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from mmseg_hyp.datasets.labels import IdLabel
from mmseg_hyp.errors import InputError
from mmseg_hyp.inputs import open_image, reading

#: The EXIF orientations that swap width and height, and the turn that each asks for.
_QUARTER_TURNS = {
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Sample:
    """One image of a dataset.

    Attributes:
        image: The image file.
        label: Its label.
        halved: Image and label are used at half their width and height.
    """

    image: Path
    label: IdLabel
    halved: bool = False

    def read_label(self) -> np.ndarray:
        """Return the class of each pixel of the image as OpenCV shows it: turned by its EXIF."""
        labels = self.label.read()
        with reading(self.image), open_image(self.image) as image:
            exif = Image.Exif()
            exif.load(image.info.get('exif', b''))
            stored, orientation = (image.height, image.width), exif.get(ExifTags.Base.Orientation)

        turn = _QUARTER_TURNS.get(orientation or 1)
        if labels.shape not in (stored, stored[::-1] if turn else stored):
            raise InputError(
                f'{self.image} is {stored[1]}x{stored[0]}, but its label {self.label.path} is '
                f'{labels.shape[1]}x{labels.shape[0]}: restore the two, or remove them'
            )
        # After a quarter turn, the label's size tells which way up it was drawn.
        if turn and stored[0] != stored[1]:
            if labels.shape == stored:
                labels = np.array(Image.fromarray(labels).transpose(turn))
        elif orientation in range(2, 9):
            raise InputError(
                f'{self.image} has an EXIF rotation ({orientation}), and nothing tells whether '
                'its label does too: turn the pixels to match the label, and remove the tag'
            )
        if self.halved:
            rows, columns = (np.arange(half(side)) * side // half(side) for side in labels.shape)
            labels = labels[rows].take(columns, axis=1)
        return labels


def half(side: int) -> int:
    """An image's height or width after halving."""
    return max(side // 2, 1)
