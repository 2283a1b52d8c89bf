"""MMEngine's distributed runs need CUDA. On CPUs they now use gloo and plain batch norm."""

import atexit
import gc
from collections.abc import Callable
from typing import Any

import torch
from mmengine import dist
from mmengine.device import get_device
from mmengine.model import is_model_wrapper, revert_sync_batchnorm
from mmengine.runner import Runner, ValLoop

from mmseg_hyp.compat._wrapping import wrap


def apply() -> None:
    if get_device() == 'cpu':
        wrap(dist.utils, '_init_dist_pytorch', _start_gloo)
        wrap(Runner, 'wrap_model', _wrap_without_device)
    wrap(ValLoop, 'run', _validate_one_model)


def _start_gloo(
    original: Callable[..., None], backend: str, init_backend: str = 'torch', **kwargs: Any
) -> None:
    torch.distributed.init_process_group('gloo', **kwargs)
    atexit.register(_stop_gloo)


def _stop_gloo() -> None:
    """A gloo thread that is still releasing tensors when Python shuts down aborts the process."""
    gc.collect()  # the Runner's DDP wrapper, which holds the group, is in a reference cycle
    if dist.is_distributed():
        torch.distributed.destroy_process_group()


def _wrap_without_device(
    original: Callable[..., Any], runner: Runner, settings: dict | None, model: torch.nn.Module
) -> Any:
    if runner.distributed and not is_model_wrapper(model):
        model = revert_sync_batchnorm(model)
        settings = settings or {
            'broadcast_buffers': False,
            'find_unused_parameters': runner.cfg.get('find_unused_parameters', False),
        }
        settings = {**settings, 'device_ids': None}
    return original(runner, settings, model)


def _validate_one_model(original: Callable[..., Any], loop: ValLoop) -> Any:
    """Plain batch norm leaves each rank its own statistics; the checkpoint holds rank 0's."""
    for buffer in loop.runner.model.buffers():
        dist.broadcast(buffer)
    return original(loop)
