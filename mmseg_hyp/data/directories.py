"""Listing folders quickly. Paths are plain strings here, as there may be a million of them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

IMAGE_EXTENSIONS = ('png', 'jpg', 'jpeg', 'bmp', 'tif', 'tiff', 'webp')
#: The formats that store ids without loss.
MASK_EXTENSIONS = ('png', 'tif', 'tiff', 'bmp')
_FILE_ENDINGS = tuple(
    f'.{extension}' for extension in (*IMAGE_EXTENSIONS, 'json', 'npy', 'pfm', 'txt')
)
#: What archivers and file managers leave behind, apart from hidden files.
_SYSTEM_FILES = frozenset({'__MACOSX', 'Thumbs.db', 'desktop.ini', '@eaDir', 'lost+found'})


class Directories:
    """Lists folders, each only once. Hidden files and system files are skipped."""

    def __init__(self) -> None:
        self._listed: dict[str, tuple[list[str], list[str]]] = {}

    def _list(self, folder: str) -> tuple[list[str], list[str]]:
        if folder not in self._listed:
            try:
                files = os.listdir(folder)  # noqa: PTH208
            except (FileNotFoundError, NotADirectoryError):
                files = []
            # A name with the extension of an image or a label is taken for a file unseen.
            others = {name for name in files if not name.endswith(_FILE_ENDINGS) or name[0] == '.'}
            skipped = {name for name in others if name[0] == '.' or name in _SYSTEM_FILES}
            subfolders = {name for name in others - skipped if Path(folder, name).is_dir()}
            if not_files := skipped | subfolders:
                files = [name for name in files if name not in not_files]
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
        self, folder: str, files: Sequence[str], extensions: Sequence[str], suffix: str = ''
    ) -> None:
        self.repeats: list[str] = []
        self.others: list[str] = []
        prefix, extension = f'{folder}/', files[0].rpartition('.')[2] if files else ''
        # Most folders have one ending throughout, and those files are taken in one go.
        usual = f'{suffix}.{extension if extension in extensions else extensions[0]}'
        end = -len(usual)
        self.paths = {file[:end]: prefix + file for file in files if file.endswith(usual)}
        if len(self.paths) == len(files):
            return
        for file in (file for file in files if not file.endswith(usual)):
            name, _, extension = file.rpartition('.')
            if extension.lower() not in extensions or not name.endswith(suffix):
                self.others.append(prefix + file)
            elif (name := name.removesuffix(suffix)) in self.paths:
                self._choose(name, prefix + file, extensions)
            else:
                self.paths[name] = prefix + file

    def _choose(self, name: str, path: str, extensions: Sequence[str]) -> None:
        def preference(file: str) -> tuple[int, str]:
            return extensions.index(file.rpartition('.')[2].lower()), file

        self.paths[name], repeat = sorted((self.paths[name], path), key=preference)
        self.repeats.append(repeat)
