"""Listing folders quickly. Paths are plain strings here, as there may be a million of them."""

import os
from collections.abc import Iterable, Iterator, Sequence

IMAGE_EXTENSIONS = ('png', 'jpg', 'jpeg', 'bmp', 'tif', 'tiff', 'webp')
#: The formats that store ids without loss.
MASK_EXTENSIONS = ('png', 'tif', 'tiff', 'bmp')
#: What archivers and file managers leave behind, apart from hidden files.
_SYSTEM_FILES = frozenset({'__MACOSX', 'Thumbs.db', 'desktop.ini', '@eaDir'})


class Directories:
    """Lists folders, each only once. Hidden files and system files are skipped."""

    def __init__(self) -> None:
        self._listed: dict[str, tuple[list[str], list[str]]] = {}

    def _list(self, folder: str) -> tuple[list[str], list[str]]:
        if folder not in self._listed:
            files, subfolders = [], []
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        name = entry.name
                        if name[0] == '.' or name in _SYSTEM_FILES:
                            continue
                        if entry.is_dir():
                            subfolders.append(name)
                        else:
                            files.append(name)
            except (FileNotFoundError, NotADirectoryError):
                pass
            self._listed[folder] = files, sorted(subfolders)
        return self._listed[folder]

    def files(self, folder: str) -> list[str]:
        """The names of the files in a folder, in no particular order."""
        return self._list(folder)[0]

    def subfolders(self, folder: str) -> list[str]:
        """The names of the folders in a folder, sorted."""
        return self._list(folder)[1]

    def child(self, folder: str, *names: str) -> str | None:
        """The path of the first subfolder that has one of these names, in any case."""
        found = {name.lower(): name for name in reversed(self.subfolders(folder))}
        for name in names:
            if name.lower() in found:
                return f'{folder}/{found[name.lower()]}'
        return None

    def walk(self, folder: str, parents: tuple[str, ...] = ()) -> list[str]:
        """The files at any depth below a folder, relative to it. Links are followed."""
        files, subfolders = self._list(folder)
        if not subfolders:
            return files
        real = os.path.realpath(folder)
        if real in parents:  # a link to a folder above
            return []
        files = list(files)
        for name in subfolders:
            inner = self.walk(f'{folder}/{name}', (*parents, real))
            files += [f'{name}/{file}' for file in inner]
        return files

    def levels(self, root: str, depth: int) -> Iterator[list[str]]:
        """Yield the readable folders at each depth below ``root``, starting with itself."""
        level = [root]
        yield level
        for _ in range(depth):
            level = [f'{folder}/{name}' for folder in level for name in self.subfolders(folder)]
            level = [folder for folder in level if os.access(folder, os.R_OK | os.X_OK)]
            yield level


class NamedFiles:
    """Some files of a folder, by their path below it without its ending.

    Args:
        folder: The folder.
        files: Paths below it.
        extensions: The extensions to take, in any case and in order of preference.
        suffix: What a name must end in before its extension, such as ``'_mask'``.

    Attributes:
        paths: Each name's file.
        repeats: The files whose name a preferred file has.
        others: The files that have another ending.
    """

    def __init__(
        self, folder: str, files: Iterable[str], extensions: Sequence[str], suffix: str = ''
    ) -> None:
        paths: dict[str, str] = {}
        self.paths = paths
        self.repeats: list[str] = []
        self.others: list[str] = []
        wanted, prefix = frozenset(extensions), f'{folder}/'
        for file in files:
            name, _, extension = file.rpartition('.')
            if (extension not in wanted and extension.lower() not in wanted) or (
                suffix and not name.endswith(suffix)
            ):
                self.others.append(prefix + file)
            else:
                if suffix:
                    name = name[: -len(suffix)]
                if name in paths:
                    self._choose(name, prefix + file, extensions)
                else:
                    paths[name] = prefix + file

    def _choose(self, name: str, path: str, extensions: Sequence[str]) -> None:
        def preference(file: str) -> tuple[int, str]:
            return extensions.index(file.rpartition('.')[2].lower()), file

        self.paths[name], repeat = sorted((self.paths[name], path), key=preference)
        self.repeats.append(repeat)
