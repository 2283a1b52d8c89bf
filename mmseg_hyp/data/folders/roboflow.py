"""Roboflow's semantic masks: ``NAME.jpg`` beside ``NAME_mask.png`` and ``_classes.csv``."""

from pathlib import Path
from typing import Self

from mmseg_hyp.data.class_table import ClassTable, read_class_csv
from mmseg_hyp.data.directories import IMAGE_EXTENSIONS, MASK_EXTENSIONS, Directories, NamedFiles
from mmseg_hyp.data.folders.base import UNSPLIT, FolderFormat, split_folders
from mmseg_hyp.data.layouts import REPEATED, UNSUPPORTED, Listing
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy

_CLASSES = '_classes.csv'


class RoboflowFolder(FolderFormat):
    name = 'Roboflow masks'

    @classmethod
    def detect(cls, root: str, directories: Directories) -> Self | None:
        sources = split_folders(root, directories)
        if any(Path(folder, _CLASSES).is_file() for folder in sources.values()):
            return cls(root, directories, sources)
        if Path(root, _CLASSES).is_file():
            return cls(root, directories, sources or {UNSPLIT: root})
        return None

    def list_source(self, source: str) -> Listing:
        masks = NamedFiles(source, self.directories.walk(source), MASK_EXTENSIONS, '_mask')
        rest = [path.removeprefix(f'{source}/') for path in masks.others]
        images = NamedFiles(source, rest, IMAGE_EXTENSIONS)
        others = [path for path in images.others if not self.describes_data(path)]
        unused = {REPEATED: images.repeats + masks.repeats, UNSUPPORTED: others}
        return Listing(images.paths, masks.paths, unused)

    def class_table(self, tree: Hierarchy | None) -> ClassTable:
        paths = [Path(folder, _CLASSES) for folder in (self.root, *self.sources.values())]
        names: dict[int, str] = {}
        for path in filter(Path.is_file, paths):
            for value, name in read_class_csv(path).names.items():
                if names.setdefault(value, name) != name:
                    raise InputError(
                        f"{path} calls the value {value} {name!r}, but another split's file calls "
                        f'it {names[value]!r}: use the splits of one export'
                    )
        return ClassTable(dict(sorted(names.items())))
