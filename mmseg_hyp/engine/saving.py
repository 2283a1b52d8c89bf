"""Saving checkpoints so that a failed save leaves the last good one."""

from pathlib import Path
from typing import Any

from mmengine import dist
from mmengine.fileio import LocalBackend, register_backend
from mmengine.hooks import CheckpointHook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmseg_hyp.utils.files import atomic_write

#: The name under which ``backend_args`` select :class:`AtomicLocalBackend`.
ATOMIC_BACKEND = 'atomic_local'


@register_backend(ATOMIC_BACKEND)
class AtomicLocalBackend(LocalBackend):
    """Replaces a local file only when all of its new content is on disk."""

    def put(self, obj: bytes, filepath: str | Path) -> None:
        try:
            with atomic_write(filepath) as stream:
                stream.write(obj)
        except OSError as error:
            raise OSError(
                f'{filepath} could not be saved, and was left as it was: {error}'
            ) from None


@HOOKS.register_module()
class AtomicCheckpointHook(CheckpointHook):
    """``CheckpointHook`` that never overwrites or deletes the last good checkpoint.

    Local files are written atomically, and the previous best checkpoint is deleted only after the
    new one is saved. ``max_keep_ckpts=1`` keeps two, because the stock hook deletes before it
    saves.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.max_keep_ckpts == 1:
            self.max_keep_ckpts: int = 2

    def before_train(self, runner: Runner) -> None:
        is_local = '://' not in str(self.out_dir or runner.work_dir)
        if is_local and self.backend_args is None and self.file_client_args is None:
            self.backend_args: dict | None = {'backend': ATOMIC_BACKEND}
        super().before_train(runner)

    def _save_best_checkpoint(self, runner: Runner, metrics: dict[str, Any]) -> None:
        if not self.save_best:
            return
        # The stock method first deletes the previous best checkpoints, so hide them from it.
        previous = self._get_best_paths()
        self._set_best_paths([None] * len(previous))
        super()._save_best_checkpoint(runner, metrics)
        current = []
        for old_path, new_path in zip(previous, self._get_best_paths(), strict=True):
            if old_path and new_path and dist.is_main_process():
                self._delete_replaced(old_path, new_path)
            current.append(new_path or old_path)
        self._set_best_paths(current)

    def _get_best_paths(self) -> list[str | None]:
        if len(self.key_indicators) == 1:
            return [self.best_ckpt_path]
        return [self.best_ckpt_path_dict.get(key) for key in self.key_indicators]

    def _set_best_paths(self, paths: list[str | None]) -> None:
        if len(self.key_indicators) == 1:
            self.best_ckpt_path: str | None = paths[0]
        else:
            self.best_ckpt_path_dict.update(zip(self.key_indicators, paths, strict=True))

    def _delete_replaced(self, old_path: str, new_path: str) -> None:
        """Delete the old file in this run's folder. In a copied run, its path is the original's."""
        path = self.file_backend.join_path(self.out_dir, Path(old_path).name)
        if path != new_path and self.file_backend.isfile(path):
            self.file_backend.remove(path)
