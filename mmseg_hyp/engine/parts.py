"""Selecting this package's loops, hooks and optimiser parts in any config."""

from collections.abc import MutableMapping
from typing import Any

from mmengine import Config

from mmseg_hyp.engine.constructor import RiemannianOptimWrapperConstructor
from mmseg_hyp.engine.distributed import AnyDeviceDistributedDataParallel
from mmseg_hyp.engine.loops import (
    ResumableEpochBasedTrainLoop,
    ResumableIterBasedTrainLoop,
    SyncBuffersValLoop,
)
from mmseg_hyp.engine.saving import AtomicCheckpointHook
from mmseg_hyp.engine.stock_types import stock_type_name

_SUBCLASSES: dict[str | None, type] = {
    'CheckpointHook': AtomicCheckpointHook,
    'EpochBasedTrainLoop': ResumableEpochBasedTrainLoop,
    'IterBasedTrainLoop': ResumableIterBasedTrainLoop,
    'MMDistributedDataParallel': AnyDeviceDistributedDataParallel,
    'ValLoop': SyncBuffersValLoop,
}


def select_engine_parts(config: Config) -> None:
    """Replace MMEngine's stock parts in a config by this package's, in place.

    A loop, hook or model wrapper of any other type is left alone. A second call changes nothing.

    Example:
        >>> config = Config({'train_cfg': {'by_epoch': False, 'max_iters': 10}})
        >>> select_engine_parts(config)
        >>> config.train_cfg.type
        'ResumableIterBasedTrainLoop'
    """
    _select_loops(config)
    _select_checkpoint_hook(config)
    _select_constructor(config)
    _select_model_wrapper(config)


def _use_subclass(settings: Any) -> None:
    if isinstance(settings, MutableMapping):
        subclass = _SUBCLASSES.get(stock_type_name(settings.get('type')))
        if subclass is not None:
            settings['type'] = subclass.__name__


def _select_loops(config: Config) -> None:
    train_loop, val_loop = config.get('train_cfg'), config.get('val_cfg')
    if train_loop is not None and 'type' not in train_loop and 'by_epoch' in train_loop:
        by_epoch = train_loop.pop('by_epoch')
        train_loop['type'] = 'EpochBasedTrainLoop' if by_epoch else 'IterBasedTrainLoop'
    if val_loop is not None:
        val_loop.setdefault('type', 'ValLoop')
    _use_subclass(train_loop)
    _use_subclass(val_loop)


def _select_checkpoint_hook(config: Config) -> None:
    if config.get('default_hooks') is None:
        config.default_hooks = {}
    if 'checkpoint' not in config.default_hooks:  # The Runner would add this hook.
        config.default_hooks.checkpoint = {'type': 'CheckpointHook', 'interval': 1}
    for hook in (*config.default_hooks.values(), *(config.get('custom_hooks') or ())):
        _use_subclass(hook)


def _select_constructor(config: Config) -> None:
    settings = config.get('optim_wrapper')
    if not settings or 'optimizer' not in settings:  # There is no optimiser, or there are several.
        return
    name = RiemannianOptimWrapperConstructor.__name__
    configured = settings.get('constructor', name)
    if configured is not RiemannianOptimWrapperConstructor and stock_type_name(configured) != name:
        settings['base_constructor'] = configured
    settings['constructor'] = name


def _select_model_wrapper(config: Config) -> None:
    name = AnyDeviceDistributedDataParallel.__name__
    if config.get('model_wrapper_cfg') is None:
        config.model_wrapper_cfg = {'type': name}
    settings = config.model_wrapper_cfg
    settings.setdefault('type', 'MMDistributedDataParallel')
    if stock_type_name(settings['type']) == 'MMDistributedDataParallel':
        settings.setdefault('broadcast_buffers', True)  # This is the stock wrapper's default.
        _use_subclass(settings)
    # The Runner reads this top-level key only for its default wrapper.
    if settings['type'] == name and 'find_unused_parameters' in config:
        settings['find_unused_parameters'] = config.find_unused_parameters
