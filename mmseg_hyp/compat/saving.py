"""A save that fails must leave the last good checkpoint.

MMEngine writes straight over the old file, and ``max_keep_ckpts`` deletes before it saves.
"""

from collections.abc import Callable
from typing import Any

import torch
from mmengine import runner
from mmengine.hooks import CheckpointHook

from mmseg_hyp.compat._wrapping import wrap
from mmseg_hyp.files import atomic_write


def apply() -> None:
    for module in (runner, runner.checkpoint, runner.runner):
        wrap(module, 'save_checkpoint', _save_atomically)
    wrap(CheckpointHook, '__init__', _keep_at_least_two)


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
