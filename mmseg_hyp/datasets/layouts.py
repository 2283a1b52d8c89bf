"""Finding a dataset's files below a folder, and pairing images with labels by name."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mmseg_hyp.inputs import is_litter

#: Folders that unpacking may have put between the root and a layout, at most.
_WRAPPERS = 3
IMAGE_EXTENSIONS = ('.png', '.jpg', '.jpeg', '.bmp', '.tif', '.tiff', '.webp')


class Key(NamedTuple):
    """What an image and its label have in common."""

    subset: str
    name: str


@dataclass(frozen=True)
class Layout:
    """One way in which a dataset's archives unpack.

    A pattern is a folder and a file name with one ``*``, such as ``'gt/{split}/*_ids.png'``. Files
    may also sit one folder further down (a city, a drive), and the folder may be inside wrapper
    folders, unless it is ``.``. Case makes no difference to an extension, and an image may be
    of any usual format, whatever its pattern says.

    Attributes:
        name: What reports call this layout.
        images: The pattern of the images. It may hold ``{split}`` and ``{subset}``.
        labels: The pattern of the labels, likewise.
        table: The label table, a file in ``tables/``.
        paper: The authors' mapping can be applied to these labels.
        in_parts: Several archives, each with images and labels, may lie side by side.
        not_images: Endings of other files that fit ``images``.
    """

    name: str
    images: str
    labels: str
    table: str
    paper: bool = True
    in_parts: bool = False
    not_images: tuple[str, ...] = ()

    def find(self, root: Path, split: str, subsets: Sequence[str] = ()) -> 'Listing':
        """List the images and labels of a split, by the dataset's own name for it."""
        images: dict[Key, Path] = {}
        labels: dict[Key, Path] = {}
        copies: list[Path] = []
        for subset in subsets if '{subset}' in self.images else ['']:
            for pattern, files in ((self.images, images), (self.labels, labels)):
                pattern = pattern.format(split=split, subset=subset)
                parts = self._parts(root, pattern, images=files is images)
                for part in parts.values():
                    files.update({Key(subset, name): path for name, path in part.items()})
                if len(parts) > 1 and not self.in_parts:
                    copies += parts
        return Listing(self, images, labels, copies=copies)

    def _parts(self, root: Path, pattern: str, images: bool) -> dict[Path, dict[str, Path]]:
        """Each folder that fits the pattern, with its files by name."""
        folder, _, ending = pattern.partition('/*')
        endings = [ending]
        if images:
            endings += [ending.rpartition('.')[0] + extension for extension in IMAGE_EXTENSIONS]
        others = self.not_images if images else ()

        parts: dict[Path, dict[str, Path]] = {}
        for wrappers in _wrappers(root, 0 if folder == '.' else _WRAPPERS):
            for wrapper in wrappers:
                place = (wrapper / folder).resolve()
                files = _named(wrapper / folder, endings, others, nested=folder != '.')
                if files and place not in parts:
                    prefix = f'{wrapper.relative_to(root)}/' if self.in_parts else ''
                    parts[place] = {prefix + name: path for name, path in files.items()}
            if parts and not self.in_parts:
                break
        return parts


@dataclass(frozen=True)
class Listing:
    """The files that a layout found. It is true if any of them pair up.

    Attributes:
        absent: Names in a split list that have neither file.
        copies: Folders that fit a pattern equally well, where only one should.
    """

    layout: Layout
    images: dict[Key, Path]
    labels: dict[Key, Path]
    absent: Sequence[str] = ()
    copies: Sequence[Path] = ()

    def __bool__(self) -> bool:
        return not self.images.keys().isdisjoint(self.labels)

    @property
    def paired(self) -> list[Key]:
        return sorted(self.images.keys() & self.labels.keys())

    @property
    def left_out(self) -> dict[str, list[str]]:
        """The files that have no partner, by the reason."""
        return {
            'images_without_label': _only_in(self.images, self.labels),
            'labels_without_image': _only_in(self.labels, self.images),
            'listed_names_without_files': list(self.absent),
        }


def _only_in(files: dict[Key, Path], others: dict[Key, Path]) -> list[str]:
    return sorted(str(path) for key, path in files.items() if key not in others)


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """What a folder holds, without the litter of archivers and file managers."""
    try:
        with os.scandir(folder) as found:
            kept = [entry for entry in found if not is_litter(entry.name)]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    return sorted(kept, key=lambda entry: entry.name)


def _wrappers(root: Path, depth: int) -> Iterator[list[Path]]:
    """Yield the folders at each depth below ``root``, starting with ``root`` itself."""
    level = [root]
    yield level
    for _ in range(depth):
        level = [Path(entry) for folder in level for entry in entries(folder) if entry.is_dir()]
        yield level


def _named(
    folder: Path, endings: Sequence[str], others: tuple[str, ...], nested: bool
) -> dict[str, Path]:
    """Map names, less their ending, to files. Of two with one name, the earlier ending wins."""
    found = []
    for entry in entries(folder):
        if not entry.is_dir():
            found.append((entry.name, entry.path))
        elif nested:
            found += [(f'{entry.name}/{file.name}', file.path) for file in entries(Path(entry))]
    # Only the extension: IDD's _labelids.png are not Cityscapes' _labelIds.png.
    found = [
        (re.sub(r'\.\w+$', lambda match: match[0].lower(), name), path) for name, path in found
    ]
    return {
        name[: -len(ending)]: Path(path)
        for ending in reversed(dict.fromkeys(endings))
        for name, path in found
        if name.endswith(ending) and not name.endswith(others)
    }
