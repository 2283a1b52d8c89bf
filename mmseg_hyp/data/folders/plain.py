"""The folders ``images`` and ``masks``, with the splits inside them, around them, or absent."""

from typing import NamedTuple, Self

from mmseg_hyp.data.directories import IMAGE_EXTENSIONS, MASK_EXTENSIONS, Directories, NamedFiles
from mmseg_hyp.data.folders.base import (
    OUTSIDE_SPLITS,
    UNSPLIT,
    FolderFormat,
    files_outside,
    pair,
    split_folders,
)
from mmseg_hyp.data.layouts import Listing


class _Source(NamedTuple):
    images: str
    masks: str
    #: Files of the dataset that belong to no split.
    outside: tuple[str, ...] = ()


class PlainFolder(FolderFormat):
    name = 'own folder'
    completes_splits = False

    @classmethod
    def detect(cls, root: str, directories: Directories) -> Self | None:
        sources = {}
        for split, folder in split_folders(root, directories).items():
            if found := _images_and_masks(folder, directories):
                sources[split] = _Source(*found)
        if not sources and (found := _images_and_masks(root, directories)):
            images, masks = (split_folders(folder, directories) for folder in found)
            splits = images.keys() & masks.keys()
            if not splits:
                return cls(root, directories, {UNSPLIT: _Source(*found)})
            used = [folders[split] for folders in (images, masks) for split in splits]
            outside = [path for top in found for path in files_outside(top, used, directories)]
            for split in splits:
                sources[split] = _Source(images[split], masks[split], tuple(outside))
        return cls(root, directories, sources) if sources else None

    def list_source(self, source: _Source) -> Listing:
        walk = self.directories.walk
        images = NamedFiles(source.images, walk(source.images), IMAGE_EXTENSIONS)
        masks = NamedFiles(source.masks, walk(source.masks), MASK_EXTENSIONS)
        return pair(images, masks, **{OUTSIDE_SPLITS: source.outside})


def _images_and_masks(folder: str, directories: Directories) -> tuple[str, str] | None:
    images, masks = directories.child(folder, 'images'), directories.child(folder, 'masks')
    return (images, masks) if images and masks else None
