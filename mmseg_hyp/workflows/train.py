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
from mmengine.utils.dl_utils import set_multi_processing

from mmseg_hyp.checkpoints.reading import Checkpoint, metadata_of, read_checkpoint
from mmseg_hyp.checkpoints.work_dirs import (
    FINISHED,
    find_checkpoint,
    last_checkpoint,
    lock_work_dir,
)
from mmseg_hyp.config.final import set_precision
from mmseg_hyp.config.loading import add_hook, require
from mmseg_hyp.config.smoke import refuse_real_run, shorten_validation, shrink
from mmseg_hyp.engine.checkpoint_guard import guard_of
from mmseg_hyp.engine.recovery import RecoveryHook
from mmseg_hyp.engine.runners import TrainRunner
from mmseg_hyp.engine.watchdog import Watchdog
from mmseg_hyp.tasks.segmentation.config import blanks_in
from mmseg_hyp.tasks.segmentation.data_facts import (
    CLASS_IDS,
    ClassIdsHook,
    RehearsalHook,
    TrainingData,
    prepare_data,
)
from mmseg_hyp.tasks.segmentation.models.loss_settings import with_corrected_losses
from mmseg_hyp.utils.settings import datasets_in, model_of, task_of
from mmseg_hyp.workflows.scoring import omit_meaningless_scores, score_coarsely

_LOGGER = logging.getLogger(__name__)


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
    set_precision(config, amp)
    if smoke:
        refuse_real_run(Path(config.work_dir))
        shrink(config)
    if config.get('load_from') and Path(config.load_from).expanduser().is_dir():
        config.load_from = find_checkpoint(config.load_from)
    start = _choose_checkpoint(config) if config.get('resume') else config.get('load_from')
    earlier = _earlier_checkpoint(config)
    if earlier and config.get('resume'):
        _keep_optimisers(config, earlier)
    _join_ranks(config)
    init_default_scope(config.default_scope)
    _try_model(config)
    data = prepare_data(config, earlier)
    del earlier
    config.model = with_corrected_losses(config.model)
    add_hook(config, type='CheckpointGuard', smoke=smoke)
    runner = RUNNERS.build(config) if 'runner_type' in config else TrainRunner.from_cfg(config)
    # The config is saved for later runs, which must not go back to where this one resumed.
    runner.cfg.update(load_from=start, resume=False)
    runner.register_custom_hooks(list(hooks))
    with lock_work_dir(Path(runner.work_dir)) if dist.is_main_process() else nullcontext():
        _run(runner, config, data, smoke)


def _run(runner: Runner, config: Config, data: TrainingData, smoke: bool) -> None:
    runner.register_hook(RecoveryHook())
    runner.register_hook(watchdog := Watchdog())
    runner._train_dataloader = {**runner._train_dataloader, 'dataset': data.train}
    if data.val is not None:
        runner._val_dataloader = {**runner._val_dataloader, 'dataset': data.val}
    loaders = [runner.train_dataloader, *([runner.val_dataloader] if runner.val_loop else [])]
    guard_of(runner).spec = data.spec(config).to_json()
    runner.register_hook(ClassIdsHook(data, smoke))
    if runner.val_loop:
        score_coarsely(runner, runner.val_evaluator)
        omit_meaningless_scores(runner, runner.val_evaluator)
        if task_of(config.model) == 'segmentation':
            runner.register_hook(RehearsalHook())
        if smoke:
            shorten_validation(runner)
    try:
        with watchdog:
            runner.train()
    finally:
        # Left to the garbage collector, each worker would be waited for in vain, for five seconds.
        vars(runner.train_loop).pop('dataloader_iterator', None)
        for loader in loaders:
            loader._iterator = None
    Path(runner.work_dir, FINISHED).touch()


def _choose_checkpoint(config: Config) -> str | None:
    """Resume from the run's last checkpoint, unless ``load_from`` names another of its own.

    One from elsewhere only started this run, and is returned. MMEngine would resume from it, over
    the later ones.
    """
    folder, named = Path(config.work_dir).resolve(), config.get('load_from')
    own = named and Path(named).is_file() and Path(named).resolve().parent == folder
    if not own and (last := last_checkpoint(folder)):
        config.load_from = str(last)
    elif not own:
        if named:
            _LOGGER.warning(
                f'{folder} has no checkpoint yet, so a new run starts from the weights of '
                f'{named}. To go on with that run, resume in its own folder'
            )
        config.resume = False
        return named
    return None if own else named


def _earlier_checkpoint(config: Config) -> Checkpoint | None:
    """The checkpoint that is resumed, or else one that may have fixed an own folder's ids."""
    if config.get('resume'):
        return read_checkpoint(config.load_from)
    if not any(dataset.get('type') == 'Folder' for dataset in datasets_in(config.train_dataloader)):
        return None
    folder, name = Path(config.work_dir), config.get('load_from')
    if not name and (folder / CLASS_IDS).is_file():
        name = last_checkpoint(folder)
    if not name or not Path(name).expanduser().is_file():
        return None
    checkpoint = read_checkpoint(name)
    is_only_a_check = metadata_of(checkpoint).get('smoke') and not config.get('load_from')
    return None if is_only_a_check else checkpoint


def _keep_optimisers(config: Config, checkpoint: Checkpoint) -> None:
    """A run whose normals were in the main optimiser goes on so, whatever the default is."""
    optimisers = checkpoint.get('optimizer', {}).get('optimizers', ())
    if 'normals' not in config.optim_wrapper and len(optimisers) == 2:
        config.optim_wrapper.normals = False


def _try_model(config: Config) -> None:
    """Build the model without memory, so that a mistake in it shows before the data is checked."""
    if not blanks_in(config):
        # Some parts read a tensor's values as they are built, which the meta device refuses.
        with torch.device('meta'), suppress(RuntimeError), warnings.catch_warnings():
            warnings.simplefilter('ignore')
            MODELS.build(model_of(config))


def _join_ranks(config: Config) -> None:
    """The ranks share the check of the data, which comes before the Runner would join them."""
    if config.get('launcher', 'none') != 'none' and not dist.is_distributed():
        environment = config.get('env_cfg', {})
        set_multi_processing(**environment.get('mp_cfg', {}), distributed=True)
        dist.init_dist(config.launcher, **environment.get('dist_cfg', {}))
