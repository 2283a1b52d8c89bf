"""Let MMEngine start a distributed run on CPUs, through gloo.

MMEngine selects a CUDA device whatever backend the config names, and it does so before it builds
any part that a config could replace. On a machine with an accelerator, nothing is patched.
"""

import atexit
import gc
from typing import Any

import torch
from mmengine import dist
from mmengine.device import get_device


def apply() -> None:
    if get_device() == 'cpu':
        dist.utils._init_dist_pytorch = _start_gloo


def _start_gloo(backend: str, init_backend: str = 'torch', **kwargs: Any) -> None:
    torch.distributed.init_process_group('gloo', **kwargs)
    atexit.register(_stop_gloo)


def _stop_gloo() -> None:
    """End the process group. A gloo thread that outlives the interpreter aborts the process."""
    gc.collect()  # The DDP wrapper holds the group, and is part of a reference cycle.
    if dist.is_distributed():
        torch.distributed.destroy_process_group()
