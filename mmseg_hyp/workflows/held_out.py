"""Keeping the images that a calibration is fitted on apart from those that are scored."""

import hashlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from mmseg_hyp.checkpoints.reading import FITTED_IMAGES
from mmseg_hyp.engine.datasets import members
from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.files import file_identity


def _paths(dataset: Any) -> list[str]:
    return [dataset.get_data_info(index)['img_path'] for index in range(len(dataset))]


def _identify(path: str, dataset: Any) -> str:
    """An image's name and content, which stay the same when its folder is moved or copied."""
    if Path(path).is_file():
        return file_identity(Path(path))
    generator = getattr(dataset, 'description', {}).get('layout', '')
    return f'{Path(path).name} {generator}'


def identify_images(dataset: Any) -> list[str]:
    return [_identify(path, member) for member in members(dataset) for path in _paths(member)]


def is_covered(scored: Any, fitted: Any) -> bool:
    """Whether every image of the dataset ``scored`` is in ``fitted`` too."""
    scored_paths, fitted_paths = (
        {os.path.realpath(path) for member in members(dataset) for path in _paths(member)}
        for dataset in (scored, fitted)
    )
    return scored_paths <= fitted_paths


def keep_half(dataset: Any) -> None:
    """Reduce a dataset to half of its images. A hash of their names chooses them."""
    for member in members(dataset):
        names = _names_to_split_by(member)
        if len(names) < 2:
            raise InputError(
                'the one image that calibration would fit on is also the one that tests score: '
                'add images, or name other data with --domain'
            )
        order = sorted(set(names), key=lambda name: hashlib.sha256(os.fsencode(name)).digest())
        kept = set(order[: len(order) // 2])
        member.get_subset_([index for index, name in enumerate(names) if name in kept])


def _names_to_split_by(dataset: Any) -> list[str]:
    """Name each image by its file, or by its scene where files are named alike in every scene."""
    paths = _paths(dataset)
    names = [Path(path).name for path in paths]
    if len(set(names)) == len(names):
        return names
    root = os.path.commonpath(paths)
    scenes = [
        str(dataset.get_data_info(index).get('sequence') or path).removeprefix(root)
        for index, path in enumerate(paths)
    ]
    return scenes if len(set(scenes)) > 1 else [str(index) for index in range(len(paths))]


def drop_fitted_images(dataset: Any, name: str, metadata: Mapping[str, Any]) -> int:
    """Take the images of a checkpoint's calibration out of a dataset, and return their number."""
    fitted, dropped = metadata.get(FITTED_IMAGES, ()), 0
    for member in members(dataset) if fitted else ():
        kept = _unseen(member, set(fitted))
        if not kept:
            raise InputError(
                f'the checkpoint was calibrated on every image of {name}, so its scores there '
                'would flatter it: test on other images, or test the checkpoint from before the '
                'calibration'
            )
        if len(kept) < len(member):
            dropped += len(member) - len(kept)
            member.get_subset_(kept)
    return dropped


def _unseen(dataset: Any, fitted: Collection[str]) -> list[int]:
    # Only a file that has a fitted image's name has to be read.
    first_words = {image.partition(' ')[0] for image in fitted}
    return [
        index
        for index, path in enumerate(_paths(dataset))
        if Path(path).name.partition(' ')[0] not in first_words
        or _identify(path, dataset) not in fitted
    ]
