"""Checking a stereo dataset, for ``check_dataset``."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmseg_hyp.data.folders import detect_format
from mmseg_hyp.data.folders.base import SPLIT_NAMES
from mmseg_hyp.data.folders.stereo import detect_stereo_format
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.stereo import checks
from mmseg_hyp.tasks.stereo.datasets import BY_NAME, StereoDataset
from mmseg_hyp.tasks.stereo.folder import StereoFolder
from mmseg_hyp.tasks.stereo.pair_picture import draw_pair
from mmseg_hyp.utils.files import atomic_write, output_name
from mmseg_hyp.utils.logs import without_warnings

#: The pairs of each split that are drawn, apart from those with a problem.
_DRAWN_PAIRS = 8
_MOST_DRAWN = 32


@dataclass
class StereoSurvey:
    """What a stereo dataset holds.

    Attributes:
        layout: The layout that was recognised, or '' if none was.
        splits: The figures of each split that was read.
        problems: Every problem, and every file that is left out.
        notes: What was decided on the user's behalf.
        pictures: The files that were drawn.
    """

    layout: str = ''
    splits: dict[str, dict[str, Any]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    pictures: list[str] = field(default_factory=list)


def stereo_dataset(name: str, folder: str) -> type[StereoDataset] | None:
    """Return the stereo dataset that ``NAME[/SUBSET]`` means. For ``folder``, its files tell."""
    name = name.partition('/')[0].lower()
    if name == 'folder':
        root = Path(folder).expanduser()
        with suppress(InputError, FileNotFoundError):
            detect_format(root)
            return None
        with suppress(InputError, FileNotFoundError):
            return StereoFolder if detect_stereo_format(root).has_pairs else None
    return StereoFolder if name == 'stereo' else BY_NAME.get(name)


def survey_stereo(
    kind: type[StereoDataset], folder: str, subset: str, split: str | None, show_dir: Path | None
) -> StereoSurvey:
    """Check one split, or by default every split of an own folder."""
    survey = StereoSurvey()
    first_seen: dict[str, tuple[str, Path]] = {}
    with without_warnings():  # The survey lists the files that are left out.
        for name in [split] if split else _splits_of(kind, folder):
            try:
                dataset = kind(folder, name, subset=subset or None)
            except (InputError, FileNotFoundError) as error:
                survey.problems.append(str(error))
            else:
                _add_split(survey, dataset, show_dir)
                if kind is StereoFolder:
                    survey.problems += _in_two_splits(dataset, first_seen)
    missing = [name for name in ('train', 'val') if name not in survey.splits]
    if kind is StereoFolder and survey.splits and missing and not split:
        survey.notes.append(f'A training also needs pairs in {" and ".join(missing)}.')
    survey.problems = list(dict.fromkeys(survey.problems))
    return survey


def _splits_of(kind: type[StereoDataset], folder: str) -> list[str]:
    if kind is StereoFolder:
        with suppress(InputError, FileNotFoundError):  # Building the dataset says it again.
            data = detect_stereo_format(Path(folder).expanduser())
            if data.has_pairs:
                return [
                    split
                    for split in SPLIT_NAMES
                    if data.listing(split)[0] or split in data.sources
                ]
            return list(data.sources)
    return [kind.splits[0]]


def _in_two_splits(dataset: StereoDataset, first_seen: dict[str, tuple[str, Path]]) -> list[str]:
    """Name the pairs that an earlier split has too, and add the others to ``first_seen``."""
    problems = []
    for pair in (dataset.get_data_info(index)['pair'] for index in range(len(dataset))):
        for identifier in dataset.identify(pair):
            split, left = first_seen.setdefault(identifier, (dataset.split, pair.left))
            if split != dataset.split and left != pair.left:
                problems.append(f'{pair.left} in {dataset.split} is a copy of {left} in {split}')
    return problems


def _add_split(survey: StereoSurvey, dataset: StereoDataset, show_dir: Path | None) -> None:
    findings = checks.inspect(dataset, matches_all=True)
    survey.layout = max(survey.layout, dataset.layout, key=len)
    survey.splits[dataset.split] = {
        'pairs': len(dataset),
        'read': findings.pairs,
        'compared': findings.compared,
        'known_percent': 100 * findings.known / max(findings.pixels, 1),
        'largest_disparity': findings.largest,
        'range_for_99_percent': findings.range_for(0.99),
        'range_for_all': findings.range_for(1),
    }
    problems = [*findings.problems, *findings.warnings]
    if len(dataset) > dataset.inspected_pairs:
        problems += dataset.find_problems(range(len(dataset)))
    survey.problems += problems
    survey.notes += dataset.notes
    for reason, files in dataset.left_out.items():
        lines = [f'{file}: left out, among the {reason.replace("_", " ")}' for file in files]
        (survey.notes if reason in dataset.harmless_reasons else survey.problems).extend(lines)
    if show_dir:
        survey.pictures += _draw(dataset, '\n'.join(problems), show_dir / dataset.split)


def _draw(dataset: StereoDataset, problems: str, folder: Path) -> Iterator[str]:
    """Draw a sample of the pairs and those that ``problems`` names, and yield each file."""
    infos = [dataset.get_data_info(index) for index in range(len(dataset))]
    named = [
        index
        for index, info in enumerate(infos)
        if any(info[key] in problems for key in ('img_path', 'seg_map_path') if key in info)
    ]
    indices = dict.fromkeys([*checks.spread(len(dataset), _DRAWN_PAIRS), *named])
    for index in list(indices)[:_MOST_DRAWN]:
        try:
            views, truth = dataset.load_pair(infos[index])
        except (InputError, FileNotFoundError):  # It is among the problems.
            continue
        path = folder / output_name(infos[index]['img_path'], dataset.metainfo)
        with atomic_write(path) as stream:
            picture = draw_pair(views, np.where(truth > 0, truth, np.nan))
            Image.fromarray(picture).save(stream, 'PNG')
        yield str(path)
