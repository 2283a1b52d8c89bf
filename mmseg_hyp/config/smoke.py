"""A smoke run: a check of a config and its data that takes seconds, and downloads nothing."""

from pathlib import Path

from mmengine import Config
from mmengine.runner import Runner
from torch.utils.data import Subset

from mmseg_hyp.checkpoints.reading import metadata_of, read_checkpoint
from mmseg_hyp.checkpoints.work_dirs import last_checkpoint
from mmseg_hyp.config.loading import datasets_of
from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.settings import forget_pretrained, nodes

_ITERATIONS = 3
_CROP = (128, 128)
#: Batch norm after global pooling needs two.
_BATCH = 2
_VALIDATION_IMAGES = 3


def refuse_real_run(folder: Path) -> None:
    """A check must not move days of training aside, where ``--resume`` would not find them."""
    if (last := last_checkpoint(folder)) and not metadata_of(read_checkpoint(last)).get('smoke'):
        raise InputError(f'{folder} holds a real run: give the smoke run another --work-dir')


def shrink(config: Config) -> None:
    """Make a training take a few steps on small crops, from random weights."""
    steps = _ITERATIONS
    config.train_cfg = dict(type='IterBasedTrainLoop', max_iters=steps, val_interval=steps)
    config.train_dataloader.batch_size = _BATCH
    config.merge_from_dict(
        {
            'default_hooks.logger': dict(type='LoggerHook', interval=1, log_metric_by_epoch=False),
            'default_hooks.checkpoint': dict(type='CheckpointHook', by_epoch=False, interval=steps),
            'log_processor.by_epoch': False,
        }
    )
    for step in nodes([dataset['pipeline'] for dataset in datasets_of(config, 'train')]):
        if 'crop_size' in step:
            step['crop_size'] = _CROP
    for part in nodes([config.model, config.get('data_preprocessor')]):
        if part.get('type') == 'SegDataPreProcessor' and part.get('size'):
            part['size'] = _CROP
        forget_pretrained(part)  # nothing is downloaded
        if any(start.get('type') == 'Pretrained' for start in nodes(part.get('init_cfg'))):
            del part['init_cfg']
    if '://' in (config.get('load_from') or ''):
        config.load_from = None


def shorten_validation(runner: Runner) -> None:
    """Validate on a few images. This comes after the whole dataset has been checked."""
    dataset = runner.val_dataloader.dataset
    few = Subset(dataset, range(len(dataset))[:_VALIDATION_IMAGES])
    settings = {**runner.cfg.val_dataloader, 'dataset': few}
    runner.val_loop.dataloader = runner.build_dataloader(settings, runner.seed)
