"""Keeps a run from using a checkpoint that does not fit it, or overwriting an earlier run's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_hyp.engine.checkpoints import class_problems, new_stamp, require_fit, stamp_of
from mmseg_hyp.engine.work_dirs import FINISHED, move_earlier_run
from mmseg_hyp.engine.wrappers import unwrapped
from mmseg_hyp.errors import InputError


@HOOKS.register_module()
class CheckpointGuard(Hook):
    """Checks a checkpoint that is tested or resumed, where MMEngine would only warn.

    A checkpoint that merely starts a training (``load_from``) need not fit.

    Args:
        testing: The run is a test.
        smoke: The run is a smoke run, which a real one must not resume.

    Attributes:
        card: JSON that describes the model, for every checkpoint that is saved.
        loaded: What this package stored in the checkpoint that was loaded.
    """

    priority = 'HIGH'

    def __init__(self, testing: bool = False, smoke: bool = False) -> None:
        self.testing, self.smoke = testing, smoke
        self.card: str | None = None
        self.loaded: dict[str, Any] = {}

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint['meta']['mmseg_hyp'] = new_stamp(smoke=self.smoke, card=self.card)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self.loaded = stamp_of(checkpoint)
        if not (self.testing or runner._resume):
            return
        if not self.testing and self.loaded.get('smoke', False) != self.smoke:
            raise InputError('a smoke run and a real one cannot resume each other: drop --resume')
        loader = runner.test_dataloader if self.testing else runner.train_dataloader
        require_fit(unwrapped(runner.model), checkpoint, _classes(loader), self.testing)

    def before_train(self, runner: Runner) -> None:
        if classes := _classes(runner.train_dataloader):
            count = getattr(unwrapped(runner.model), 'num_classes', len(classes))
            if count < len(classes):
                raise InputError(f'num_classes is {count}, but the dataset has {len(classes)}')
            for module in runner.model.modules():
                tree = getattr(module, 'hierarchy', None)
                if tree and any(class_problems(tree.classes, classes)):
                    raise InputError(
                        f"the head's classes must be the dataset's, in order: {classes}"
                    )
        if is_main_process():
            folder = Path(runner.work_dir)
            for leftover in folder.glob('.*.pth.*.partial'):  # from a kill during a save
                leftover.unlink()
            (folder / FINISHED).unlink(missing_ok=True)
            config_name = Path(runner.cfg.filename or '').name
            if runner.iter == 0 and (earlier := move_earlier_run(folder, config_name)):
                runner.logger.warning(f'The checkpoints of an earlier run were moved to {earlier}')


def _classes(loader: Any) -> Sequence[str] | None:
    return getattr(loader.dataset, 'metainfo', {}).get('classes')


def guard_of(runner: Runner) -> CheckpointGuard:
    return next(hook for hook in runner.hooks if isinstance(hook, CheckpointGuard))
