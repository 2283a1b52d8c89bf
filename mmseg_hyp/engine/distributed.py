"""Distributed data parallelism on GPUs and on CPUs."""

from typing import Any

from mmengine.device import get_device
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.registry import MODEL_WRAPPERS
from torch import nn


@MODEL_WRAPPERS.register_module()
class AnyDeviceDistributedDataParallel(MMDistributedDataParallel):
    """``MMDistributedDataParallel`` that also runs on CPUs, with plain batch norm.

    Like the wrapper that a Runner builds by default, it does not broadcast buffers in each step.
    """

    def __init__(self, module: nn.Module, broadcast_buffers: bool = False, **kwargs: Any) -> None:
        if get_device() == 'cpu':
            module = revert_sync_batchnorm(module)
            kwargs['device_ids'] = None
        super().__init__(module, broadcast_buffers=broadcast_buffers, **kwargs)
