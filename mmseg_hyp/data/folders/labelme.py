"""LabelMe: a JSON file of shapes for each image."""

import base64
import functools
import io
import json
import math
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, ClassVar, Self

import numpy as np
from PIL import Image, ImageDraw

from mmseg_hyp.data.class_table import OPTIONAL_NAMES, ClassTable
from mmseg_hyp.data.directories import IMAGE_EXTENSIONS, Directories, NamedFiles
from mmseg_hyp.data.folders.base import (
    OUTSIDE_SPLITS,
    UNSPLIT,
    FolderFormat,
    files_outside,
    split_folders,
)
from mmseg_hyp.data.folders.groups import groups_among, node_keys
from mmseg_hyp.data.folders.shapes import ShapeLabel
from mmseg_hyp.data.label_tables import LabelTable
from mmseg_hyp.data.labels import LabelReport
from mmseg_hyp.data.layouts import REPEATED, UNSUPPORTED, Listing
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy, name_key
from mmseg_hyp.utils.reading import check_size, reading

#: The sizes, in pixels, at which LabelMe's own converter draws lines and points.
_LINE_WIDTH, _POINT_RADIUS = 10, 5
_FEWEST_POINTS = {
    'polygon': 3,
    'oriented_rectangle': 4,
    'rectangle': 2,
    'circle': 2,
    'line': 2,
    'linestrip': 2,
    'mask': 2,
    'point': 1,
}
#: The JSON files that are read, at most, to tell whether a folder is LabelMe's.
_PROBES = 8


@dataclass(frozen=True)
class LabelMeLabel(ShapeLabel):
    is_upright: ClassVar[bool] = True

    def read(self) -> np.ndarray:
        return self.inspect().labels

    def inspect(self) -> LabelReport:
        warnings = []
        with reading(self.path):
            document = json.loads(self.path.read_bytes())
            width, height = int(document['imageWidth']), int(document['imageHeight'])
            check_size(width, height)
            canvas = Image.fromarray(self.blank_canvas(height, width)).copy()
            shapes = document['shapes']
            for shape, value in zip(shapes, self.ids_of([s['label'] for s in shapes]), strict=True):
                kind = shape.get('shape_type') or 'polygon'
                if len(shape['points']) >= _FEWEST_POINTS.get(kind, math.inf):
                    _paint(canvas, kind, shape, value)
                else:
                    warnings.append(
                        f'{self.path}: a {kind} of {len(shape["points"])} point(s), called '
                        f'{shape["label"]!r}, has no area and is not painted'
                    )
            return LabelReport(self.table.map(np.asarray(canvas)), warnings)


def _paint(canvas: Image.Image, kind: str, shape: Mapping[str, Any], value: int) -> None:
    draw = ImageDraw.Draw(canvas)
    points = [(x, y) for x, y in shape['points']]
    if not np.isfinite(points).all():
        raise InputError(
            f'has a {kind} called {shape["label"]!r} with a point that is not a number'
        )
    xs, ys = zip(*points, strict=True)
    if kind == 'rectangle':
        draw.rectangle((min(xs), min(ys), max(xs), max(ys)), value)
    elif kind in ('circle', 'point'):
        radius = math.dist(points[0], points[1]) if kind == 'circle' else _POINT_RADIUS
        draw.ellipse((xs[0] - radius, ys[0] - radius, xs[0] + radius, ys[0] + radius), value)
    elif kind in ('line', 'linestrip'):
        draw.line(points, value, _LINE_WIDTH)
    elif kind == 'mask':
        with Image.open(io.BytesIO(base64.b64decode(shape['mask']))) as stored:
            inside = Image.fromarray(np.asarray(stored.convert('L')) > 0)
        canvas.paste(value, (int(min(xs)), int(min(ys))), inside)
    else:
        draw.polygon(points, value)


class LabelMeFolder(FolderFormat):
    name = 'LabelMe'
    has_shapes = True

    @classmethod
    def detect(cls, root: str, directories: Directories) -> Self | None:
        if not _holds_shapes(root, directories.walk(root)):
            return None
        # Look through the folders that unpacking has put around the splits.
        while not split_folders(root, directories) and len(directories.subfolders(root)) == 1:
            if _holds_shapes(root, directories.files(root)):
                break
            inner = f'{root}/{directories.subfolders(root)[0]}'
            if not any(
                file.rpartition('.')[2].lower() in IMAGE_EXTENSIONS
                for file in directories.walk(inner)
            ):
                break
            root = inner
        sources = {
            split: folder
            for split, folder in split_folders(root, directories).items()
            if _holds_shapes(folder, directories.walk(folder))
        }
        return cls(root, directories, sources or {UNSPLIT: root})

    def list_source(self, source: str) -> Listing:
        files = self.directories.walk(source)
        images = NamedFiles(source, files, IMAGE_EXTENSIONS)
        labels = NamedFiles(source, files, ['json'])
        paths = dict(labels.paths)
        lone_images = {name for name in images.paths if name not in paths}
        for name in sorted(labels.paths.keys() - images.paths.keys()):
            if partner := _named_image(name, Path(paths[name]), lone_images):
                lone_images.remove(partner)
                paths[partner] = paths.pop(name)
        others = set(images.others) & set(labels.others)
        unused = {REPEATED: images.repeats + labels.repeats}
        unused[UNSUPPORTED] = [path for path in others if not self.describes_data(path)]
        if source != self.root:
            outside = files_outside(self.root, list(self.sources.values()), self.directories)
            unused[OUTSIDE_SPLITS] = [path for path in outside if not self.describes_data(path)]
        return Listing(images.paths, paths, unused)

    def class_table(self, tree: Hierarchy | None) -> ClassTable:
        """With a hierarchy, a bad file or an unknown name is left for the check to report."""
        if tree is None:
            return ClassTable(dict(enumerate(self._shape_names())))
        if len(tree.levels) > 1:
            known = (node_keys(tree) - OPTIONAL_NAMES) | set(map(name_key, tree.classes))
            names = self._shape_names(skips_bad_files=True)
            names = [name for name in names if name_key(name) in known]
            if groups_among(names, tree):
                return ClassTable(dict(enumerate(names)))
        return ClassTable(dict(enumerate(tree.classes)))

    def _shape_names(self, skips_bad_files: bool = False) -> list[str]:
        """Each name that a shape has, in alphabetical order."""
        names: dict[str, str] = {}
        for listing in map(self.stored, self.sources):
            for path in (Path(listing.labels[name]) for name in listing.paired):
                with suppress(InputError) if skips_bad_files else nullcontext(), reading(path):
                    status = path.stat()
                    for name in _names_in(path, status.st_size, status.st_ctime_ns):
                        names.setdefault(name_key(name), name)
        return [names[key] for key in sorted(names)]

    def label(self, name: str, path: str, table: LabelTable, classes: ClassTable) -> LabelMeLabel:
        return LabelMeLabel(Path(path), table, classes)


@functools.lru_cache(maxsize=1 << 16)
def _names_in(path: Path, size: int, changed: int) -> tuple[str, ...]:
    """The size and the time keep the cache from serving a file that has changed."""
    shapes = json.loads(path.read_bytes())['shapes']
    return tuple(dict.fromkeys(' '.join(shape['label'].split()) for shape in shapes))


def _holds_shapes(folder: str, files: Sequence[str]) -> bool:
    documents = sorted(file for file in files if file.lower().endswith('.json'))
    return any(b'"shapes"' in Path(folder, file).read_bytes() for file in documents[:_PROBES])


def _named_image(name: str, path: Path, images: set[str]) -> str | None:
    """The image that a file names in ``imagePath``, for one that does not lie beside its image."""
    try:
        named = PureWindowsPath(json.loads(path.read_bytes())['imagePath'])
    except (ValueError, LookupError, TypeError):
        return None
    target = posixpath.normpath(posixpath.join(posixpath.dirname(name), named.as_posix()))
    if (stem := target.rpartition('.')[0]) in images:
        return stem
    # The path may be that of the machine on which the image was labelled.
    same_name = [image for image in images if image.rpartition('/')[2] == named.stem]
    return same_name[0] if len(same_name) == 1 else None
