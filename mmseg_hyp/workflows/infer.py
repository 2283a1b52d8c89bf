"""Predictions for many files, each in a folder of its own."""

import itertools
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from mmseg_hyp.data.directories import IMAGE_EXTENSIONS, Directories
from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.reporting.prediction import SUMMARY
from mmseg_hyp.workflows.predictor import Predictor

_LOGGER = logging.getLogger(__name__)
Paths = Sequence[str | os.PathLike[str]]


def predict_files(
    predictor: Predictor,
    inputs: Paths,
    out: str | os.PathLike[str],
    right: Paths = (),
    pixels: Sequence[Sequence[int]] = (),
) -> tuple[list[Path], list[str]]:
    """Save a prediction for every image, and return their folders and what went wrong.

    Args:
        predictor: The model.
        inputs: Images, and folders to search.
        out: The results repeat the inputs' folders below this one.
        right: For a stereo model, the right image or folder of each input.
        pixels: For a stereo model, the (x, y) whose distributions are saved.
    """
    if right:
        predictor.task.require('--right')
    if pixels:
        predictor.task.require('--pixels')
    if '--right' in predictor.task.features and len(right) != len(inputs):
        raise InputError(f'a {predictor.task.name} model needs a --right for each input')
    jobs: dict[Path, Path | None] = {}
    for given, partner in itertools.zip_longest(map(_existing, inputs), map(_existing, right)):
        for image in _images(given):
            jobs[image] = partner / image.relative_to(given) if partner else None
    if not jobs:
        raise InputError(f'there are no images in {", ".join(map(str, inputs))}')

    base = os.path.commonpath([image.parent for image in jobs])
    folders, problems = [], []
    for image, partner in tqdm(jobs.items(), unit='image', delay=2, leave=False):
        folder = _folder_for(image, Path(out).expanduser() / image.parent.relative_to(base))
        try:
            prediction = predictor(image, partner)
            if pixels:
                prediction.select_pixels(pixels)
            prediction.save(folder, source=str(image))
        except (InputError, FileNotFoundError) as error:
            problems.append(str(error) if str(image) in str(error) else f'{image}: {error}')
        else:
            folders.append(folder)
    return folders, problems


def _existing(name: str | os.PathLike[str]) -> Path:
    path = Path(os.path.normpath(Path(name).expanduser().absolute()))
    if not path.exists():
        raise FileNotFoundError(f'there is no image or folder {name}')
    return path


def _images(path: Path) -> list[Path]:
    """Return a file itself, or the images below a folder, without those of earlier predictions."""
    if not path.is_dir():
        return [path]
    files = sorted(map(Path, Directories().walk(str(path))))
    predictions = {file.parent for file in files if file.name == SUMMARY}
    images: list[Path] = []
    others: list[Path] = []
    for file in files:
        if predictions.isdisjoint(file.parents):
            is_image = file.suffix[1:].lower() in IMAGE_EXTENSIONS
            (images if is_image else others).append(path / file)
    if others:
        names = abbreviate([str(file) for file in others])
        _LOGGER.warning(f'left out {len(others)} files of another type: {names}')
    return images


def _folder_for(image: Path, parent: Path) -> Path:
    """``street.jpg`` gets ``street_jpg``, or ``street_jpg_2`` if another image's is there."""
    folder = first = parent / f'{image.stem}_{image.suffix[1:]}'
    for number in itertools.count(2):
        summary = folder / SUMMARY
        if not summary.exists() or json.loads(summary.read_bytes()).get('source') == str(image):
            break
        folder = first.with_name(f'{first.name}_{number}')
    return folder
