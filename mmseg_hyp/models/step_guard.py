"""Refusing Euclidean optimiser steps on points of the Poincaré ball."""

import functools

from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from mmseg_hyp.errors import InputError
from mmseg_hyp.ops.manifolds import geoopt


@functools.cache
def refuse_euclidean_steps() -> None:
    """Make every Euclidean optimiser raise an error before it would move a point of the ball.

    Such a step ignores the metric and can leave the ball. The check is one of torch's global
    optimiser hooks, so it does not depend on how the optimiser was built.
    """
    register_optimizer_step_pre_hook(_check_step)


def _check_step(optimizer: Optimizer, *_: object) -> None:
    if isinstance(optimizer, geoopt.optim.mixin.OptimMixin) or _delegates_steps(optimizer):
        return
    for group in optimizer.param_groups:
        for parameter in group['params']:
            manifold = getattr(parameter, 'manifold', None)
            if isinstance(manifold, geoopt.PoincareBall) and parameter.grad is not None:
                raise InputError(
                    f'{type(optimizer).__name__} would take a Euclidean step on points of the '
                    "Poincaré ball, such as a hyperbolic head's offsets. In plain PyTorch, use "
                    'optimizer = mmseg_hyp.with_gyroplane_optimizers(optimizer, model). In a '
                    "config, set optim_wrapper.constructor='RiemannianOptimWrapperConstructor', "
                    'and name any other constructor in optim_wrapper.base_constructor'
                )


def _delegates_steps(optimizer: Optimizer) -> bool:
    """Return whether it wraps other optimisers, which are checked when they step."""
    attributes = vars(optimizer)
    candidates = [*attributes.values(), *attributes.get('optimizers', ())]
    return any(isinstance(candidate, Optimizer) for candidate in candidates)
