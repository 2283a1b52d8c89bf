"""Checking a horizon dataset, for ``check_dataset``."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mmseg_hyp.data.images import read_header
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.horizon.datasets import HLW
from mmseg_hyp.tasks.horizon.geometry import to_parameters
from mmseg_hyp.tasks.horizon.photos import Photos
from mmseg_hyp.utils.logs import without_warnings


@dataclass
class HorizonSurvey:
    """What a horizon dataset holds.

    Attributes:
        layout: The layout that was recognised, or '' if none was.
        splits: For each split, its number of ``images``, and the lowest and highest ``alpha`` in
            degrees and ``rho`` in percent of the short side.
        problems: Every bad or doubtful row and file, and every photo that is left out.
    """

    layout: str = ''
    splits: dict[str, dict[str, Any]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def survey_horizons(name: str, folder: str, split: str | None = None) -> HorizonSurvey:
    """Read one split of ``photos`` or ``hlw[/SUBSET]``, or by default all three."""
    name, _, subset = name.lower().partition('/')
    found = HorizonSurvey()
    for wanted in [split] if split else ['train', 'val', 'test']:
        try:
            with without_warnings():  # The survey lists them.
                dataset = (HLW if name == 'hlw' else Photos)(folder, wanted, subset=subset)
        except (InputError, FileNotFoundError) as error:
            found.problems.append(str(error))
            continue
        found.layout = str(dataset.description['layout'])
        found.problems += dataset.find_problems(range(len(dataset)))
        if isinstance(dataset, Photos):
            found.problems += dataset.notes
            found.problems += [
                f'{file}: left out, among the {reason.replace("_", " ")}'
                for reason, files in dataset.left_out.items()
                for file in files
            ]
        if len(lines := _readable_lines(dataset)):
            alpha, rho = np.stack([lines.min(0), lines.max(0)], 1).tolist()
            found.splits[dataset.split] = {'images': len(lines), 'alpha': alpha, 'rho': rho}
    found.problems = list(dict.fromkeys(found.problems))
    return found


def _readable_lines(dataset: HLW | Photos) -> np.ndarray:
    """Return the alpha and rho (N, 2) of the photos whose size can be read."""
    lines = []
    for info in map(dataset.get_data_info, range(len(dataset))):
        try:
            short_side = min(read_header(Path(info['img_path'])).shape)
        except (InputError, OSError):
            continue
        lines.append(to_parameters(info['lines'][0]) * (180 / np.pi, 100 / short_side))
    return np.array(lines)
