"""Finding a published dataset's files below a folder, and pairing images with labels by name."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from mmseg_hyp.data.directories import IMAGE_EXTENSIONS, Directories, NamedFiles

#: Folders that unpacking may have put between the root and a layout, at most.
MAX_WRAPPERS = 3
#: Reasons for leaving a file out. They are keys in ``results.json``.
REPEATED = 'files_whose_name_another_file_has'
UNSUPPORTED = 'files_of_another_type'
ABSENT = 'listed_names_without_files'


@dataclass(frozen=True)
class Listing:
    """The files of one split. It is true if any of them pair up.

    Attributes:
        images: Each image's path, by the name that it shares with its label.
        labels: Each label's path, likewise.
        unused: Other files that are left out, by the reason.
    """

    images: dict[str, str]
    labels: dict[str, str]
    unused: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return not self.images.keys().isdisjoint(self.labels)

    def __deepcopy__(self, memo: Any) -> Self:
        """MMEngine copies datasets, and a listing is large and never changes."""
        return self

    @cached_property
    def paired(self) -> list[str]:
        """The names that have both files, sorted."""
        return sorted(filter(self.labels.__contains__, self.images))

    @property
    def left_out(self) -> dict[str, list[str]]:
        """Every file that is not used, by the reason."""
        return {
            'images_without_label': self._unpaired(self.images, self.labels),
            'labels_without_image': self._unpaired(self.labels, self.images),
            ABSENT: [],
            **{reason: sorted(files) for reason, files in self.unused.items() if files},
        }

    def _unpaired(self, files: dict[str, str], partners: dict[str, str]) -> list[str]:
        if len(files) == len(self.paired):
            return []
        return sorted(path for name, path in files.items() if name not in partners)


@dataclass(frozen=True)
class Layout:
    """One way in which a dataset's archives unpack.

    A pattern is a folder and a file name with one ``*``, such as ``'gt/{split}/*_ids.png'``. Files
    may also be further down (in a city, a drive), and the folder may be inside wrapper folders,
    unless it is ``.``. Case makes no difference to an extension, and an image may be of any usual
    format, whatever its pattern says.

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

    def find(
        self, directories: Directories, root: Path, split: str, subsets: Sequence[str] = ()
    ) -> 'LayoutListing':
        """List a split, by the dataset's own name for it. A name starts with its subset's."""
        images: dict[str, str] = {}
        labels: dict[str, str] = {}
        repeats: list[str] = []
        copies: list[str] = []
        for subset in subsets if '{subset}' in self.images else ['']:
            for pattern, paths in ((self.images, images), (self.labels, labels)):
                pattern = pattern.format(split=split, subset=subset)
                parts = self._parts(directories, str(root), pattern, paths is images)
                for wrapper, part in parts.items():
                    prefix = f'{subset}/' if subset else ''
                    if self.in_parts:
                        prefix += f'{Path(wrapper).relative_to(root)}/'
                    paths.update({prefix + name: path for name, path in part.paths.items()})
                    repeats += part.repeats
                if len(parts) > 1 and not self.in_parts:
                    copies += parts
        return LayoutListing(images, labels, {REPEATED: repeats}, layout=self, copies=copies)

    def _parts(
        self, directories: Directories, root: str, pattern: str, are_images: bool
    ) -> dict[str, NamedFiles]:
        """Each wrapper folder in which the pattern fits files, with those files."""
        folder, _, ending = pattern.partition('/*')
        suffix, _, extension = ending.rpartition('.')
        extensions = (extension, *IMAGE_EXTENSIONS) if are_images else (extension,)

        parts: dict[str, NamedFiles] = {}
        seen = set()
        for wrappers in directories.levels(root, 0 if folder == '.' else MAX_WRAPPERS):
            for wrapper in wrappers:
                place = wrapper if folder == '.' else f'{wrapper}/{folder}'
                files = directories.files(place) if folder == '.' else directories.walk(place)
                if are_images and self.not_images:
                    files = [file for file in files if not _ends_in(file, self.not_images)]
                part = NamedFiles(place, files, extensions, suffix)
                if part.paths and os.path.realpath(place) not in seen:
                    seen.add(os.path.realpath(place))
                    parts[wrapper] = part
            if parts and not self.in_parts:
                break
        return parts


def _ends_in(file: str, endings: tuple[str, ...]) -> bool:
    name, _, extension = file.rpartition('.')
    return f'{name}.{extension.lower()}'.endswith(endings)


@dataclass(frozen=True, kw_only=True)
class LayoutListing(Listing):
    """What a layout found.

    Attributes:
        layout: That layout.
        copies: Folders that fit a pattern equally well, where only one should.
    """

    layout: Layout
    copies: Sequence[str] = ()
