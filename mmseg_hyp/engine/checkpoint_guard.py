"""Keeps a run from using a checkpoint that does not fit it, or overwriting an earlier run's."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_hyp.engine.work_dirs import move_earlier_run
from mmseg_hyp.engine.wrappers import unwrapped
from mmseg_hyp.errors import InputError, some
from mmseg_hyp.hierarchy import name_key

FORMAT_VERSION = 1
#: Parts that only training uses, so that a checkpoint can be tested without them.
_TRAINING_ONLY = ('auxiliary_head.', '.proj_head.')


@HOOKS.register_module()
class CheckpointGuard(Hook):
    """Checks a checkpoint that is tested or resumed, where MMEngine would only warn.

    A checkpoint that merely starts a training (``load_from``) need not fit.

    Args:
        testing: The run is a test.
        smoke: The run is a smoke run, which a real one must not resume.

    Attributes:
        loaded_smoke: The checkpoint that was loaded comes from a smoke run.
    """

    priority = 'HIGH'

    def __init__(self, testing: bool = False, smoke: bool = False) -> None:
        self.testing, self.smoke = testing, smoke
        self.loaded_smoke = False

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint['meta']['mmseg_hyp'] = {'format_version': FORMAT_VERSION, 'smoke': self.smoke}

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        meta = checkpoint.get('meta', {})
        stamp = meta.get('mmseg_hyp', {})
        if stamp.get('format_version', 0) > FORMAT_VERSION:
            raise InputError(
                f'the checkpoint has format {stamp["format_version"]}, and this mmseg_hyp reads '
                f'up to {FORMAT_VERSION}: upgrade it'
            )
        self.loaded_smoke = stamp.get('smoke', False)
        if not (self.testing or runner._resume):
            return
        if not self.testing and self.loaded_smoke != self.smoke:
            raise InputError('a smoke run and a real one cannot resume each other: drop --resume')

        model = unwrapped(runner.model)
        stored = checkpoint.get('state_dict', checkpoint)
        stored = {name.removeprefix('module.'): value for name, value in stored.items()}
        loader = runner.test_dataloader if self.testing else runner.train_dataloader
        problems = [
            *_weight_problems(model.state_dict(), stored, self.testing),
            *_class_problems(meta.get('dataset_meta', {}).get('classes'), _classes(loader)),
        ]
        if problems:
            raise InputError(
                f'the checkpoint does not fit this config: {"; ".join(problems)}. '
                'Use the config that it was trained with'
            )

    def before_train(self, runner: Runner) -> None:
        if classes := _classes(runner.train_dataloader):
            count = getattr(unwrapped(runner.model), 'num_classes', len(classes))
            if count < len(classes):
                raise InputError(f'num_classes is {count}, but the dataset has {len(classes)}')
            for module in runner.model.modules():
                tree = getattr(module, 'hierarchy', None)
                if tree and any(_class_problems(tree.classes, classes)):
                    raise InputError(
                        f"the head's classes must be the dataset's, in order: {classes}"
                    )
        if is_main_process():
            folder = Path(runner.work_dir)
            for leftover in folder.glob('.*.pth.*.partial'):  # from a kill during a save
                leftover.unlink()
            if runner.iter == 0 and (earlier := move_earlier_run(folder)):
                runner.logger.warning(f'The checkpoints of an earlier run were moved to {earlier}')


def _classes(loader: Any) -> Sequence[str] | None:
    return getattr(loader.dataset, 'metainfo', {}).get('classes')


def _weight_problems(
    wanted: Mapping[str, torch.Tensor], stored: Mapping[str, torch.Tensor], testing: bool
) -> Iterator[str]:
    missing, reshaped = [], []
    for name, value in wanted.items():
        if name.endswith('num_batches_tracked') or (
            testing and any(part in name for part in _TRAINING_ONLY)
        ):
            continue
        if name not in stored:
            missing.append(name)
        elif stored[name].shape != value.shape:
            reshaped.append(name)
        elif name.endswith('._extra_state') and not stored[name].cpu().equal(value):
            yield (
                f'{name.rpartition(".")[0]} was trained with another curvature, margin, tree, '
                'normalisation or set of bins'
            )
    # A ResNet-101's weights hold all of a ResNet-50's, so extra weights matter too.
    extra = [
        name
        for name in stored
        if name not in wanted and not any(part in name for part in _TRAINING_ONLY)
    ]
    for label, names in (
        ('it lacks', missing),
        ('shapes differ for', reshaped),
        ('it also has', extra),
    ):
        if names:
            yield f'{label} {some(names)}'


def _class_problems(trained: Sequence[str] | None, tested: Sequence[str] | None) -> Iterator[str]:
    if trained and tested and list(map(name_key, trained)) != list(map(name_key, tested)):
        yield f'it was trained on the classes {list(trained)}, not {list(tested)}'
