"""The checkpoints in a work directory."""

import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.files import atomic_write

_POINTER = 'last_checkpoint'
_STEP = re.compile(r'(iter|epoch)_(\d+)')
_BEST = re.compile(r'(best_.+_)\d+\.pth')
#: Starts the name of a checkpoint that is deleted once there is a later one.
RECOVERY_PREFIX = 'recovery_'
#: An empty file, which says that the training has reached its end.
FINISHED = 'finished'
#: What a test leaves there. Beside a later run's checkpoints, it would pass for their scores.
_RESULTS = ('results.json', 'results.csv', 'classes.csv', 'tables.md', 'tables.tex', 'report.html')


@contextmanager
def lock_work_dir(folder: Path) -> Iterator[None]:
    """Keep a second training out of a folder, where each would overwrite the other's checkpoints.

    The lock ends with this process, however that ends. Forked workers do not inherit it.
    """
    with (folder / '.training').open('a') as lock:
        try:
            os.lockf(lock.fileno(), os.F_TLOCK, 0)
        except (BlockingIOError, PermissionError):
            raise InputError(
                f'another training is running in {folder}: give this one its own --work-dir'
            ) from None
        except (OSError, AttributeError):  # some network file systems have no locks, nor Windows
            pass
        yield


def last_checkpoint(folder: Path) -> Path | None:
    """The checkpoint that a training saved last, if it saved any.

    MMEngine's pointer holds an absolute path, which a moved folder outdates, and it is written in
    place, so a kill or a full disk can leave it empty.
    """
    pointer = folder / _POINTER
    name = Path(os.fsdecode(pointer.read_bytes()).strip()) if pointer.is_file() else Path()
    if (folder / name.name).is_file():
        return folder / name.name
    if name.is_file() and not (name.parent / _POINTER).exists():
        return name  # in a CheckpointHook's out_dir, and not in the folder that this is a copy of
    prefixes = ('iter_', 'epoch_', f'{RECOVERY_PREFIX}iter_')
    latest = filter(None, (_latest(folder, prefix) for prefix in prefixes))
    return max(latest, key=lambda path: path.stat().st_mtime_ns, default=None)


def set_last_checkpoint(path: Path) -> None:
    """Record a checkpoint as the last one of its folder."""
    with atomic_write(path.with_name(_POINTER)) as stream:
        stream.write(os.fsencode(path))


def _latest(folder: Path, prefix: str) -> Path | None:
    """The checkpoint whose name is ``prefix`` and the highest step."""
    steps = {path: path.stem.removeprefix(prefix) for path in folder.glob('*.pth')}
    own = [path for path, step in steps.items() if step.isdecimal() and step != path.stem]
    return max(own, key=lambda path: int(steps[path]), default=None)


def find_checkpoint(name: str | os.PathLike[str]) -> str:
    """A file or a URL as it is; for a work directory, its best checkpoint, or else its last."""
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
    """The best by the run's one score. A kill can leave an earlier best beside it."""
    names = (_BEST.fullmatch(path.name) for path in folder.glob('*.pth'))
    prefixes = {name[1] for name in names if name}
    return _latest(folder, prefixes.pop()) if len(prefixes) == 1 else None


def move_earlier_run(folder: Path, config_name: str, start: Mapping[str, int]) -> Path | None:
    """Move checkpoints to a new subfolder, with their results and config, and return it.

    They are those after a run's ``start``, which has its ``'iter'`` and ``'epoch'``: all of them
    for a new run, and for one that goes back, those that it gives up.
    """

    def is_later(file: Path) -> bool:
        step = _STEP.search(file.stem)
        return not start['iter'] or bool(step and int(step[2]) > start[step[1]])

    if not (files := [*filter(is_later, folder.glob('*.pth'))]):
        return None
    exported = [file.with_suffix('.onnx') for file in files]
    files += filter(Path.is_file, [*exported, *(folder / name for name in (_POINTER, *_RESULTS))])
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
