"""The file formats of labels. Each is read as uint8 class indices of shape (H, W)."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image, ImageDraw

from mmseg_hyp.data.label_tables import IGNORED, LabelTable, run_length_encode
from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.reading import check_size, open_image, read_grey, reading


@dataclass(frozen=True)
class LabelReport:
    """A label map, with the details that a dataset check needs.

    Attributes:
        labels: (H, W) class indices.
        warnings: Messages about the content that was skipped while reading.
        conventions: How the file encodes its classes, such as the colour of a palette index. All
            files of a dataset must agree on the value of each key.
    """

    labels: np.ndarray
    warnings: Sequence[str] = ()
    conventions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class IdLabel:
    """A PNG of ids. A palette PNG is read by index, never by colour."""

    path: Path
    table: LabelTable
    #: Whether labels of this kind are known to be drawn on the image after its EXIF rotation.
    is_upright: ClassVar[bool] = False

    @property
    def files(self) -> tuple[Path, ...]:
        """The files that the label is made from."""
        return (self.path,)

    def read(self) -> np.ndarray:
        """Read the label as uint8 class indices, (H, W)."""
        with reading(self.path):
            return self.table.map(read_grey(self.path))

    def inspect(self) -> LabelReport:
        """Read the label, and collect any warnings about it."""
        return LabelReport(self.read())


@dataclass(frozen=True)
class MaskedLabel(IdLabel):
    """A PNG of ids, with a second PNG whose non-zero pixels are ignored."""

    mask: Path

    @property
    def files(self) -> tuple[Path, ...]:
        return self.path, self.mask

    def read(self) -> np.ndarray:
        labels = super().read()
        with reading(self.mask):
            labels[read_grey(self.mask) != 0] = IGNORED
        return labels


@dataclass(frozen=True)
class PolygonLabel(IdLabel):
    """A JSON file of IDD polygons, which are rasterised by the rules of the IDD devkit."""

    def read(self) -> np.ndarray:
        with reading(self.path):
            size, polygons = self._parse()
            check_size(*size)
            canvas = Image.new('L', size, IGNORED)
            draw = ImageDraw.Draw(canvas)
            for name, points in polygons:
                if name in self.table.by_name:
                    draw.polygon(points, fill=self.table.by_name[name])
        return np.array(canvas)

    def inspect(self) -> LabelReport:
        labels = self.read()
        # The official files use 'ground', which the devkit does not know either.
        unknown = {name for name, _ in self._parse()[1]} - {*self.table.by_name, 'ground'}
        warnings = [
            f'{self.path}: polygons of the unknown name {name!r} are not painted; rename them '
            'if they are of a known class'
            for name in sorted(unknown)
        ]
        return LabelReport(labels, warnings)

    def _parse(self) -> tuple[tuple[int, int], list[tuple[str, list[tuple[float, float]]]]]:
        """Return the image's width and height, and the name and points of each polygon."""
        document = json.loads(self.path.read_bytes())
        polygons = []
        for item in document['objects']:
            points = item.get('polygon') or ()
            if len(points) >= 3 and not item.get('deleted'):
                name = item['label']
                label_name = name if name in self.table.by_name else str(name).removesuffix('group')
                polygons.append((label_name, [(x, y) for x, y in points]))
        return (int(document['imgWidth']), int(document['imgHeight'])), polygons


@dataclass(frozen=True)
class PanopticLabel(IdLabel):
    """A COCO panoptic PNG, in which R + 256 G + 65536 B is the id of a pixel's segment.

    Attributes:
        categories: The category id of each segment, or ``None`` if the index omits this file.
        index: The path of the index, ``panoptic.json``.
    """

    categories: Mapping[int, int] | None
    index: Path

    @property
    def files(self) -> tuple[Path, ...]:
        return self.path, self.index

    def read(self) -> np.ndarray:
        with reading(self.path):
            if self.categories is None:
                raise InputError('is not in panoptic.json: use the two from the same release')
            with open_image(self.path) as image:
                colours = image if image.mode == 'RGB' else image.convert('RGB')
                segments = np.frombuffer(colours.tobytes('raw', 'RGBX'), '<u4')
            values, lengths = run_length_encode(segments)
            present, inverse = np.unique(values & 0xFFFFFF, return_inverse=True)
            if self.categories and self.categories.keys().isdisjoint(present.tolist()):
                raise InputError(
                    'has none of the segments that panoptic.json lists for it: use the two from '
                    'the same release'
                )
            ids = np.array([self.categories.get(segment, 0) for segment in present.tolist()])
            labels = self.table.map(ids)[inverse].repeat(lengths)
        return labels.reshape(image.height, image.width)
