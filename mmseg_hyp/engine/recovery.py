"""Checkpoints between the regular ones, which limit the work that a crash can lose."""

import time
from pathlib import Path
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmseg_hyp.checkpoints.work_dirs import RECOVERY_PREFIX, last_checkpoint, set_last_checkpoint
from mmseg_hyp.engine.saving import ATOMIC_BACKEND
from mmseg_hyp.errors import InputError

#: Five minutes keep the cost of a crash below ten, even with a slow step and a slow disk.
_DEFAULT_INTERVAL = 300


class RecoveryHook(Hook):
    """Saves ``recovery_iter_N.pth`` at regular times, and before each validation.

    The config's ``recovery_interval`` gives the seconds between saves. A recovery checkpoint is
    deleted once a later checkpoint can be resumed. Only rank 0 reads the clock and writes the
    file, and it does so between two steps, so the ranks cannot disagree.
    """

    def __init__(self) -> None:
        self._interval: float = _DEFAULT_INTERVAL
        self._saved_iteration = 0
        self._saved_at = time.monotonic()
        self._has_new_checkpoint = False

    def before_train(self, runner: Runner) -> None:
        self._interval = runner.cfg.get('recovery_interval', _DEFAULT_INTERVAL)
        if not isinstance(self._interval, int | float) or self._interval < 0:
            raise InputError(
                f'recovery_interval must be a number of seconds, got {self._interval!r}'
            )
        self._saved_iteration = runner.iter
        self._saved_at = time.monotonic()

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        """Restart the clock whenever any hook saves a checkpoint that can be resumed."""
        if 'optimizer' in checkpoint:
            self._saved_iteration = checkpoint['meta']['iter']
            self._saved_at = time.monotonic()
            self._has_new_checkpoint = True

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        self._update(runner, save=time.monotonic() - self._saved_at >= self._interval)

    def before_val(self, runner: Runner) -> None:
        self._update(runner, save=True)

    def after_run(self, runner: Runner) -> None:
        """Save again if needed, so that no old recovery checkpoint is taken for the final model."""
        self._update(runner, save=bool(_recovery_checkpoints(Path(runner.work_dir))))

    @master_only
    def _update(self, runner: Runner, save: bool) -> None:
        if save and self._saved_iteration < runner.iter:
            _save(runner, f'{RECOVERY_PREFIX}iter_{runner.iter}.pth')
        if self._has_new_checkpoint:
            _delete_outdated(Path(runner.work_dir))
            self._has_new_checkpoint = False


@master_only
def save_before_stopping(runner: Runner) -> None:
    """Save the state between two steps as ``iter_N.pth``, which nothing deletes."""
    _save(runner, f'iter_{runner.iter}.pth')
    _delete_outdated(Path(runner.work_dir))


@master_only
def keep_last_checkpoint(work_dir: Path) -> None:
    """If the last checkpoint is a recovery checkpoint, rename it so that nothing deletes it."""
    last = last_checkpoint(work_dir)
    if last and last.name.startswith(RECOVERY_PREFIX):
        kept = last.replace(last.with_name(last.name.removeprefix(RECOVERY_PREFIX)))
        set_last_checkpoint(kept)


def _save(runner: Runner, name: str) -> None:
    """Save a checkpoint. Call this only between steps, when the schedule and counters agree."""
    meta = {'iter': runner.iter, 'epoch': runner.epoch}
    runner.save_checkpoint(
        runner.work_dir, name, meta=meta, backend_args={'backend': ATOMIC_BACKEND}
    )
    set_last_checkpoint(Path(runner.work_dir, name))
    runner.logger.info(f'Saved {name}')


def _delete_outdated(work_dir: Path) -> None:
    last = last_checkpoint(work_dir)
    for path in _recovery_checkpoints(work_dir):
        if path != last:
            path.unlink()


def _recovery_checkpoints(work_dir: Path) -> list[Path]:
    """List the recovery checkpoints, but not files like ``recovery_iter_8_calibrated.pth``."""
    paths = work_dir.glob(f'{RECOVERY_PREFIX}iter_*.pth')
    return [path for path in paths if path.stem.removeprefix(f'{RECOVERY_PREFIX}iter_').isdecimal()]
