"""Checking a run's data before the run."""

from collections.abc import Iterator
from typing import Any

from mmengine import dist

from mmseg_hyp.datasets.base import StreetScenes
from mmseg_hyp.datasets.checking import inspect
from mmseg_hyp.errors import InputError

_PROBLEMS_SHOWN = 20


def require_sound(datasets: list[Any], logger: Any) -> None:
    """Refuse, with every fault at once, datasets that would fail or mislead during a run.

    Datasets of other packages are only required not to be empty.
    """
    faults = []
    for dataset in (member for outer in datasets for member in _members(outer)):
        if isinstance(dataset, StreetScenes):
            findings = inspect(dataset)
            faults += findings.faults
            if findings.oddities:
                logger.warning(_listed(findings.oddities))
        elif hasattr(dataset, 'faults'):
            rank, ranks = dist.get_dist_info()
            own = list(dataset.faults(range(rank, len(dataset), ranks)))
            faults += [fault for part in dist.all_gather_object(own) for fault in part]
        elif not len(dataset):
            root = getattr(dataset, 'data_root', None) or 'its settings'
            faults.append(f'{type(dataset).__name__} found no images in {root}')
    if faults:
        if len(faults) > _PROBLEMS_SHOWN:
            logger.info('\n'.join(['Every fault in the data:', *faults]))
        raise InputError(f'the data cannot be used:\n{_listed(faults)}')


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
