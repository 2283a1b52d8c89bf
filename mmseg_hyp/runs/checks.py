"""Checking a run's data before the run."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmengine import dist
from mmseg.datasets import BaseSegDataset

from mmseg_hyp.datasets.base import BY_NAME, LayoutDataset
from mmseg_hyp.datasets.checking import inspect
from mmseg_hyp.engine.checkpoints import class_problems
from mmseg_hyp.errors import InputError, some
from mmseg_hyp.runs.configs import dataset_name

_PROBLEMS_SHOWN = 20


def require_sound(datasets: list[Any], logger: Any) -> None:
    """Refuse, with every fault at once, datasets that would fail or mislead during a run.

    Datasets of other packages are only required to have their files.
    """
    faults = []
    for dataset in (member for outer in datasets for member in _members(outer)):
        if isinstance(dataset, LayoutDataset):
            findings = inspect(dataset)
            faults += findings.faults
            if findings.oddities:
                logger.warning(_listed(findings.oddities))
        elif hasattr(dataset, 'faults'):
            rank, ranks = dist.get_dist_info()
            own = list(dataset.faults(range(rank, len(dataset), ranks)))
            faults += [fault for part in dist.all_gather_object(own) for fault in part]
        else:
            faults += _missing_files(dataset)
    if faults:
        if len(faults) > _PROBLEMS_SHOWN:
            logger.info('\n'.join(['Every fault in the data:', *faults]))
        raise InputError(f'the data cannot be used:\n{_listed(faults)}')


def require_same_classes(datasets: Mapping[str, Any]) -> None:
    """A model's outputs mean the same on every domain, and are checked against the first."""
    (first, wanted), *others = (
        (name, getattr(own, 'metainfo', {}).get('classes', ())) for name, own in datasets.items()
    )
    for name, classes in others:
        if any(class_problems(wanted, classes)):
            raise InputError(
                f'{name} has the classes {list(classes)}, but {first} has {list(wanted)}. A '
                "folder's class_ids.csv can give them one order"
            )


def _missing_files(dataset: Any) -> list[str]:
    name, root = type(dataset).__name__, getattr(dataset, 'data_root', None)
    if not len(dataset):
        return [f'{name} found no images in {root}']
    if not isinstance(dataset, BaseSegDataset) or dataset.backend_args or '://' in str(root):
        return []
    infos = map(dataset.get_data_info, range(len(dataset)))
    files = [info[key] for info in infos for key in ('img_path', 'seg_map_path') if key in info]
    if missing := [file for file in files if not Path(file).exists()]:
        own = dataset_name({'type': name})
        cure = (
            f'. To read it as it unpacks, test with --domains {own}={root}, or train with the '
            f'dataset type {BY_NAME[own].__name__}, as in docs/models.md'
            if own in BY_NAME
            else ''
        )
        return [f'{name} lacks {some(missing)}{cure}']
    return []


def _members(dataset: Any) -> Iterator[Any]:
    """Look inside wrappers such as ``ConcatDataset`` and ``RepeatDataset``."""
    inner = getattr(dataset, 'datasets', [dataset.dataset] if hasattr(dataset, 'dataset') else [])
    if not inner:
        yield dataset
    for member in inner:
        yield from _members(member)


def _listed(problems: list[str]) -> str:
    more = problems[_PROBLEMS_SHOWN:]
    lines = problems[:_PROBLEMS_SHOWN] + [f'and {len(more)} more'] * bool(more)
    return '\n'.join(f'  {line}' for line in lines)
