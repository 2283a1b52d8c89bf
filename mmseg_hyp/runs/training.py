"""Training, through MMEngine's Runner."""

from collections.abc import Sequence
from pathlib import Path

from mmengine import Config
from mmengine.hooks import Hook
from mmengine.registry import RUNNERS
from mmengine.runner import Runner
from torch.utils.data import Subset

from mmseg_hyp.errors import InputError
from mmseg_hyp.runs.checks import require_sound
from mmseg_hyp.runs.configs import add_hook, datasets_of, nodes, require

_SMOKE_ITERATIONS = 3
_SMOKE_CROP = (128, 128)
#: Batch norm after global pooling needs two.
_SMOKE_BATCH = 2
_SMOKE_VALIDATION_IMAGES = 3


def train(
    config: Config, amp: bool = False, smoke: bool = False, hooks: Sequence[Hook] = ()
) -> None:
    """Check the data, then train into ``config.work_dir``.

    Args:
        config: It is changed in place.
        amp: Use mixed precision.
        smoke: Take a few small steps from random weights, and validate on a few images.
        hooks: Added to the config's, without being saved in it.
    """
    require(config, 'training', 'model', 'train_dataloader', 'train_cfg', 'optim_wrapper')
    if amp:
        _use_amp(config)
    if smoke:
        _shrink(config)
    if config.get('resume') and _has_moved_on(config):
        config.load_from = None
    add_hook(config, type='CheckpointGuard', smoke=smoke)
    runner = RUNNERS.build(config) if 'runner_type' in config else Runner.from_cfg(config)
    runner.register_custom_hooks(list(hooks))

    loaders = [runner.train_dataloader, *([runner.val_dataloader] if runner.val_loop else [])]
    require_sound([loader.dataset for loader in loaders], runner.logger)
    if smoke and runner.val_loop:
        dataset = runner.val_dataloader.dataset
        few = Subset(dataset, range(len(dataset))[:_SMOKE_VALIDATION_IMAGES])
        settings = {**config.val_dataloader, 'dataset': few}
        runner.val_loop.dataloader = runner.build_dataloader(settings, runner.seed)
    runner.train()


def _has_moved_on(config: Config) -> bool:
    """Whether ``load_from`` only started this run, which has checkpoints of its own by now.

    MMEngine would resume from it, and write over them.
    """
    folder = Path(config.work_dir).resolve()
    own = Path(config.get('load_from') or '.').resolve().parent == folder
    return (folder / 'last_checkpoint').exists() and not own


def _use_amp(config: Config) -> None:
    kind = config.optim_wrapper.get('type', 'OptimWrapper')
    if kind == 'OptimWrapper':
        config.optim_wrapper.update(type='AmpOptimWrapper', loss_scale='dynamic')
    elif kind != 'AmpOptimWrapper':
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
        # Nothing is downloaded.
        part.pop('pretrained', None)
        if any(start.get('type') == 'Pretrained' for start in nodes(part.get('init_cfg'))):
            del part['init_cfg']
    if '://' in (config.get('load_from') or ''):
        config.load_from = None
