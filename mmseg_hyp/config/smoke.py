"""A smoke run: a check of a config and its data that takes seconds, and downloads no weights."""

from mmengine import Config

from mmseg_hyp.utils.settings import datasets_of, forget_pretrained, nested_dicts

_ITERATIONS = 3
_CROP = (128, 128)
#: Batch norm after global pooling needs two.
_BATCH = 2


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
    for step in nested_dicts([dataset.get('pipeline') for dataset in datasets_of(config, 'train')]):
        if 'crop_size' in step:
            step['crop_size'] = _CROP
    for part in nested_dicts([config.model, config.get('data_preprocessor')]):
        if part.get('type') == 'SegDataPreProcessor' and part.get('size'):
            part['size'] = _CROP
        forget_pretrained(part)
        if any(start.get('type') == 'Pretrained' for start in nested_dicts(part.get('init_cfg'))):
            del part['init_cfg']
    if '://' in (config.get('load_from') or ''):
        config.load_from = None
