"""MMEngine builds one optimiser, which would step gyroplane offsets out of the ball.

The patch sits in the constructor that all others derive from, so that a stock config needs no
more than a new head. ``optim_wrapper`` gains the keys ``offsets`` and ``normals``.
"""

from collections.abc import Callable
from typing import Any

import torch
from mmengine.optim import DefaultOptimWrapperConstructor

from mmseg_hyp.compat._wrapping import wrap
from mmseg_hyp.engine.optimizers import with_gyroplane_optimizers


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
    wrapper.optimizer = with_gyroplane_optimizers(wrapper.optimizer, model, offsets, normals)
    return wrapper
