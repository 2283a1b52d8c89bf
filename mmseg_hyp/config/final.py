"""Making a run's config from the user's file, the command's options and the data.

This is the only place in which a loaded config changes. Later steps only read the result.
"""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmengine import Config
from mmseg.registry import DATASETS

from mmseg_hyp.checkpoints.saved_configs import is_saved
from mmseg_hyp.checkpoints.work_dirs import find_checkpoint, last_checkpoint
from mmseg_hyp.config.domains import choose_domains
from mmseg_hyp.config.options import Options
from mmseg_hyp.config.smoke import shrink
from mmseg_hyp.engine.parts import select_engine_parts
from mmseg_hyp.engine.speed import mixed_precision
from mmseg_hyp.errors import InputError
from mmseg_hyp.task import Task, task_of
from mmseg_hyp.utils.settings import datasets_in, datasets_of, nested_dicts, type_name

_REQUIRED_KEYS = {
    'train': ('model', 'train_dataloader', 'train_cfg', 'optim_wrapper'),
    'test': ('model', 'test_dataloader', 'test_cfg', 'test_evaluator'),
    'calibrate': ('model', 'test_dataloader'),
    'analyze': ('model', 'test_dataloader'),
}


def final_config(
    source: Config, options: Options, facts: Any, overrides: Mapping[str, Any] | None = None
) -> Config:
    """Return the config that a command runs. ``source`` is not changed.

    Args:
        source: The config as it was loaded.
        options: The command's flags.
        facts: What the task found in the data that :func:`apply_options` named.
        overrides: Values for dotted keys that the checkpoint to be resumed requires.
    """
    config = apply_options(source, options)
    config.merge_from_dict(dict(overrides or {}))
    task_of(config).apply_facts(config, facts)
    select_engine_parts(config)
    return config


def apply_options(source: Config, options: Options) -> Config:
    """Return a copy of a config with the options in it. It names the data that is to be read."""
    config = copy.deepcopy(source)
    _require(config, options.command, *_REQUIRED_KEYS[options.command])
    task = task_of(config)
    for flag in options.task_flags:
        task.require(flag)

    config.update(task=task.name, launcher=options.launcher, resume=False)
    config.work_dir = str(_choose_work_dir(source, options))
    if options.data_root is not None:
        _set_data_root(config, options)
    _set_splits(config)
    if options.is_training:
        _apply_training_options(config, options)
    else:
        _apply_scoring_options(config, options, task)
    task.apply_options(config, options)
    if not options.is_training:
        _set_protocol(config, options, task)
        _set_predictions_dir(config, options, task)
    return config


def _require(config: Config, purpose: str, *keys: str) -> None:
    if missing := [key for key in keys if config.get(key) is None]:
        raise InputError(f'{config.filename} lacks {", ".join(missing)}, which {purpose} needs')


def _choose_work_dir(source: Config, options: Options) -> Path:
    """Take the flag, else the folder of the run, else the config's, else ``work_dirs/NAME``."""
    if options.work_dir:
        return Path(options.work_dir).expanduser()
    checkpoint, file = Path(options.checkpoint).expanduser(), Path(source.filename)
    if options.checkpoint and checkpoint.is_dir():
        return checkpoint
    if 'work_dir' not in options.cfg_options and is_saved(source) and last_checkpoint(file.parent):
        folder = file.parent  # The run may have been moved since it saved this config.
    else:
        folder = Path(source.get('work_dir') or f'work_dirs/{file.stem}').expanduser()
        if options.seed is not None and 'work_dir' not in options.cfg_options:
            folder /= f'seed{options.seed}'
    return folder / 'smoke' if options.smoke else folder


def _dataset_class(settings: Mapping[str, Any]) -> Any:
    return DATASETS.module_dict.get(type_name(settings.get('type')))


def _set_data_root(config: Config, options: Options) -> None:
    """Point every dataset that reads files to one folder."""
    phase_in_use = {'train': 'train', 'calibrate': 'val'}.get(options.command, 'test')
    in_use = datasets_of(config, phase_in_use)
    roots = {str(dataset['data_root']) for dataset in in_use if dataset.get('data_root')}
    if len(roots) > 1:
        raise InputError(
            f'{config.filename} joins the folders {", ".join(sorted(roots))}, and --data-root '
            'would make them all the same: name each folder in the config'
        )
    for phase in ('train', 'val', 'test'):
        for dataset in datasets_of(config, phase):
            if not getattr(_dataset_class(dataset), 'is_generated', False):
                dataset['data_root'] = options.data_root
            elif phase == phase_in_use:
                raise InputError(
                    f'{config.filename} generates its data, so it takes no --data-root'
                )


def _set_splits(config: Config) -> None:
    """A dataset's own default is the split that tests report, which must not be trained on."""
    for phase in ('train', 'val'):
        for dataset in datasets_of(config, phase):
            if getattr(_dataset_class(dataset), 'has_training_split', False):
                dataset.setdefault('split', phase)


def _apply_training_options(config: Config, options: Options) -> None:
    set_precision(config, options.amp)
    if options.seed is not None:
        if not 0 <= options.seed < 2**31:
            raise InputError(f'--seed must be from 0 to {2**31 - 1}, got {options.seed}')
        config.randomness = {**(config.get('randomness') or {}), 'seed': options.seed}
    if options.smoke:
        shrink(config)
    if config.get('load_from') and Path(config.load_from).expanduser().is_dir():
        config.load_from = find_checkpoint(config.load_from)
    hooks = _without_guard(config)
    config.custom_hooks = [*hooks, dict(type='CheckpointGuard', smoke=options.smoke)]


def _without_guard(config: Config) -> list[Any]:
    """Return the custom hooks. A config that a training saved has that training's guard."""
    return [hook for hook in config.get('custom_hooks') or () if hook['type'] != 'CheckpointGuard']


def set_precision(config: Config, amp: bool | None) -> None:
    """Choose the optimiser's wrapper, which sets the precision. By default the hardware decides."""
    settings, fast_settings = config.optim_wrapper, mixed_precision()
    # Several optimisers have a wrapper each, and no common type.
    kind = settings.get('type', 'OptimWrapper') if 'optimizer' in settings else None
    if amp is None and fast_settings is None and not torch.cuda.is_available():
        amp = False  # Whatever the config says, emulating bfloat16 would be several times slower.
    if kind == 'OptimWrapper' and (amp or (amp is None and fast_settings is not None)):
        settings.update(type='AmpOptimWrapper', **(fast_settings or {}))
    elif kind == 'AmpOptimWrapper' and amp is False:
        settings.type = 'OptimWrapper'
        for key in ('dtype', 'loss_scale', 'use_fsdp'):
            settings.pop(key, None)
    elif amp and kind != 'AmpOptimWrapper':
        raise InputError(f'--amp needs optim_wrapper.type to be OptimWrapper, got {kind!r}')


def _apply_scoring_options(config: Config, options: Options, task: Task) -> None:
    config.custom_hooks = _without_guard(config)
    if options.amp:
        config.test_cfg.update(type=config.test_cfg.get('type', 'TestLoop'), fp16=True)
    if options.tta:
        _require(config, '--tta', 'tta_pipeline', 'tta_model')
        for dataset in datasets_of(config, 'test'):
            dataset['pipeline'] = config.tta_pipeline
        config.model = dict(config.tta_model, module=config.model)
    config.test_domains = choose_domains(config, options, task)


def _task_metrics(config: Config, task: Task) -> list[Any]:
    metrics = nested_dicts(config.get('test_evaluator'))
    return [metric for metric in metrics if metric.get('type') in task.metric_types]


def _set_protocol(config: Config, options: Options, task: Task) -> None:
    """Give the datasets and the metrics one protocol, which by default is the config's."""
    config.protocol = 'standard'
    if '--protocol' not in task.features:
        return
    metrics = _task_metrics(config, task)
    datasets = datasets_in(config.test_domains)
    parts = metrics + [
        part for part in datasets if type_name(part['type']).lower() in task.datasets
    ]
    stated = [part['protocol'] for part in parts if 'protocol' in part]
    config.protocol = options.protocol or next(iter(stated), 'standard')
    if config.protocol != 'standard' and options.command == 'test' and not metrics:
        raise InputError(
            f'--protocol needs a {task.metric_types[0]} in test_evaluator: add one, or give '
            '--hierarchy'
        )
    for part in parts:
        part['protocol'] = config.protocol


def _set_predictions_dir(config: Config, options: Options, task: Task) -> None:
    """Have one metric write the predictions. That is the task's own, if the config has it."""
    if options.predictions_dir:
        parts = nested_dicts(config.test_evaluator)
        others = [part for part in parts if 'Metric' in type_name(part.get('type'))]
        for metric in (_task_metrics(config, task) or others)[:1]:
            metric.update(output_dir=options.predictions_dir, keep_results=True)
