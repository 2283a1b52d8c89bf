"""The constructor that builds the optimisers of a training."""

import logging
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.logging import MMLogger
from mmengine.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIMIZERS

from mmseg_hyp.engine.amp import CpuAmpOptimWrapper
from mmseg_hyp.engine.stock_types import stock_type_name
from mmseg_hyp.errors import InputError
from mmseg_hyp.models.optimizers import with_gyroplane_optimizers

#: Other optimisers may keep state in their parameter groups, which merging would lose.
_MERGEABLE_OPTIMIZERS = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class RiemannianOptimWrapperConstructor:
    """Runs another constructor, and then moves any gyroplanes to their own optimisers.

    It suits Euclidean models too. Parameter groups with equal settings step together, and on a CPU
    ``AmpOptimWrapper`` is replaced by :class:`CpuAmpOptimWrapper`.

    Args:
        optim_wrapper_cfg: The config's ``optim_wrapper``, which may have four more keys.
            ``base_constructor`` names the constructor of the main optimiser, by default MMEngine's.
            For ``offsets`` and ``normals``, see :func:`with_gyroplane_optimizers`.
            With ``layer_decay``, each stage of a ``TransformersBackbone`` learns at this fraction
            of the next stage's rate.
        paramwise_cfg: Passed on to the base constructor.
    """

    def __init__(self, optim_wrapper_cfg: dict, paramwise_cfg: dict | None = None) -> None:
        settings = optim_wrapper_cfg.copy()
        self.offsets = settings.pop('offsets', None)
        self.normals = settings.pop('normals', None)
        if isinstance(self.normals, dict) and isinstance(name := self.normals.get('type'), str):
            self.normals = {**self.normals, 'type': OPTIMIZERS.get(name) or name}
        self.layer_decay = settings.pop('layer_decay', 1)
        if not (isinstance(self.layer_decay, int | float) and 0 < self.layer_decay <= 1):
            raise InputError(f'layer_decay must be above 0 and at most 1, got {self.layer_decay!r}')
        if self.layer_decay < 1 and not paramwise_cfg:  # Any setting gives each parameter a group.
            paramwise_cfg = {'custom_keys': {}}
        base = settings.pop('base_constructor', 'DefaultOptimWrapperConstructor')
        if stock_type_name(settings.get('type')) == 'AmpOptimWrapper' and get_device() == 'cpu':
            settings['type'] = CpuAmpOptimWrapper.__name__
        self.base_constructor = OPTIM_WRAPPER_CONSTRUCTORS.build(
            {'type': base, 'optim_wrapper_cfg': settings, 'paramwise_cfg': paramwise_cfg}
        )

    def __call__(self, model: torch.nn.Module) -> Any:
        logger = MMLogger.get_current_instance()
        logger.addFilter(_is_not_about_frozen_parameter)
        try:
            wrapper = self.base_constructor(model)
        finally:
            logger.removeFilter(_is_not_about_frozen_parameter)
        main = getattr(wrapper, 'optimizer', None)
        if main is None:  # The base constructor built several wrappers.
            return wrapper
        if self.layer_decay < 1:
            _decay_rates(main, model, self.layer_decay)
        if type(main) in _MERGEABLE_OPTIMIZERS and len(main.param_groups) > 1:
            _merge_groups_during_steps(main)
        wrapper.optimizer = with_gyroplane_optimizers(main, model, self.offsets, self.normals)
        return wrapper


def _is_not_about_frozen_parameter(record: logging.LogRecord) -> bool:
    """MMEngine warns of each frozen parameter, and a frozen backbone has hundreds."""
    return 'is skipped since its requires_grad' not in record.getMessage()


def _decay_rates(optimizer: torch.optim.Optimizer, model: torch.nn.Module, decay: float) -> None:
    """Lower the rates of a backbone's earlier stages. Each parameter has a group of its own."""
    backbone: Any = next(
        (each for each in model.modules() if hasattr(each, 'stages_of_parameters')), None
    )
    if backbone is None:
        raise InputError('optim_wrapper.layer_decay needs a TransformersBackbone')
    stages = backbone.stages_of_parameters()
    for group in optimizer.param_groups:
        if (stage := stages.get(group['params'][0])) is not None:
            group['lr'] *= decay ** max(backbone.out_indices[-1] - stage, 0)


def _merge_groups_during_steps(optimizer: torch.optim.Optimizer) -> None:
    """Merge the parameter groups that have equal settings, for the duration of each step.

    ``paramwise_cfg`` makes one group for each parameter, but torch's multi-tensor kernels work only
    within a group. Schedulers and checkpoints still see the original groups.
    """
    original_groups: list[dict[str, Any]] = []

    def merge(*_: object) -> None:
        original_groups[:] = optimizer.param_groups
        merged: dict[str, dict[str, Any]] = {}
        for group in original_groups:
            empty_group = {**group, 'params': []}
            target = merged.setdefault(repr(empty_group), empty_group)
            target['params'].extend(group['params'])
        optimizer.param_groups[:] = merged.values()

    def restore(*_: object) -> None:
        optimizer.param_groups[:] = original_groups

    optimizer.register_step_pre_hook(merge)
    optimizer.register_step_post_hook(restore)
