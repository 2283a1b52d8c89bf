"""Write files atomically, and choose output names that do not collide."""

import csv
import hashlib
import io
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a binary stream whose content replaces ``path`` only after it is completely written."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f'.{path.name}.{os.getpid()}.partial')
    try:
        with partial.open('wb') as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically, and create the parent folders if needed."""
    with atomic_write(path) as stream:
        stream.write(text.encode(errors='backslashreplace'))


def file_digest(path: str | os.PathLike[str]) -> str:
    """Return the first 16 hexadecimal digits of a file's SHA-256 hash."""
    with Path(path).open('rb') as stream:
        return hashlib.file_digest(stream, 'sha256').hexdigest()[:16]


def unique_depth(paths: Collection[str]) -> int:
    """Return how many trailing path components distinguish these paths, ignoring extensions."""
    stems = {path.rpartition('.')[0] for path in paths}
    depth = 1
    while len({tuple(stem.rsplit('/', depth)[-depth:]) for stem in stems}) < len(stems):
        depth += 1
    return depth


def output_name(image: str, dataset_meta: Mapping[str, Any] | None) -> Path:
    """Return the relative path of the PNG file to write for an image.

    If the dataset's file names repeat, the path keeps enough parent folders to be unique.
    """
    depth = (dataset_meta or {}).get('name_depth', 1)
    return Path(*Path(image).parts[-depth:]).with_suffix('.png')


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Format rows as CSV, and escape any text that a spreadsheet would run as a formula."""

    def escape(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(('=', '+', '-', '@'))
        return f"'{cell}" if is_formula else cell

    stream = io.StringIO()
    csv.writer(stream).writerows(map(escape, row) for row in (header, *rows))
    return stream.getvalue()


def file_identity(path: Path) -> str:
    """Return a file's name and digest, which stay the same when its folder is moved or copied."""
    return f'{path.name} {file_digest(path)}'
