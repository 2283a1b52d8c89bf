"""Reading a checkpoint, and telling whether it fits a model."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from mmengine.runner.checkpoint import CheckpointLoader
from torch import nn

from mmseg_hyp.checkpoints.migrations import migrate_checkpoint
from mmseg_hyp.checkpoints.work_dirs import find_checkpoint
from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.hierarchy import name_key

FORMAT_VERSION = 2
#: The key of ``meta.mmseg_hyp`` that lists the images of a checkpoint's calibrations.
FITTED_IMAGES = 'calibration_images'
#: Parts that only training uses, so that a checkpoint can be tested without them.
_TRAINING_ONLY = ('auxiliary_head.', '.proj_head.')
_EXTRA = '._extra_state'

Checkpoint = dict[str, Any]


def read_checkpoint(name: str | os.PathLike[str]) -> Checkpoint:
    """Load a file, a URL or a work directory's checkpoint onto the CPU, in the current format."""
    checkpoint = CheckpointLoader.load_checkpoint(find_checkpoint(name), 'cpu', logger='silent')
    if not isinstance(checkpoint, dict):
        raise InputError(f'{name} is not a checkpoint')
    metadata_of(checkpoint)
    migrate_checkpoint(checkpoint)
    return checkpoint


def metadata_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return what this package stored in a checkpoint. One from a newer release is refused."""
    metadata = checkpoint.get('meta', {}).get('mmseg_hyp', {})
    if metadata.get('format_version', 0) > FORMAT_VERSION:
        raise InputError(
            f'the checkpoint has format {metadata["format_version"]}, and this mmseg_hyp reads '
            f'up to {FORMAT_VERSION}: upgrade it'
        )
    return metadata


def new_metadata(**fields: Any) -> dict[str, Any]:
    return {**fields, 'format_version': FORMAT_VERSION}


def classes_of(checkpoint: Checkpoint) -> Sequence[str] | None:
    """Return a checkpoint's classes, which MMSegmentation 0.x stores as ``CLASSES``."""
    meta = checkpoint.get('meta', {})
    return meta.get('dataset_meta', {}).get('classes') or meta.get('CLASSES')


def weights_of(checkpoint: Checkpoint) -> dict[str, torch.Tensor]:
    stored = checkpoint.get('state_dict', checkpoint)
    return {name.removeprefix('module.'): value for name, value in stored.items()}


def require_fit(
    model: nn.Module, checkpoint: Checkpoint, classes: Sequence[str] | None, testing: bool = True
) -> None:
    """Refuse a checkpoint that would leave ``model`` partly random, or give it another meaning."""
    stored = weights_of(checkpoint)
    for name, module in model.named_modules():  # Some settings are left to the checkpoint.
        if (
            name + _EXTRA in stored
            and type(module).set_extra_state is not nn.Module.set_extra_state
        ):
            module.set_extra_state(stored[name + _EXTRA])
    trained = classes_of(checkpoint)
    problems = [
        *_weight_problems(model.state_dict(), stored, testing),
        *class_problems(trained, classes),
    ]
    if problems:
        raise InputError(
            f'the checkpoint does not fit this config: {"; ".join(problems)}. '
            'Use the config that it was trained with'
        )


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
        elif name.endswith(_EXTRA) and not stored[name].cpu().equal(value):
            yield (
                f'{name.rpartition(".")[0]} was trained with another curvature, margin, '
                'feature map, tree, normalisation or set of bins'
            )
        elif stored[name].shape != value.shape:
            reshaped.append(name)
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
            yield f'{label} {abbreviate(names)}'


def class_problems(trained: Sequence[str] | None, tested: Sequence[str] | None) -> Iterator[str]:
    if trained and tested and list(map(name_key, trained)) != list(map(name_key, tested)):
        yield f'it was trained on the classes {list(trained)}, not {list(tested)}'
