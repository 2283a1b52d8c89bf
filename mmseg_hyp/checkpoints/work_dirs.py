"""Locking a work directory, and finding and moving the checkpoints in it."""

import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import filelock

from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.files import atomic_write

_POINTER = 'last_checkpoint'
_STEP = re.compile(r'(iter|epoch)_(\d+)')
_BEST = re.compile(r'(best_.+_)\d+\.pth')
#: A checkpoint whose name has this prefix is deleted once there is a later one.
RECOVERY_PREFIX = 'recovery_'
#: An empty file of this name marks a training that has finished.
FINISHED = 'finished'
#: A test writes these files. They move with their checkpoints, whose scores they hold.
_RESULTS = ('results.json', 'results.csv', 'classes.csv', 'tables.md', 'tables.tex', 'report.html')


@contextmanager
def lock_work_dir(folder: Path) -> Iterator[None]:
    """Keep a second training out of a folder, where each would overwrite the other's checkpoints.

    The lock ends with this process, however that ends. Forked workers do not inherit it.
    """
    # A soft lock would outlive a killed process, and then keep its training from resuming.
    lock = filelock.FileLock(folder / '.training', blocking=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f'another training is running in {folder}: give this one a different --work-dir'
        ) from None
    except OSError:
        pass  # Some network file systems have no locks.
    try:
        yield
    finally:
        lock.release()


def last_checkpoint(folder: Path) -> Path | None:
    """Return the checkpoint that a training saved last, or ``None`` if it saved none.

    MMEngine's ``last_checkpoint`` file is not always right. It holds an absolute path, which is
    outdated once the folder moves, and a kill or a full disk can leave it empty.
    """
    pointer = folder / _POINTER
    if pointer.is_file():
        recorded = Path(os.fsdecode(pointer.read_bytes()).strip())
        if (folder / recorded.name).is_file():
            return folder / recorded.name
        # Accept a file in a CheckpointHook's out_dir, but not one in the original of a copied run.
        if recorded.is_file() and not (recorded.parent / _POINTER).exists():
            return recorded
    prefixes = ('iter_', 'epoch_', f'{RECOVERY_PREFIX}iter_')
    candidates = [path for prefix in prefixes if (path := _latest(folder, prefix))]
    return max(candidates, key=lambda path: path.stat().st_mtime_ns, default=None)


def set_last_checkpoint(path: Path) -> None:
    """Record a checkpoint as the last one of its folder."""
    with atomic_write(path.with_name(_POINTER)) as stream:
        stream.write(os.fsencode(path))


def _latest(folder: Path, prefix: str) -> Path | None:
    """Return the checkpoint whose name is ``prefix`` followed by the highest step."""
    steps = {}
    for path in folder.glob('*.pth'):
        step = path.stem.removeprefix(prefix)
        if path.stem.startswith(prefix) and step.isdecimal():
            steps[int(step)] = path
    return steps[max(steps)] if steps else None


def find_checkpoint(name: str | os.PathLike[str]) -> str:
    """Return a work directory's best checkpoint, or else its last. A file or URL is unchanged."""
    path = Path(name).expanduser()
    if '://' in str(name) or path.is_file():
        return str(name)
    found = _best_checkpoint(path) or last_checkpoint(path)
    if found is None:
        raise FileNotFoundError(
            f'there is no checkpoint {"in" if path.is_dir() else "file"} {name}'
        )
    return str(found)


def _best_checkpoint(folder: Path) -> Path | None:
    """Return the latest best checkpoint, unless the run keeps the best by several scores."""
    names = (_BEST.fullmatch(path.name) for path in folder.glob('*.pth'))
    prefixes = {name[1] for name in names if name}
    return _latest(folder, prefixes.pop()) if len(prefixes) == 1 else None


def move_earlier_run(folder: Path, config_name: str, start: Mapping[str, int]) -> Path | None:
    """Move checkpoints to a new subfolder, with their results and config, and return it.

    Only checkpoints after ``start``, which holds the run's ``'iter'`` and ``'epoch'``, are moved.
    For a new run these are all of them. If there are none, ``None`` is returned.
    """

    def is_after_start(file: Path) -> bool:
        if start['iter'] == 0:
            return True
        step = _STEP.search(file.stem)
        return step is not None and int(step[2]) > start[step[1]]

    files = [file for file in folder.glob('*.pth') if is_after_start(file)]
    if not files:
        return None
    related = [file.with_suffix('.onnx') for file in files]
    related += [folder / name for name in (_POINTER, *_RESULTS)]
    files += [file for file in related if file.is_file()]
    earlier = folder / f'before_{time.strftime("%Y%m%d_%H%M%S")}'
    while earlier.exists():
        earlier = earlier.with_name(f'{earlier.name}+')
    earlier.mkdir()
    if (folder / config_name).is_file():
        shutil.copy(folder / config_name, earlier)
    for file in files:
        file.rename(earlier / file.name)
    if (earlier / _POINTER).exists() and (last := last_checkpoint(earlier)):
        (earlier / _POINTER).write_bytes(os.fsencode(last))
    return earlier
