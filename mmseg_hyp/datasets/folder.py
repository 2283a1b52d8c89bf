"""A user's own images and masks."""

import dataclasses
import hashlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mmseg_hyp.colours import distinct_colours
from mmseg_hyp.datasets.base import LayoutDataset
from mmseg_hyp.datasets.class_table import read_class_table
from mmseg_hyp.datasets.label_tables import IGNORED, MOST_CLASSES, LabelTable
from mmseg_hyp.datasets.layouts import Key, Layout, Listing
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy

_LOGGER = logging.getLogger(__name__)
_SPLIT_LAYOUTS = (
    Layout('own folder', 'images/{split}/*.png', 'masks/{split}/*.png', 'class'),
    Layout('own folder', '{split}/images/*.png', '{split}/masks/*.png', 'class'),
)
_UNSPLIT = Layout('own folder, split by file name', 'images/*.png', 'masks/*.png', 'class')
_NAMES = {
    'train': ('train', 'training'),
    'val': ('val', 'valid', 'validation'),
    'test': ('test', 'testing'),
}
#: Of a folder without splits, the share for `val`, and for `test`.
_HELD_OUT = 0.15


class Folder(LayoutDataset):
    """``images/`` and ``masks/``, each with a folder for each split, inside one, or without any.

    A mask is a PNG of ids with its image's name. ``class_ids.csv`` names the ids; without it, they
    count the hierarchy's classes from 0, in its file's order. 255 is ignored unless it is named.

    Args:
        data_root: The folder.
        *arguments: As for ``LayoutDataset``.
        hierarchy: A preset or a YAML file; by default the folder's ``hierarchy.yaml``.
        **settings: As for ``LayoutDataset``.

    Attributes:
        tree: The hierarchy's preset or file.
    """

    archives = 'images/ and masks/, split into train/ and val/ or with 30 images or more,'
    layouts = (*_SPLIT_LAYOUTS, _UNSPLIT)
    reported_split = 'test'

    def __init__(
        self,
        data_root: str | os.PathLike[str],
        *arguments: Any,
        hierarchy: str | None = None,
        **settings: Any,
    ) -> None:
        root = Path(data_root).expanduser()
        self.tree = hierarchy or own_tree(root)
        if not self.tree:
            raise FileNotFoundError(
                f'there is no {root / "hierarchy.yaml"}: write lines such as "vehicle: [car, bus]" '
                'there, or give --hierarchy or another --data-root'
            )
        tree, table = Hierarchy.load(self.tree), root / 'class_ids.csv'
        self._ids = read_class_table(table) if table.is_file() else dict(enumerate(tree.classes))
        classes = tree.for_classes(list(dict.fromkeys(filter(None, self._ids.values())))).classes
        if not 2 <= len(classes) <= MOST_CLASSES:
            raise InputError(f'a folder has 2 to {MOST_CLASSES} classes, got {len(classes)}')
        own = {'classes': classes, 'palette': distinct_colours(len(classes))}
        settings['metainfo'] = {**own, **(settings.get('metainfo') or {})}
        super().__init__(root, *arguments, **settings)

    def label_table(self, layout: Layout) -> LabelTable:
        rows = tuple({IGNORED: '', **self._ids}.items())
        return dataclasses.replace(super().label_table(layout), own_rows=rows)

    def list_files(self) -> Listing:
        if self.split == 'test' and self._splits_in(self.root)[-1:] == ['val']:
            _LOGGER.warning(f'{self.root} has no test split, so its val split is scored')
            self.split = 'val'
        return super().list_files()

    @classmethod
    def listings(cls, root: Path, split: str, subset: str | None = None) -> Iterator[Listing]:
        def found(*splits: str) -> Iterator[Listing]:
            names = (form for own in splits for n in _NAMES[own] for form in (n, n.title()))
            return (layout.find(root, name) for name in names for layout in _SPLIT_LAYOUTS)

        yield from found(split)
        if not any(found(*_NAMES)):
            yield _part(_UNSPLIT.find(root, split), split)

    def pixel_faults(self, pixels: np.ndarray) -> list[str]:
        if pixels[0] and pixels[IGNORED] and not pixels[1:IGNORED].any() and len(self._ids) == 2:
            first, second = self._ids.values()
            return [
                f'{self.root}: the {self.split} masks hold only 0 and 255, and 255 means "ignore". '
                f'If it is a class, write class_ids.csv with "0,{first}" and "255,{second}"'
            ]
        return super().pixel_faults(pixels)


def own_tree(root: str | os.PathLike[str]) -> str:
    """A folder's hierarchy file, or ''."""
    paths = (Path(root, name).expanduser() for name in ('hierarchy.yaml', 'hierarchy.yml'))
    return next((str(path) for path in paths if path.is_file()), '')


def _part(whole: Listing, split: str) -> Listing:
    """A name's hash gives its split, so that adding images moves none from one to another."""

    def split_of(key: Key) -> str:
        draw = int.from_bytes(hashlib.sha256(os.fsencode(key.name)).digest()) / 2**256
        return 'val' if draw < _HELD_OUT else 'test' if draw < 2 * _HELD_OUT else 'train'

    images, labels = (
        {key: path for key, path in files.items() if split_of(key) == split}
        for files in (whole.images, whole.labels)
    )
    return dataclasses.replace(whole, images=images, labels=labels)
