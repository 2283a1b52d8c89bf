"""The datasets that a test scores one by one."""

import copy
import difflib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine import Config
from mmseg.registry import DATASETS

from mmseg_hyp.config.loading import dataset_name, datasets_of
from mmseg_hyp.data.folders.classes import TrainedClasses
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.segmentation.datasets.folder import Folder
from mmseg_hyp.tasks.segmentation.datasets.paired import BY_NAME
from mmseg_hyp.tasks.segmentation.pipelines import with_whole_labels
from mmseg_hyp.tasks.stereo import datasets as stereo_datasets
from mmseg_hyp.utils.settings import datasets_in, nodes, task_of

#: Each domain's name, and the settings of its dataset.
Domains = dict[str, dict[str, Any]]
_ARGUMENT = re.compile(r'([^/:=]+)(?:/([^:=]+))?(?::([^=]+))?(?:=(.+))?', re.DOTALL)


def dataset_class(name: str, task: str = 'segmentation') -> Any:
    """Look a dataset up by its name on the command line."""
    known = stereo_datasets.BY_NAME if task == 'stereo' else BY_NAME
    if name.lower() not in known:
        close = difflib.get_close_matches(name.lower(), known, n=1)
        problem = f'unknown dataset {name!r}'
        if close:
            problem += f' (did you mean {close[0]}?)'
        raise InputError(f'{problem}: choose from {", ".join(sorted(known))}')
    return known[name.lower()]


def _is_own_folder(name: str, folder: str | None, task: str) -> bool:
    """Whether a name labels a folder of the user's own, and is no misspelled dataset."""
    if task != 'segmentation' or name.lower() in BY_NAME or not folder:
        return False
    if not difflib.get_close_matches(name.lower(), BY_NAME, n=1, cutoff=0.7):
        return True
    return bool(Folder.splits_in(Path(folder).expanduser()))


def own_domain(config: Config) -> Domains:
    """The config's own test set."""
    return {dataset_name(datasets_of(config, 'test')[0]): dict(config.test_dataloader.dataset)}


def choose_domains(config: Config, arguments: Sequence[str], data_root: str | None) -> Domains:
    """Those that ``arguments`` name, or else the config's own. ``data_root`` must serve one."""
    if not arguments:
        return own_domain(config)
    domains = parse_domains(arguments, config)
    if data_root and all(domain['data_root'] != data_root for domain in domains.values()):
        (own,) = own_domain(config)
        raise InputError(f'--data-root is for {own} only: give other folders as NAME=DIR')
    return domains


def parse_domains(arguments: Sequence[str], config: Config) -> Domains:
    """Read ``NAME[/SUBSET][:SPLIT][=DIR]`` arguments.

    Each domain gets the config's test pipeline and classes. Its folder is ``data/NAME`` by
    default, and for the config's own dataset the config's. A name that is no known dataset labels
    a folder of the user's own.
    """
    if (task := task_of(config.model)) == 'horizon':
        raise InputError('--domains is for segmentation and stereo models: use --data-root')
    own = datasets_of(config, 'test')[0]
    shared = {key: own[key] for key in ('pipeline', 'metainfo') if key in own}
    domains: Domains = {}
    for argument in arguments:
        if not (match := _ARGUMENT.fullmatch(argument)):
            raise InputError(f'expected a domain as NAME[/SUBSET][:SPLIT][=DIR], got {argument!r}')
        kind, subset, split, folder = match.groups()
        name = argument.partition('=')[0]
        if name.lower() in map(str.lower, domains):
            raise InputError(f'the domain {name} is given twice')
        if _is_own_folder(kind, folder, task):
            domains[name] = dict(
                shared, type='Folder', data_root=folder, subset=subset, split=split, is_domain=True
            )
            continue
        name = name.lower()
        kind = dataset_class(kind, task).__name__
        default = own.get('data_root') if kind.lower() in own_domain(config) else None
        root = folder or default or f'data/{kind.lower()}'
        domains[name] = dict(shared, type=kind, data_root=root, subset=subset, split=split)
    if own.get('hierarchy'):
        name_folders_by(domains, own['hierarchy'])
    for name, settings in domains.items():
        if settings['subset'] and (whole := name.partition('/')[0]) in domains:
            raise InputError(f'{whole} scores {name} too: give only one of the two')
    return domains


def name_folders_by(datasets: Any, hierarchy: str) -> None:
    """Give a tree to each ``Folder`` that has none. Its own must stay: ids may follow its order."""
    for dataset in nodes(datasets):
        if dataset.get('type') == 'Folder':
            dataset['default_hierarchy'] = hierarchy


def build_dataset(
    settings: Mapping[str, Any], model: TrainedClasses | None = None, for_scoring: bool = False
) -> Any:
    """List a dataset's files.

    Args:
        settings: From a config. They are not changed.
        model: The classes with which those of an own folder are matched by name.
        for_scoring: Keep the labels at the size of their images.
    """
    settings = copy.deepcopy(dict(settings))
    for dataset in datasets_in(settings):
        if dataset.get('type') == 'Folder':
            dataset['model'] = model
        if for_scoring:
            dataset['pipeline'] = with_whole_labels(dataset['pipeline'])
    return DATASETS.build(settings)


def build_datasets(domains: Domains, model: TrainedClasses | None) -> dict[str, Any]:
    """List each domain's files, and refuse with every domain's problem at once."""
    datasets, problems = {}, []
    for name, settings in domains.items():
        try:
            datasets[name] = build_dataset(settings, model, for_scoring=True)
        except (InputError, FileNotFoundError) as error:
            problems.append(f'{name}: {error}')
    if problems:
        raise InputError('\n'.join(problems))
    return datasets
