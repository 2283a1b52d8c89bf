"""Keeps a run from using a checkpoint that does not fit it, or overwriting an earlier run's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.dist import all_gather_object, is_main_process
from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_hyp.checkpoints.reading import class_problems, metadata_of, new_metadata, require_fit
from mmseg_hyp.checkpoints.work_dirs import FINISHED, move_earlier_run
from mmseg_hyp.engine.weight_fit import check_load_from
from mmseg_hyp.engine.wrappers import unwrapped
from mmseg_hyp.errors import InputError


@HOOKS.register_module()
class CheckpointGuard(Hook):
    """Checks a checkpoint that a training resumes or starts from, where MMEngine would only warn.

    It also stores the model's description in every checkpoint, and moves the checkpoints of an
    earlier run out of the work directory.

    Args:
        smoke: Whether the run is a smoke run, which a real one must not resume.

    Attributes:
        model_spec: The JSON of a ``ModelSpec``.
    """

    priority = 'HIGH'

    def __init__(self, smoke: bool = False) -> None:
        self.smoke = smoke
        self.model_spec: str | None = None

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint['meta']['mmseg_hyp'] = new_metadata(smoke=self.smoke, model_spec=self.model_spec)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        metadata_of(checkpoint)  # This refuses a newer format.
        if runner._resume:
            self._require_resumable(checkpoint)
            classes = _classes(runner.train_dataloader)
            require_fit(unwrapped(runner.model), checkpoint, classes, testing=False)
        else:
            check_load_from(runner, checkpoint)

    def _require_resumable(self, checkpoint: dict[str, Any]) -> None:
        if metadata_of(checkpoint).get('smoke', False) != self.smoke:
            raise InputError('a smoke run and a real one cannot resume each other: drop --resume')
        if 'optimizer' not in checkpoint:
            raise InputError(
                'the checkpoint has no optimiser state, as best and calibrated ones have none: '
                'start from it with load_from, without --resume'
            )

    def before_train(self, runner: Runner) -> None:
        if len(steps := {*all_gather_object(runner.iter)}) > 1:
            raise InputError(
                f'the ranks would resume at different steps, {sorted(steps)}: every node must see '
                'the same work directory'
            )
        if classes := _classes(runner.train_dataloader):
            count = getattr(unwrapped(runner.model), 'num_classes', len(classes))
            metrics = runner.val_evaluator.metrics if runner.val_loop else ()
            exact = any(hasattr(metric, 'hierarchy') for metric in metrics)
            if count < len(classes) or (exact and count > len(classes)):
                raise InputError(f'num_classes is {count}, but the dataset has {len(classes)}')
            for module in runner.model.modules():
                tree = getattr(module, 'hierarchy', None)
                if tree and any(class_problems(tree.classes, classes)):
                    raise InputError(
                        f"the head's classes must be the dataset's, in order: {classes}"
                    )
        if is_main_process():
            _prepare_folders(runner)


def _prepare_folders(runner: Runner) -> None:
    work_dir = Path(runner.work_dir)
    (work_dir / FINISHED).unlink(missing_ok=True)
    start = {'iter': runner.iter, 'epoch': runner.epoch}
    stores = (hook.out_dir for hook in runner.hooks if isinstance(hook, CheckpointHook))
    for folder in (work_dir, *(Path(store, work_dir.name) for store in stores if store)):
        for leftover in folder.glob('.*.pth.*.partial'):  # A kill during a save leaves these.
            leftover.unlink()
        if earlier := move_earlier_run(folder, Path(runner.cfg.filename or '').name, start):
            runner.logger.warning(f'The checkpoints of an earlier run were moved to {earlier}')


def _classes(loader: Any) -> Sequence[str] | None:
    return getattr(loader.dataset, 'metainfo', {}).get('classes')


def guard_of(runner: Runner) -> CheckpointGuard:
    return next(hook for hook in runner.hooks if isinstance(hook, CheckpointGuard))
