"""MMEngine builds one optimiser, which would step gyroplane offsets out of the ball.

The patch sits in the constructor that all others derive from, so that a stock config needs no
more than a new head. ``optim_wrapper`` gains the keys ``offsets`` and ``normals``.

Under ``paramwise_cfg`` it also makes a group of each parameter, and torch's steps on many tensors
at once reach only within a group. Groups with equal settings now step together. They stay apart
between steps, so schedules and checkpoints are as before.
"""

from collections.abc import Callable
from typing import Any

import torch
from mmengine.optim import DefaultOptimWrapperConstructor

from mmseg_hyp.compat._wrapping import wrap
from mmseg_hyp.engine.optimizers import with_gyroplane_optimizers

#: Other optimisers may keep state in their groups.
_MULTI_TENSOR = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)


def apply() -> None:
    wrap(DefaultOptimWrapperConstructor, '__call__', _construct)


def _construct(
    original: Callable[..., Any],
    constructor: DefaultOptimWrapperConstructor,
    model: torch.nn.Module,
) -> Any:
    settings = constructor.optim_wrapper_cfg
    offsets, normals = settings.pop('offsets', None), settings.pop('normals', None)
    wrapper = original(constructor, model)
    if type(wrapper.optimizer) in _MULTI_TENSOR and len(wrapper.optimizer.param_groups) > 1:
        _step_in_few_groups(wrapper.optimizer)
    wrapper.optimizer = with_gyroplane_optimizers(wrapper.optimizer, model, offsets, normals)
    return wrapper


def _step_in_few_groups(optimizer: torch.optim.Optimizer) -> None:
    apart: list[dict[str, Any]] = []

    def merge(*_: object) -> None:
        apart[:] = optimizer.param_groups
        merged: dict[str, dict[str, Any]] = {}
        for group in apart:
            blank = {**group, 'params': []}
            merged.setdefault(repr(blank), blank)['params'] += group['params']
        optimizer.param_groups[:] = merged.values()

    def restore(*_: object) -> None:
        optimizer.param_groups[:] = apart

    optimizer.register_step_pre_hook(merge)
    optimizer.register_step_post_hook(restore)
