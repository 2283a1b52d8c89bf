"""What the commands do with the datasets of any task."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from mmengine import dist
from mmseg.registry import DATASETS

from mmseg_hyp.errors import InputError

_PROBLEMS_SHOWN = 20


def build_datasets(settings: Mapping[str, Any]) -> dict[str, Any]:
    """List each dataset's files, and refuse with the problems of all datasets at once."""
    datasets = {}
    problems: dict[str, str] = {}
    for name, dataset_settings in settings.items():
        try:
            datasets[name] = DATASETS.build(dataset_settings)
        except (InputError, FileNotFoundError) as error:
            problems.setdefault(str(error), name)
    if problems:
        raise InputError('\n'.join(f'{name}: {problem}' for problem, name in problems.items()))
    return datasets


def members(dataset: Any) -> Iterator[Any]:
    """Yield the datasets inside wrappers such as ``ConcatDataset`` and ``RepeatDataset``."""
    if hasattr(dataset, 'datasets'):
        for member in dataset.datasets:
            yield from members(member)
    elif hasattr(dataset, 'dataset'):
        yield from members(dataset.dataset)
    else:
        yield dataset


def check_datasets(datasets: Iterable[Any]) -> None:
    """Refuse datasets that are empty, or whose ``find_problems(indices)`` yields anything."""
    problems = []
    rank, ranks = dist.get_dist_info()
    for dataset in datasets:
        for member in members(dataset):
            if not len(member):
                root = getattr(member, 'data_root', None)
                problems.append(f'{type(member).__name__} found no images in {root}')
            elif hasattr(member, 'find_problems'):
                share = list(member.find_problems(range(rank, len(member), ranks)))
                problems += [problem for part in dist.all_gather_object(share) for problem in part]
    refuse_data(list(dict.fromkeys(problems)))  # Splits may share a file of labels.


def refuse_data(problems: Sequence[str]) -> None:
    """Raise an error that lists the problems, if there are any."""
    if problems:
        raise InputError(f'the data cannot be used:\n{list_problems(problems)}')


def list_problems(problems: Sequence[str]) -> str:
    lines = list(problems[:_PROBLEMS_SHOWN])
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f'and {len(problems) - _PROBLEMS_SHOWN} more')
    return '\n'.join(f'  {line}' for line in lines)


def subsets_by_path(dataset: Any) -> dict[str, str]:
    """Return the subset of each image that has one, unless the dataset is a single subset."""
    if getattr(dataset, 'subset', None):
        return {}
    infos = sample_infos(dataset)
    return {info['img_path']: info['subset'] for info in infos if info.get('subset')}


def sample_infos(dataset: Any) -> Iterator[dict[str, Any]]:
    """Yield MMEngine's description of each sample. A plain PyTorch dataset has none."""
    if hasattr(dataset, 'get_data_info'):
        yield from map(dataset.get_data_info, range(len(dataset)))
