"""The formats of a user's own folder, and which of them a folder has."""

from pathlib import Path

from mmseg_hyp.data.directories import Directories
from mmseg_hyp.data.folders.base import FolderFormat
from mmseg_hyp.data.folders.coco import CocoFolder
from mmseg_hyp.data.folders.labelme import LabelMeFolder
from mmseg_hyp.data.folders.patterns import PatternFolder
from mmseg_hyp.data.folders.plain import PlainFolder
from mmseg_hyp.data.folders.roboflow import RoboflowFolder
from mmseg_hyp.data.folders.voc import VOCFolder
from mmseg_hyp.data.layouts import MAX_WRAPPERS
from mmseg_hyp.errors import InputError, abbreviate

#: In order of preference. LabelMe comes after these, as its files may be at any depth.
_FORMATS: tuple[type[FolderFormat], ...] = (
    PatternFolder,
    PlainFolder,
    VOCFolder,
    RoboflowFolder,
    CocoFolder,
)


def detect_format(root: Path) -> FolderFormat:
    """Recognise the data in ``root``, or in the folders that unpacking has put below it."""
    if not root.is_dir():
        raise FileNotFoundError(
            f'there is no folder {root}: name the folder of your images, labels and hierarchy.yaml '
            'with --data-root, or as NAME=DIR'
        )
    directories = Directories()
    for level in directories.levels(str(root), MAX_WRAPPERS):
        found = list(filter(None, (_detect_in(folder, directories) for folder in level)))
        if len(found) > 1:
            folders = abbreviate([folder_format.root for folder_format in found])
            raise InputError(f'{root} holds more than one dataset ({folders}): name one of them')
        if found:
            return found[0]
    if labelme := LabelMeFolder.detect(str(root), directories):
        return labelme
    held = [*directories.subfolders(str(root)), *sorted(directories.files(str(root)))]
    raise InputError(
        f'{root} has no labelled images in a known arrangement. It holds '
        f'{abbreviate(held, 8) or "nothing"}.\n'
        '  Expected: the folders images and masks, or an export as Pascal VOC, CVAT masks, '
        'Roboflow masks, COCO or LabelMe.\n'
        '  A published dataset is read under its own name, as in --domains camvid=DIR.\n'
        '  For anything else, write layout.yaml there, with two lines such as '
        '"images: photos/{split}/*.jpg" and "masks: labels/{split}/*_mask.png".'
    )


def _detect_in(folder: str, directories: Directories) -> FolderFormat | None:
    for folder_format in _FORMATS:
        if found := folder_format.detect(folder, directories):
            return found
    return None
