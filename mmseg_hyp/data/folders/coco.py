"""COCO's JSON, with polygons and run-length encoded masks."""

import functools
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np
from pycocotools import mask as rle

from mmseg_hyp.data.class_table import ClassTable
from mmseg_hyp.data.directories import IMAGE_EXTENSIONS, Directories, NamedFiles
from mmseg_hyp.data.folders.base import UNSPLIT, FolderFormat, split_called, split_folders
from mmseg_hyp.data.folders.shapes import ShapeLabel
from mmseg_hyp.data.label_tables import LabelTable
from mmseg_hyp.data.labels import LabelReport
from mmseg_hyp.data.layouts import ABSENT, Listing
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy, name_key
from mmseg_hyp.utils.reading import check_size, reading

#: The files of COCO's other tasks, which exporters write beside the instances.
_OTHER_TASKS = ('captions', 'image_info', 'labels_', 'panoptic', 'person_keypoints', 'stuff')
_NO_GROUP = ('', 'none')
#: The coordinates of the smallest polygon.
_TRIANGLE = 6


@dataclass(frozen=True)
class _Frame:
    """One image's entry: its size, and the class and segmentation of each annotation."""

    height: int
    width: int
    shapes: list[tuple[str, Any]]


@dataclass(frozen=True)
class _Document:
    """One annotation file: its images by file name, and the supercategory of each category."""

    frames: dict[str, _Frame]
    categories: dict[str, str]


def _read_document(path: Path) -> _Document:
    status = path.stat()
    return _parse_document(path, status.st_size, status.st_ctime_ns)


@functools.lru_cache(maxsize=8)
def _parse_document(path: Path, size: int, changed: int) -> _Document:
    """The size and the time keep the cache from serving a file that has changed."""
    with reading(path):
        content = json.loads(path.read_bytes())
        names = _category_names(content['categories'])
        by_id: dict[Any, _Frame] = {}
        frames: dict[str, _Frame] = {}
        for image in content['images']:
            name = str(image['file_name']).replace('\\', '/').removeprefix('./')
            if image['id'] in by_id or name in frames:
                raise InputError(f'lists the image {name} or its id {image["id"]} twice')
            frames[name] = by_id[image['id']] = _Frame(
                int(image['height']), int(image['width']), []
            )
        for annotation in content.get('annotations', ()):
            for key, known in (('image_id', by_id), ('category_id', names)):
                if annotation[key] not in known:
                    raise InputError(
                        f'has an annotation with the unknown {key} {annotation[key]!r}'
                    )
            shape = names[annotation['category_id']], annotation.get('segmentation')
            by_id[annotation['image_id']].shapes.append(shape)
        groups = {names[c['id']]: str(c.get('supercategory') or '') for c in content['categories']}
    if not content.get('annotations'):  # a test split whose labels are not published
        frames = {}
    return _Document(frames, groups)


def _category_names(categories: Sequence[Mapping[str, Any]]) -> dict[Any, str]:
    names: dict[Any, str] = {}
    for category in categories:
        name = '' if category['name'] is None else ' '.join(str(category['name']).split())
        if not name:
            raise InputError(f'has no name for the category {category["id"]!r}')
        if names.setdefault(category['id'], name) != name:
            raise InputError(
                f'gives the category id {category["id"]!r} to both {names[category["id"]]!r} and '
                f'{name!r}'
            )
    return names


@dataclass(frozen=True)
class CocoLabel(ShapeLabel):
    """The annotations of the image ``name``, rasterised by COCO's own library."""

    name: str
    frame: _Frame

    def inspect(self) -> LabelReport:
        warnings = [
            f'{self.path}: a polygon of {len(points) // 2} point(s) for a {name!r} in {self.name} '
            'has no area and is not painted'
            for name, segmentation in self.frame.shapes
            for points in _polygons(segmentation)
            if len(points) < _TRIANGLE
        ]
        return LabelReport(self.read(), warnings)

    def read(self) -> np.ndarray:
        frame = self.frame
        with reading(self.path):
            check_size(frame.width, frame.height)
            canvas = self.blank_canvas(frame.height, frame.width)
            ids = self.ids_of([name for name, _ in frame.shapes])
            shapes = zip(ids, frame.shapes, strict=True)
            # Merging the neighbours of one class first saves decoding each at the image's size.
            for value, group in itertools.groupby(shapes, key=lambda shape: shape[0]):
                parts = [part for _, shape in group for part in self._encode(*shape)]
                if parts:
                    canvas.T[rle.decode(rle.merge(parts)).T.view(bool)] = value
            return self.table.map(canvas)

    def _encode(self, name: str, segmentation: Any) -> list[Any]:
        height, width = self.frame.height, self.frame.width
        if not segmentation or not isinstance(segmentation, list | Mapping):
            raise InputError(
                f'has only a box for a {name!r} in {self.name}, with no polygon or mask: export '
                'the segmentation, or remove that annotation'
            )
        if isinstance(segmentation, Mapping):
            if list(segmentation['size']) != [height, width]:
                raise InputError(
                    f'has a mask of the height and width {segmentation["size"]} for {self.name}, '
                    f'which has {[height, width]}'
                )
            if isinstance(segmentation['counts'], str):
                rle.decode(segmentation)  # unlike merging, this refuses runs past the image's end
                return [segmentation]
            if sum(segmentation['counts']) != height * width:
                raise InputError(f'has a mask for {self.name} whose runs do not fill the image')
            return [rle.frPyObjects(segmentation, height, width)]
        # The library would take two points for a box, and walks along an edge pixel by pixel.
        polygons = [points for points in _polygons(segmentation) if len(points) >= _TRIANGLE]
        if any(0 < np.abs(points).max() <= 1 and np.mod(points, 1).any() for points in polygons):
            raise InputError(
                f'has a polygon for {self.name} with coordinates from 0 to 1: give them in pixels'
            )
        if not all(np.abs(points).max() < 10 * max(height, width) for points in polygons):
            raise InputError(f'has a polygon far outside {self.name}')
        return rle.frPyObjects(polygons, height, width) if polygons else []


def _polygons(segmentation: Any) -> list[Any]:
    """Return the lists of coordinates in a segmentation. A run-length encoded mask has none."""
    if not segmentation or not isinstance(segmentation, list):
        return []
    return segmentation if isinstance(segmentation[0], list) else [segmentation]


class CocoFolder(FolderFormat):
    """The annotation files are in ``annotations``, in each split's folder, or at the top."""

    name = 'COCO'
    has_shapes = True

    def __init__(self, root: str, directories: Directories, sources: Mapping[str, Any]) -> None:
        super().__init__(root, directories, sources)
        self._frames: dict[tuple[str, str], tuple[str, _Frame]] = {}

    @classmethod
    def detect(cls, root: str, directories: Directories) -> Self | None:
        sources: dict[str, list[Path]] = {}
        for split, folder in split_folders(root, directories).items():
            if paths := _annotation_files(folder, directories):
                sources[split] = paths
        if sources:
            return cls(root, directories, sources)
        annotations = directories.child(root, 'annotations')
        paths = _annotation_files(annotations, directories) if annotations else []
        for path in paths or _annotation_files(root, directories):
            splits = filter(None, map(split_called, re.split(r'[_.\- ]', path.stem)))
            sources.setdefault(next(splits, UNSPLIT), []).append(path)
        if len(sources) > 1 and UNSPLIT in sources:
            raise InputError(
                f'{sources[UNSPLIT][0]} is named after no split, while other annotation files '
                'are: put train, val or test into its name, or move it away'
            )
        return cls(root, directories, sources) if sources else None

    def list_source(self, source: list[Path]) -> Listing:
        images: dict[str, str] = {}
        labels: dict[str, str] = {}
        absent, unlisted = [], []
        for path in source:
            frames = _read_document(path).frames
            folder, paths = self._find_images(path, list(frames))
            for file, frame in frames.items():
                name = file.rpartition('.')[0] if len(source) == 1 else f'{path.stem}/{file}'
                name = file if name in images else name
                if file in paths:
                    images[name], labels[name] = paths[file], str(path)
                    self._frames[str(path), name] = file, frame
                else:
                    absent.append(f'{file} in {path}')
            if folder:
                files = NamedFiles(folder, self.directories.walk(folder), IMAGE_EXTENSIONS)
                used = self._listed_names
                present = [*files.paths.values(), *files.repeats]
                unlisted += [file for file in present if file.rpartition('/')[2] not in used]
        return Listing(
            images, labels, {ABSENT: absent, 'images_that_no_annotation_file_lists': unlisted}
        )

    @functools.cached_property
    def _listed_names(self) -> set[str]:
        return {file.rpartition('/')[2] for document in self._documents for file in document.frames}

    def _find_images(self, path: Path, files: Sequence[str]) -> tuple[str | None, dict[str, str]]:
        """The folder that holds most of a file's images, and the path of each that it holds."""
        subset = path.stem.removeprefix('instances_')
        tops = [self.directories.child(self.root, 'images', 'JPEGImages'), self.root]
        if str(path.parent) != self.root:
            tops = [self.directories.child(str(path.parent), 'images'), *tops]
        names = [subset, *(word for word in re.split(r'[_.\- ]', subset) if split_called(word))]
        folders = [str(path.parent)] if split_called(path.parent.name) else []
        for top in filter(None, tops):
            folders += filter(None, [self.directories.child(top, *names), top])

        best: tuple[str | None, dict[str, str]] = None, {}
        for folder in folders:
            present = set(self.directories.walk(folder))
            # Some tools write the path that an image had on their own machine.
            below = {file: file if file in present else PurePosixPath(file).name for file in files}
            if len(set(below.values())) < len(below):
                below = {file: file for file in files}
            paths = {file: f'{folder}/{name}' for file, name in below.items() if name in present}
            if len(paths) > len(best[1]):
                best = folder, paths
            if len(paths) == len(files):
                break
        return best

    @functools.cached_property
    def _documents(self) -> list[_Document]:
        return [_read_document(path) for paths in self.sources.values() for path in paths]

    def class_table(self, tree: Hierarchy | None) -> ClassTable:
        """Categories that nothing uses, such as the parent that Roboflow adds, are no classes."""
        frames = (frame for document in self._documents for frame in document.frames.values())
        used = {name for frame in frames for name, _ in frame.shapes}
        names = {name_key(name): name for name in self.groups() if name in used}
        return ClassTable(dict(enumerate(names.values())))

    def groups(self) -> dict[str, str]:
        groups = {
            name: '' if name_key(group) in _NO_GROUP else group
            for document in self._documents
            for name, group in document.categories.items()
        }
        named = set(filter(None, groups.values()))
        # Roboflow puts every class under one more category, which is named after the project.
        return dict.fromkeys(groups, '') if len(named) == 1 and named <= set(groups) else groups

    def label(self, name: str, path: str, table: LabelTable, classes: ClassTable) -> CocoLabel:
        return CocoLabel(Path(path), table, classes, *self._frames[path, name])


def _annotation_files(folder: str, directories: Directories) -> list[Path]:
    names = sorted(name for name in directories.files(folder) if name.lower().endswith('.json'))
    instances = [name for name in names if name.startswith('instances')]
    stuff = [name for name in names if name.startswith('stuff')]
    others = [name for name in names if not name.startswith(_OTHER_TASKS)]
    for candidates in (instances, others, stuff):
        paths = [Path(folder, name) for name in candidates]
        if candidates is not others and paths:
            return paths
        # LabelMe has a JSON file for each image, and the first few show that they are not COCO's.
        if any(map(_is_coco, paths[:4])):
            return list(filter(_is_coco, paths))
    return []


def _is_coco(path: Path) -> bool:
    if path.name.endswith('.coco.json'):
        return True
    content = path.read_bytes()
    return b'"categories"' in content and b'"images"' in content
