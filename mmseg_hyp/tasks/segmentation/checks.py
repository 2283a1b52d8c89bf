"""Checking segmentation data before the run."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from mmseg.datasets import BaseSegDataset
from mmseg.registry import METRICS

from mmseg_hyp.checkpoints.reading import class_problems
from mmseg_hyp.data.checking import Findings
from mmseg_hyp.data.image_format import ImageFormat, ImageSummary, inspect_image
from mmseg_hyp.data.masks import advice_for
from mmseg_hyp.engine.datasets import list_problems, members, refuse_data
from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.hierarchy.group_labels import groups_in
from mmseg_hyp.tasks.segmentation.datasets.paired import BY_NAME, PairedDataset
from mmseg_hyp.tasks.segmentation.metric import HierarchyMetric
from mmseg_hyp.utils.settings import dataset_name, type_name

_LOGGER = logging.getLogger(__name__)


def validate_datasets(datasets: Mapping[str, Any]) -> dict[str, Findings]:
    """Refuse, with every problem at once, datasets that would fail or mislead during a run.

    Datasets of other packages are only required to have their files.

    Returns:
        What was found in each dataset.
    """
    findings: dict[str, Findings] = {}
    notes: list[str] = []
    by_folder: dict[Path, list[Findings]] = {}
    for name, dataset in datasets.items():
        parts = []
        for member in members(dataset):
            if isinstance(member, PairedDataset):
                parts.append(member.inspect())
                by_folder.setdefault(member.root, []).append(parts[-1])
                notes += member.notes
            else:
                parts.append(_inspect_stock(member))
        findings[name] = Findings.merge(parts)
    for note in dict.fromkeys(notes):
        _LOGGER.warning(note)
    if warnings := [warning for found in findings.values() for warning in found.warnings]:
        _LOGGER.warning(list_problems(warnings))
    problems = [problem for found in findings.values() for problem in found.problems]
    for parts in by_folder.values():
        problems += convention_problems(parts)
    refuse_data(problems)
    return findings


def convention_problems(parts: Sequence[Findings]) -> list[str]:
    """Name two masks of one folder that encode their classes differently, if there are any."""
    merged = Findings.merge([Findings(conventions=part.conventions) for part in parts])
    for convention, files in merged.conventions.items():
        if len(files) > 1:
            (value, path), (other_value, other_path), *_ = files.items()
            return [
                f'the masks do not agree: {convention} is {value} in {path}, but {other_value} in '
                f'{other_path}; {advice_for(convention)}'
            ]
    return []


def format_problems(findings: Findings, image_format: ImageFormat) -> list[str]:
    """Name the images that a model of this format would misread."""
    ordinary = ImageSummary()
    takes_ordinary = not image_format.problem(ordinary)
    problems = []
    for path, image in findings.images.items():
        if not (takes_ordinary and image == ordinary) and (problem := image_format.problem(image)):
            problems.append(f'{path} {problem}')
    return problems


def require_image_format(findings: Findings, image_format: ImageFormat) -> None:
    refuse_data(format_problems(findings, image_format))


def require_same_classes(datasets: Mapping[str, Any]) -> None:
    """A model's outputs mean the same on every domain, and are checked against the first."""
    (first, wanted), *others = (
        (name, getattr(dataset, 'metainfo', {}).get('classes', ()))
        for name, dataset in datasets.items()
    )
    for name, classes in others:
        if any(class_problems(wanted, classes)):
            raise InputError(
                f'{name} has the classes {list(classes)}, but {first} has {list(wanted)}'
            )


def require_metrics_for_groups(name: str, dataset: Any, findings: Findings, evaluator: Any) -> None:
    """Refuse a metric that knows only classes, if any pixel to be scored has a group label.

    ``IoUMetric`` would count each such pixel as a false positive of the predicted class. A metric
    that handles them says so with the class attribute ``supports_group_labels``.
    """
    groups = groups_in(getattr(dataset, 'metainfo', None))
    present = [group.name for group in groups if findings.pixels[group.value]]
    if not (present and evaluator):
        return
    metrics = evaluator.get('metrics', evaluator) if isinstance(evaluator, Mapping) else evaluator
    for metric in metrics if isinstance(metrics, list | tuple) else [metrics]:
        kind = METRICS.get(metric['type']) if isinstance(metric['type'], str) else metric['type']
        is_ours = isinstance(kind, type) and issubclass(kind, HierarchyMetric)
        if not (is_ours or getattr(kind, 'supports_group_labels', False)):
            raise InputError(
                f'{name} has group labels ({abbreviate(present)}), which '
                f'{type_name(metric["type"])} would count as mistakes: use only HierarchyMetric in '
                'the evaluator, or ignore those labels by blank names in class_ids.csv'
            )


def _inspect_stock(dataset: Any) -> Findings:
    name, root = type(dataset).__name__, getattr(dataset, 'data_root', None)
    if not isinstance(dataset, BaseSegDataset) or dataset.backend_args or '://' in str(root):
        return Findings()
    infos = list(map(dataset.get_data_info, range(len(dataset))))
    files = [info[key] for info in infos for key in ('img_path', 'seg_map_path') if key in info]
    if missing := [file for file in files if not Path(file).exists()]:
        problem, ours = f'{name} lacks {abbreviate(missing)}', dataset_name({'type': name})
        if ours in BY_NAME:
            problem += (
                f'. To read it as it unpacks, test with --domains {ours}={root}, or train with '
                f'the dataset type {BY_NAME[ours].__name__}, as in docs/models.md'
            )
        return Findings(problems=[problem])
    return Findings(images=_summarise_images([info['img_path'] for info in infos]))


def _summarise_images(paths: Sequence[str]) -> dict[str, ImageSummary]:
    """If the first image is an ordinary one, the others are taken to be so too."""
    try:
        first = inspect_image(Path(paths[0]))[1]
    except InputError:  # the pipeline may have a reader of its own for this kind of file
        return {}
    if first == ImageSummary():
        return {paths[0]: first}
    with ThreadPoolExecutor() as pool:
        summaries = [summary for _, summary in pool.map(inspect_image, map(Path, paths))]
    return dict(zip(paths, summaries, strict=True))
