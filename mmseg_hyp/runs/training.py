"""Training, through MMEngine's Runner."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.hooks import Hook
from mmengine.registry import RUNNERS
from mmengine.runner import Runner
from torch import nn
from torch.utils.data import DataLoader, Subset

from mmseg_hyp.deployment.cards import Card
from mmseg_hyp.engine.checkpoint_guard import guard_of
from mmseg_hyp.engine.checkpoints import read_checkpoint
from mmseg_hyp.engine.schedules import fitting_schedule
from mmseg_hyp.engine.speed import match_layouts, mixed_precision, put_channels_last
from mmseg_hyp.engine.watchdog import Watchdog, start_worker
from mmseg_hyp.engine.work_dirs import FINISHED, last_checkpoint
from mmseg_hyp.errors import InputError
from mmseg_hyp.runs.checks import require_sound
from mmseg_hyp.runs.configs import add_hook, datasets_of, require
from mmseg_hyp.runs.switches import fill_in_classes, score_coarsely
from mmseg_hyp.settings import forget_pretrained, nodes

_SMOKE_ITERATIONS = 3
_SMOKE_CROP = (128, 128)
#: Batch norm after global pooling needs two.
_SMOKE_BATCH = 2
_SMOKE_VALIDATION_IMAGES = 3


class _TrainRunner(Runner):
    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> Any:
        if _wrapper_type(self.cfg) == 'AmpOptimWrapper':
            put_channels_last(model)
        return super().wrap_model(model_wrapper_cfg, model)

    @staticmethod
    def build_dataloader(*arguments: Any, **settings: Any) -> DataLoader:
        loader = Runner.build_dataloader(*arguments, **settings)
        loader.worker_init_fn = functools.partial(start_worker, loader.worker_init_fn)
        return loader

    def dump_config(self) -> None:
        """Not yet: a run that is refused must leave an earlier run's config as it is."""

    def call_hook(self, fn_name: str, **arguments: Any) -> None:
        super().call_hook(fn_name, **arguments)
        if fn_name == 'before_train':
            super().dump_config()

    def resume(self, *arguments: Any, **settings: Any) -> None:
        with fitting_schedule(self):
            super().resume(*arguments, **settings)
        if optimizer := getattr(self.optim_wrapper, 'optimizer', None):
            match_layouts(optimizer)


def train(
    config: Config, amp: bool | None = None, smoke: bool = False, hooks: Sequence[Hook] = ()
) -> None:
    """Check the data, then train into ``config.work_dir``.

    Args:
        config: It is changed in place.
        amp: Use mixed precision and channels-last. By default, where the hardware gains by it.
        smoke: Take a few small steps from random weights, and validate on a few images.
        hooks: Added to the config's, without being saved in it.
    """
    require(config, 'training', 'model', 'train_dataloader', 'train_cfg', 'optim_wrapper')
    fill_in_classes(config, 'train')
    set_precision(config, amp)
    if smoke:
        _shrink(config)
    if config.get('resume'):
        _choose_checkpoint(config)
    add_hook(config, type='CheckpointGuard', smoke=smoke)
    runner = RUNNERS.build(config) if 'runner_type' in config else _TrainRunner.from_cfg(config)
    watchdog = Watchdog()
    runner.register_custom_hooks([*hooks, watchdog])

    loaders = [runner.train_dataloader, *([runner.val_dataloader] if runner.val_loop else [])]
    require_sound([loader.dataset for loader in loaders], runner.logger)
    guard_of(runner).card = Card.of(config.to_dict(), loaders[0].dataset.metainfo).to_json()
    if runner.val_loop:
        score_coarsely(runner, runner.val_evaluator)
    if smoke and runner.val_loop:
        dataset = runner.val_dataloader.dataset
        few = Subset(dataset, range(len(dataset))[:_SMOKE_VALIDATION_IMAGES])
        settings = {**config.val_dataloader, 'dataset': few}
        runner.val_loop.dataloader = runner.build_dataloader(settings, runner.seed)
    with watchdog:
        runner.train()
    Path(runner.work_dir, FINISHED).touch()
    # Left to the garbage collector, each worker would be waited for in vain, for five seconds.
    vars(runner.train_loop).pop('dataloader_iterator', None)
    for loader in loaders:
        loader._iterator = None


def _choose_checkpoint(config: Config) -> None:
    """Resume from the run's last checkpoint, unless ``load_from`` names another of its own.

    One from elsewhere only started this run. MMEngine would resume from it, over the later ones.
    """
    folder = Path(config.work_dir).resolve()
    own = config.get('load_from') and Path(config.load_from).resolve().parent == folder
    if not own and (last := last_checkpoint(folder)):
        config.load_from = str(last)
    elif not own and config.get('load_from'):
        logging.getLogger(__name__).warning(
            f'{folder} has no checkpoint yet, so a new run starts from the weights of '
            f'{config.load_from}. To go on with that run, resume in its own folder'
        )
        config.resume = False
        return
    # A run whose normals were in the main optimiser goes on so, whatever the default is.
    if config.get('load_from') and 'normals' not in config.optim_wrapper:
        state = read_checkpoint(config.load_from).get('optimizer', {})
        if len(state.get('optimizers', ())) == 2:
            config.optim_wrapper.normals = {}


def _wrapper_type(config: Config) -> str | None:
    """``None`` where there are several optimisers, each with a wrapper of its own."""
    settings = config.optim_wrapper
    return settings.get('type', 'OptimWrapper') if 'optimizer' in settings else None


def set_precision(config: Config, amp: bool | None) -> None:
    """Choose the optimiser's wrapper, which holds the precision. See :func:`train`."""
    kind, fast = _wrapper_type(config), mixed_precision()
    if kind == 'OptimWrapper' and (amp or (amp is None and fast is not None)):
        config.optim_wrapper.update(type='AmpOptimWrapper', **(fast or {}))
    elif kind == 'AmpOptimWrapper' and amp is False:
        config.optim_wrapper.type = 'OptimWrapper'
        for key in ('dtype', 'loss_scale', 'use_fsdp'):
            config.optim_wrapper.pop(key, None)
    elif amp and kind != 'AmpOptimWrapper':
        raise InputError(f'--amp needs optim_wrapper.type to be OptimWrapper, got {kind!r}')


def _shrink(config: Config) -> None:
    steps = _SMOKE_ITERATIONS
    config.train_cfg = dict(type='IterBasedTrainLoop', max_iters=steps, val_interval=steps)
    config.train_dataloader.batch_size = _SMOKE_BATCH
    config.merge_from_dict(
        {
            'default_hooks.logger': dict(type='LoggerHook', interval=1, log_metric_by_epoch=False),
            'default_hooks.checkpoint': dict(type='CheckpointHook', by_epoch=False, interval=steps),
            'log_processor.by_epoch': False,
        }
    )
    for step in nodes([dataset['pipeline'] for dataset in datasets_of(config, 'train')]):
        if 'crop_size' in step:
            step['crop_size'] = _SMOKE_CROP
    for part in nodes([config.model, config.get('data_preprocessor')]):
        if part.get('type') == 'SegDataPreProcessor' and part.get('size'):
            part['size'] = _SMOKE_CROP
        forget_pretrained(part)  # nothing is downloaded
        if any(start.get('type') == 'Pretrained' for start in nodes(part.get('init_cfg'))):
            del part['init_cfg']
    if '://' in (config.get('load_from') or ''):
        config.load_from = None
