"""An image with its label, and how the two line up."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmseg_hyp.data.images import Header, apply_orientation, read_header
from mmseg_hyp.data.labels import IdLabel
from mmseg_hyp.errors import InputError

#: The EXIF orientations that swap width and height.
_QUARTER_TURNS = (5, 6, 7, 8)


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
        """Return the class of each pixel of the upright image."""
        return self.align(self.label.read(), read_header(self.image))

    def align(self, labels: np.ndarray, header: Header) -> np.ndarray:
        """Turn and reduce labels as the image is, or refuse labels that are not the image's."""
        stored, orientation = header.shape, header.orientation
        upright = stored[::-1] if orientation in _QUARTER_TURNS else stored
        if labels.shape not in (stored, upright):
            raise InputError(
                f'{self.image} is {stored[1]}x{stored[0]}, but its label {self.label.path} is '
                f'{labels.shape[1]}x{labels.shape[0]}: restore the two, or remove them'
            )
        if labels.shape != upright:  # its size tells that it was drawn on the stored pixels
            labels = apply_orientation(labels, orientation)
        elif stored == upright and orientation in range(2, 9) and not self.label.is_upright:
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
