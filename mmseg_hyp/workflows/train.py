"""Training, through MMEngine's Runner."""

import logging
import warnings
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

import torch
from mmengine import Config, dist
from mmengine.hooks import Hook
from mmengine.registry import MODELS, RUNNERS, init_default_scope
from mmengine.runner import Runner
from torch.utils.data import Subset

from mmseg_hyp.checkpoints.migrations import resume_overrides
from mmseg_hyp.checkpoints.reading import Checkpoint, metadata_of, read_checkpoint
from mmseg_hyp.checkpoints.work_dirs import FINISHED, last_checkpoint, lock_work_dir
from mmseg_hyp.config.final import apply_options
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.config.options import Options
from mmseg_hyp.engine.checkpoint_guard import guard_of
from mmseg_hyp.engine.recovery import RecoveryHook
from mmseg_hyp.engine.runners import TrainRunner
from mmseg_hyp.engine.watchdog import Watchdog
from mmseg_hyp.errors import InputError
from mmseg_hyp.ops.precision import without_tf32
from mmseg_hyp.task import DataUse, task_of
from mmseg_hyp.utils.settings import model_of
from mmseg_hyp.workflows.preparation import Preparation, prepare
from mmseg_hyp.workflows.scoring import prepare_scoring

_LOGGER = logging.getLogger(__name__)
_SMOKE_VALIDATION_IMAGES = 3


def train(options: Options, hooks: Sequence[Hook] = ()) -> None:
    """Check the config and the data, and then train into the work directory.

    Args:
        options: The command's flags.
        hooks: Added to the config's hooks, without being saved in it.
    """
    source = load_config(options.config, options.cfg_options)
    # This draft names the data. The final config also needs what is found in that data.
    draft = apply_options(source, options)
    if options.smoke:
        _refuse_real_run(Path(draft.work_dir))
    _try_model(draft)

    resume_from = _checkpoint_to_resume(draft) if options.resume else None
    preparation = _prepare(source, draft, options, resume_from)
    runner = _build_runner(preparation, options, resume_from, hooks)
    with lock_work_dir(Path(runner.work_dir)) if dist.is_main_process() else nullcontext():
        _run(runner, preparation, options)
        Path(runner.work_dir, FINISHED).touch()


def _refuse_real_run(work_dir: Path) -> None:
    """Refuse a smoke run in the folder of a real one.

    A new run moves old checkpoints into a subfolder, where ``--resume`` would not find them.
    """
    last = last_checkpoint(work_dir)
    if last and not metadata_of(read_checkpoint(last)).get('smoke'):
        raise InputError(f'{work_dir} holds a real run: give the smoke run another --work-dir')


def _try_model(config: Config) -> None:
    """Build the model on the meta device, so that its errors show before the data is checked."""
    if task_of(config).depends_on_data(config):
        return
    init_default_scope(config.default_scope)
    # Some parts read a tensor's values as they are built, which the meta device refuses.
    with torch.device('meta'), suppress(RuntimeError), warnings.catch_warnings():
        warnings.simplefilter('ignore')
        MODELS.build(model_of(config))


def _checkpoint_to_resume(config: Config) -> str | None:
    """Return the run's last checkpoint, or the one in its folder that ``load_from`` names.

    A ``load_from`` in another folder only started this run. MMEngine would resume from it, and
    overwrite the later checkpoints.
    """
    work_dir, named = Path(config.work_dir).resolve(), config.get('load_from')
    if named and Path(named).is_file() and Path(named).resolve().parent == work_dir:
        return named
    if last := last_checkpoint(work_dir):
        return str(last)
    if named:
        _LOGGER.warning(
            f'{work_dir} has no checkpoint yet, so a new run starts from the weights of {named}. '
            'To go on with that run, resume in its own folder'
        )
    return None


def _prepare(
    source: Config, draft: Config, options: Options, resume_from: str | None
) -> Preparation:
    if resume_from is None:
        use = DataUse(is_training=True, checkpoint=_predecessor(draft), is_new_model=True)
        return prepare(source, options, use)
    checkpoint = read_checkpoint(resume_from)
    overrides = resume_overrides(draft, checkpoint)
    if draft.get('load_from') == resume_from:  # Later runs must not go back to this step.
        overrides['load_from'] = None
    return prepare(source, options, DataUse(is_training=True, checkpoint=checkpoint), overrides)


def _predecessor(config: Config) -> Checkpoint | None:
    """Return the model that a new training starts from, or else the one that it replaces."""
    if named := config.get('load_from'):
        return read_checkpoint(named) if Path(named).expanduser().is_file() else None
    if last := last_checkpoint(Path(config.work_dir)):
        with suppress(InputError):  # A damaged checkpoint is a reason to start afresh.
            checkpoint = read_checkpoint(last)
            return None if metadata_of(checkpoint).get('smoke') else checkpoint
    return None


def _build_runner(
    preparation: Preparation, options: Options, resume_from: str | None, hooks: Sequence[Hook]
) -> Runner:
    config = preparation.config
    runner = RUNNERS.build(config) if 'runner_type' in config else TrainRunner.from_cfg(config)
    # These are set on the Runner and not in the config, which is saved for later runs.
    if resume_from:
        runner._load_from, runner._resume = resume_from, True
    runner._train_dataloader = {**config.train_dataloader, 'dataset': preparation.datasets['train']}
    if 'val' in preparation.datasets:
        runner._val_dataloader = {**config.val_dataloader, 'dataset': preparation.datasets['val']}

    # The hook that checks loaded checkpoints also writes the model's description into new ones.
    guard_of(runner).model_spec = preparation.model_spec().to_json()
    task_hooks = preparation.task.training_hooks(preparation.facts, options)
    runner.register_custom_hooks([*hooks, *task_hooks, RecoveryHook()])
    return runner


def _run(runner: Runner, preparation: Preparation, options: Options) -> None:
    watchdog = Watchdog()
    runner.register_hook(watchdog)
    loaders = [runner.train_dataloader]
    if runner.val_loop:
        prepare_scoring(runner, preparation.task, runner.val_evaluator.metrics)
        if options.smoke:
            _shorten_validation(runner)
        loaders.append(runner.val_dataloader)
    try:
        with watchdog, without_tf32() if options.amp is False else nullcontext():
            runner.train()
    finally:
        # If the garbage collector ended the workers, joining each would time out after 5 seconds.
        vars(runner.train_loop).pop('dataloader_iterator', None)
        for loader in loaders:
            loader._iterator = None


def _shorten_validation(runner: Runner) -> None:
    """Validate on a few images. The whole dataset has been checked by now."""
    dataset = runner.val_dataloader.dataset
    first_images = Subset(dataset, range(min(len(dataset), _SMOKE_VALIDATION_IMAGES)))
    settings = {**runner.cfg.val_dataloader, 'dataset': first_images}
    runner.val_loop.dataloader = runner.build_dataloader(settings, runner.seed)
