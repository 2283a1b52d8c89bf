"""Pascal VOC's folders, which CVAT's mask exports and ``labelme2voc`` share."""

import re
from functools import cached_property
from pathlib import Path
from typing import Self

from mmseg_hyp.data.class_table import ClassTable, voc_colours
from mmseg_hyp.data.directories import IMAGE_EXTENSIONS, MASK_EXTENSIONS, Directories, NamedFiles
from mmseg_hyp.data.folders.base import (
    OUTSIDE_SPLITS,
    UNSPLIT,
    FolderFormat,
    pair,
    split_called,
)
from mmseg_hyp.data.layouts import ABSENT, Listing
from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.hierarchy import Hierarchy, name_key
from mmseg_hyp.utils.reading import read_text

_CLASSES = (
    'background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse '
    'motorbike person pottedplant sheep sofa train tvmonitor'
)


class VOCFolder(FolderFormat):
    """``JPEGImages``, ``SegmentationClass``, and lists of names in ``ImageSets/Segmentation``."""

    name = 'Pascal VOC'

    @classmethod
    def detect(cls, root: str, directories: Directories) -> Self | None:
        if not directories.child(root, 'SegmentationClass'):
            return None
        if not directories.child(root, 'JPEGImages'):
            raise InputError(
                f'{root} has SegmentationClass but no JPEGImages: export the images too, or copy '
                'them there'
            )
        lists = f'{root}/ImageSets/Segmentation'
        sources: dict[str, Path | None] = {}
        for file in sorted(directories.files(lists)):
            if file.lower().endswith('.txt') and (split := split_called(file[:-4])):
                sources.setdefault(split, Path(lists, file))
        return cls(root, directories, sources or {UNSPLIT: None})

    @cached_property
    def _everything(self) -> Listing:
        images = str(self.directories.child(self.root, 'JPEGImages'))
        masks = str(self.directories.child(self.root, 'SegmentationClass'))
        return pair(
            NamedFiles(images, self.directories.walk(images), IMAGE_EXTENSIONS),
            NamedFiles(masks, self.directories.walk(masks), MASK_EXTENSIONS),
        )

    @cached_property
    def _names(self) -> dict[Path, set[str]]:
        names = {path: self._read_list(path) for path in self.sources.values()}
        # Some exports repeat the val list as the test list, which leaks nothing into training.
        train = self.sources.get('train')
        for path in names if train else ():
            if path != train and (shared := names[path] & names[train]):
                raise InputError(
                    f'{train} and {path} both list {abbreviate(sorted(shared))}, so the model '
                    'would be scored on images that it learned from: keep each name in one list'
                )
        return names

    def _read_list(self, path: Path) -> set[str]:
        """A line is a name, which may be in quotes, or have its extension."""
        names = set()
        for line in read_text(path).splitlines():
            name = line.strip().strip('"').replace('\\', '/')
            stem, _, extension = name.rpartition('.')
            if name not in self._everything.images and extension.lower() in IMAGE_EXTENSIONS:
                name = stem
            if name:
                names.add(name)
        return names

    def list_source(self, source: Path | None) -> Listing:
        whole = self._everything
        if source is None:
            return whole
        names, listed = self._names[source], set().union(*self._names.values())
        images = {name: path for name, path in whole.images.items() if name in names}
        labels = {name: path for name, path in whole.labels.items() if name in names}
        outside = [
            path
            for files in (whole.images, whole.labels)
            for name, path in files.items()
            if name not in listed
        ]
        absent = list(names - images.keys() - labels.keys())
        return Listing(images, labels, {**whole.unused, ABSENT: absent, OUTSIDE_SPLITS: outside})

    def class_table(self, tree: Hierarchy | None) -> ClassTable | None:
        if table := super().class_table(tree):
            return table
        path = Path(self.root, 'class_names.txt')
        if path.is_file():
            names = [line.strip() for line in read_text(path).splitlines() if line.strip()]
            return ClassTable(dict(enumerate(names)), voc_colours())
        official = _CLASSES.split()
        if tree is None:
            is_official = self._is_official_archive
        else:
            is_official = set(official[1:]) <= {name_key(name) for name in tree.classes}
        return ClassTable(dict(enumerate(official)), voc_colours()) if is_official else None

    def groups(self) -> dict[str, str]:
        if not self._is_official_archive:
            return {}
        return {branch[-1]: branch[0] for branch in Hierarchy.load('voc').branches}

    @property
    def _is_official_archive(self) -> bool:
        """Other datasets borrow the layout, so only the names of the files can tell."""
        names = self._everything.labels
        return bool(names) and all(re.fullmatch(r'20(0[7-9]|1[0-2])_\d{6}', name) for name in names)
