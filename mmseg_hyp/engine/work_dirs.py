"""The checkpoints in a work directory."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmseg_hyp.errors import InputError

_POINTER = 'last_checkpoint'
#: An empty file, which says that the training has reached its end.
FINISHED = 'finished'
#: What a test leaves there. Beside a later run's checkpoints, it would pass for their scores.
_RESULTS = ('results.json', 'results.csv', 'classes.csv', 'tables.md', 'tables.tex', 'report.html')


@contextmanager
def sole_use(folder: Path) -> Iterator[None]:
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
    for candidate in (folder / name.name, name):  # the second is in a CheckpointHook's out_dir
        if candidate.is_file():
            return candidate
    own = [path for path in folder.glob('*_*.pth') if _is_periodic(path.stem)]
    return max(own, key=lambda path: path.stat().st_mtime_ns, default=None)


def _is_periodic(stem: str) -> bool:
    unit, _, number = stem.partition('_')
    return unit in ('iter', 'epoch') and number.isdigit()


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
    names = {file: file.stem.rpartition('_') for file in folder.glob('best_*.pth')}
    steps = {file: int(step) for file, (_, _, step) in names.items() if step.isdigit()}
    scores = {names[file][0] for file in steps}
    return max(steps, key=steps.__getitem__) if len(scores) == 1 else None


def move_earlier_run(folder: Path, config_name: str) -> Path | None:
    """Move any checkpoints to a new subfolder, with their results and config, and return it."""
    if not (files := [*folder.glob('*.pth')]):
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
