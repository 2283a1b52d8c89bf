"""Writing a command's output files without destroying the files that are already there."""

import logging
import os
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.files import atomic_write

_LOGGER = logging.getLogger(__name__)


def output_beside(checkpoint: str, ending: str) -> Path:
    """Name an output after a checkpoint: beside a file, or in the current folder for a URL."""
    path = Path(Path(checkpoint).name) if '://' in checkpoint else Path(checkpoint).expanduser()
    return path.with_name(path.stem + ending)


def check_outputs(paths: Iterable[Path], inputs: Iterable[str | os.PathLike[str]] = ()) -> None:
    """Raise an error if an output path is a folder or one of the command's own input files.

    Call this before slow work, so that a wrong path is reported at once.
    """
    input_paths = [Path(name).expanduser() for name in inputs]
    for path in paths:
        if path.is_dir():
            raise InputError(f'the output must name a new file, but {path} is a folder')
        if path.exists() and any(other.exists() and path.samefile(other) for other in input_paths):
            raise InputError(f'the output must name a new file, but {path} is also an input')


def write_outputs(contents: Mapping[Path, bytes]) -> Path | None:
    """Write files that belong together in one folder, and keep any that they would replace.

    If an existing file differs from its new content, all the existing files move to a new
    subfolder ``before_DATE_TIME_*``, and a warning says so. They keep their names, so a checkpoint
    stays beside its config. Nothing moves until the new files have been written.

    Args:
        contents: The content of each file, by its path.

    Returns:
        The subfolder with the earlier files, or ``None`` if no file was moved.
    """
    check_outputs(contents)
    existing = [path for path in contents if path.exists()]
    backup = None
    with ExitStack() as stack:
        for path, content in contents.items():
            stream = stack.enter_context(atomic_write(path))
            stream.write(content)
            stream.flush()
        if not all(_has_content(path, contents[path]) for path in existing):
            backup = _move_aside(existing)
    return backup


def _has_content(path: Path, content: bytes) -> bool:
    return path.stat().st_size == len(content) and path.read_bytes() == content


def _move_aside(paths: list[Path]) -> Path:
    parent = paths[0].parent
    backup = Path(tempfile.mkdtemp(prefix=time.strftime('before_%Y%m%d_%H%M%S_'), dir=parent))
    backup.chmod(parent.stat().st_mode)  # mkdtemp makes a folder that only its owner can open
    for path in paths:
        path.rename(backup / path.name)
        _LOGGER.warning(f'{path} already existed, and was moved to {backup / path.name}')
    return backup
