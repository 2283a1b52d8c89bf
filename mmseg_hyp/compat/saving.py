"""A save that fails must leave the last good checkpoint.

MMEngine writes straight over the old file, and ``max_keep_ckpts`` and ``save_best`` delete before
they save. The latter goes by an absolute path, so resuming a copy of a run would rob the original.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from mmengine import dist, runner
from mmengine.hooks import CheckpointHook

from mmseg_hyp.compat._wrapping import wrap
from mmseg_hyp.utils.files import atomic_write


def apply() -> None:
    for module in (runner, runner.checkpoint, runner.runner):
        wrap(module, 'save_checkpoint', _save_atomically)
    wrap(CheckpointHook, '__init__', _keep_at_least_two)
    wrap(CheckpointHook, '_save_best_checkpoint', _delete_after_saving)


def _save_atomically(
    original: Callable[..., None],
    checkpoint: Any,
    filename: str,
    file_client_args: dict | None = None,
    backend_args: dict | None = None,
) -> None:
    if '://' in str(filename) or file_client_args or backend_args:  # a remote store
        original(checkpoint, filename, file_client_args, backend_args)
        return
    with atomic_write(filename) as stream:
        try:
            torch.save(checkpoint, stream)
        except (RuntimeError, OSError) as error:
            cause = error.__context__ or error  # torch hides a failed write behind its own check
            raise OSError(
                f'{filename} could not be saved, and was left as it was: {cause}'
            ) from None


def _keep_at_least_two(
    original: Callable[..., None], hook: CheckpointHook, *args: Any, **kwargs: Any
) -> None:
    original(hook, *args, **kwargs)
    if hook.max_keep_ckpts == 1:
        hook.max_keep_ckpts = 2


def _delete_after_saving(original: Callable[..., None], hook: CheckpointHook, *args: Any) -> None:
    """The hook saves as if it had no best checkpoint yet."""
    if not hook.save_best:
        return
    several = len(hook.key_indicators) > 1
    paths = hook.best_ckpt_path_dict if several else vars(hook)
    keys = hook.key_indicators if several else ['best_ckpt_path']
    earlier = {key: paths.get(key) for key in keys}
    paths.update(dict.fromkeys(earlier))
    original(hook, *args)
    for key, path in earlier.items():
        if path and paths[key] and dist.is_main_process():
            own = hook.file_backend.join_path(hook.out_dir, Path(path).name)
            if own != paths[key] and hook.file_backend.isfile(own):
                hook.file_backend.remove(own)
        paths[key] = paths[key] or path
