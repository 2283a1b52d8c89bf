"""Writing files without leaving half of one, or one over another."""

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
    """Open a stream whose content replaces ``path`` only once it is all on disk."""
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
    with atomic_write(path) as stream:
        stream.write(text.encode(errors='backslashreplace'))


def file_digest(path: str | os.PathLike[str]) -> str:
    """A short hash of a file's content."""
    with Path(path).open('rb') as stream:
        return hashlib.file_digest(stream, 'sha256').hexdigest()[:16]


def unique_depth(paths: Collection[str]) -> int:
    """How many parts, from the end, tell these paths apart once their extensions are gone."""
    stems = {path.rpartition('.')[0] for path in paths}
    depth = 1
    while len({tuple(stem.rsplit('/', depth)[-depth:]) for stem in stems}) < len(stems):
        depth += 1
    return depth


def output_name(image: str, dataset_meta: Mapping[str, Any] | None) -> Path:
    """The name of a PNG made from an image, with its folders where a dataset's names repeat."""
    depth = (dataset_meta or {}).get('name_depth', 1)
    return Path(*Path(image).parts[-depth:]).with_suffix('.png')


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """CSV in which a spreadsheet takes no name for a formula."""

    def as_text(cell: Any) -> Any:
        formula = isinstance(cell, str) and cell.lstrip().startswith(('=', '+', '-', '@'))
        return f"'{cell}" if formula else cell

    stream = io.StringIO()
    csv.writer(stream).writerows(map(as_text, row) for row in (header, *rows))
    return stream.getvalue()
