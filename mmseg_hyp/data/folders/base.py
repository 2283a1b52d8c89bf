"""What the formats of a user's own folder share: their splits, and how those are completed."""

import abc
import dataclasses
import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from mmseg_hyp.data.class_table import ClassTable, read_labelmap
from mmseg_hyp.data.directories import Directories, NamedFiles
from mmseg_hyp.data.label_tables import LabelTable
from mmseg_hyp.data.labels import IdLabel
from mmseg_hyp.data.layouts import REPEATED, UNSUPPORTED, Listing
from mmseg_hyp.data.masks import MaskLabel
from mmseg_hyp.hierarchy import Hierarchy

#: The names that each split goes by.
SPLIT_NAMES = {
    'train': ('train', 'training'),
    'val': ('val', 'valid', 'validation'),
    'test': ('test', 'testing'),
}
#: Stands for the images of a folder that has no splits.
UNSPLIT = 'all'
OUTSIDE_SPLITS = 'files_outside_the_splits'
_DESCRIPTIONS = ('hierarchy.yaml', 'hierarchy.yml', 'class_ids.csv', '_classes.csv', 'labels.txt')
#: The share of the images that a missing split takes.
_HELD_OUT = 0.15


class FolderFormat(abc.ABC):
    """One way of storing images with their labels.

    Args:
        root: The folder in which the format was recognised.
        directories: The folders that have been listed so far.
        sources: What the folder has for each split, or for ``UNSPLIT``. Its meaning is the
            subclass's: a subfolder, a list of names, an annotation file.
    """

    #: What reports call this format.
    name: ClassVar[str]
    #: Whether labels are drawn shapes with names, and not masks of ids.
    has_shapes: ClassVar[bool] = False
    #: Whether a missing validation split is taken from the training split.
    completes_splits: ClassVar[bool] = True

    def __init__(self, root: str, directories: Directories, sources: Mapping[str, Any]) -> None:
        self.root, self.directories, self.sources = root, directories, sources
        self._listings: dict[str, Listing] = {}

    def __deepcopy__(self, memo: Any) -> Self:
        """MMEngine copies datasets, and what was found in a folder is large and never changes."""
        return self

    @classmethod
    @abc.abstractmethod
    def detect(cls, root: str, directories: Directories) -> Self | None:
        """Return the format if ``root`` holds it. No more files are read than that takes."""

    @abc.abstractmethod
    def list_source(self, source: Any) -> Listing:
        """List the files of one of ``sources``."""

    def class_table(self, tree: Hierarchy | None) -> ClassTable | None:
        """The labels that the folder's own files name, if they name any.

        Args:
            tree: The hierarchy, if there is one.
        """
        path = Path(self.root, 'labelmap.txt')
        return read_labelmap(path) if path.is_file() else None

    def groups(self) -> Mapping[str, str]:
        """The group of each class, where the folder's own files give one."""
        return {}

    def label(self, name: str, path: str, table: LabelTable, classes: ClassTable) -> IdLabel:
        """The label of the image that a listing calls ``name``."""
        return MaskLabel(Path(path), table, classes)

    @staticmethod
    def describes_data(path: str) -> bool:
        """Whether a file that lies among the images is about them, and so is not left out."""
        name = path.rpartition('/')[2].lower()
        return name.startswith('readme') or name in _DESCRIPTIONS

    def stored(self, split: str) -> Listing:
        """The files that the folder itself has under a split's name."""
        if split not in self._listings:
            found = split in self.sources
            self._listings[split] = (
                self.list_source(self.sources[split]) if found else Listing({}, {})
            )
        return self._listings[split]

    @property
    def undivided(self) -> str | None:
        """The source that holds all the labelled images, if they are not divided into splits."""
        if UNSPLIT in self.sources:
            return UNSPLIT
        if self.completes_splits and self.stored('train'):
            return None if self.stored('val') or self.stored('test') else 'train'
        return None

    def listing(self, split: str) -> tuple[Listing, str]:
        """The files of a split, and how they were chosen if the folder lacks that split.

        A hash of each name chooses, so that adding images moves none to another split.
        """
        if undivided := self.undivided:
            if split == UNSPLIT:
                return self.stored(undivided), ''
            return _part(self.stored(undivided), split, _among_three), 'split by file name'
        if self.completes_splits and split in ('train', 'val') and not self.stored('val'):
            return _part(self.stored('train'), split, _among_two), 'val taken from train'
        return self.stored(split), ''


def split_called(name: str) -> str | None:
    """The split that a folder or file is named after. COCO adds a year to the name."""
    name = name.lower().rstrip('0123456789')
    return next((split for split, names in SPLIT_NAMES.items() if name in names), None)


def split_folders(folder: str, directories: Directories) -> dict[str, str]:
    """The subfolder of each split that has one."""
    found = {split: directories.child(folder, *names) for split, names in SPLIT_NAMES.items()}
    return {split: path for split, path in found.items() if path}


def files_outside(folder: str, used: Sequence[str], directories: Directories) -> list[str]:
    """The paths of the files below ``folder`` that are in none of its ``used`` subfolders."""
    paths = [f'{folder}/{name}' for name in directories.files(folder)]
    for name in directories.subfolders(folder):
        if (subfolder := f'{folder}/{name}') not in used:
            paths += [f'{subfolder}/{file}' for file in directories.walk(subfolder)]
    return paths


def pair(images: NamedFiles, labels: NamedFiles, **unused: Sequence[str]) -> Listing:
    """The listing of two folders, of which one holds only images and the other only labels."""
    reasons = {
        REPEATED: images.repeats + labels.repeats,
        UNSUPPORTED: images.others + labels.others,
    }
    return Listing(images.paths, labels.paths, {**reasons, **unused})


def _draw(name: str) -> float:
    """A number from 0 to 1. Roboflow's augmented copies of an image all get the same."""
    digest = hashlib.sha256(os.fsencode(name.partition('.rf.')[0])).digest()
    return int.from_bytes(digest[:8]) / 2**64


def _among_three(draw: float) -> str:
    if draw < _HELD_OUT:
        return 'val'
    return 'test' if draw < 2 * _HELD_OUT else 'train'


def split_by_hash(name: str) -> str:
    """The split of a name, without its extension, in a folder that has no splits."""
    return _among_three(_draw(name))


def _among_two(draw: float) -> str:
    return 'val' if draw < _HELD_OUT else 'train'


def _part(whole: Listing, split: str, choose: Callable[[float], str]) -> Listing:
    names = [name for name in whole.images | whole.labels if choose(_draw(name)) == split]
    images = {name: whole.images[name] for name in names if name in whole.images}
    labels = {name: whole.labels[name] for name in names if name in whole.labels}
    return dataclasses.replace(whole, images=images, labels=labels)
