"""The datasets that a test scores one by one."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine import Config
from mmseg.registry import DATASETS

from mmseg_hyp.datasets.base import BY_NAME
from mmseg_hyp.datasets.folder import own_tree
from mmseg_hyp.errors import InputError
from mmseg_hyp.rbc.stereo import datasets as stereo_datasets
from mmseg_hyp.runs.configs import dataset_name, datasets_of
from mmseg_hyp.settings import task_of

#: Each domain's name, and the settings of its dataset.
Domains = dict[str, dict[str, Any]]
_ARGUMENT = re.compile(r'([^/:=]+)(?:/([^:=]+))?(?::([^=]+))?(?:=(.+))?', re.DOTALL)


def dataset_class(name: str, task: str = 'segmentation') -> Any:
    """Look a dataset up by its name on the command line."""
    known = stereo_datasets.BY_NAME if task == 'stereo' else BY_NAME
    if name.lower() not in known:
        raise InputError(f'unknown dataset {name!r}: choose from {", ".join(sorted(known))}')
    return known[name.lower()]


def own_domain(config: Config) -> Domains:
    """The config's own test set."""
    return {dataset_name(datasets_of(config, 'test')[0]): dict(config.test_dataloader.dataset)}


def parse_domains(arguments: Sequence[str], config: Config) -> Domains:
    """Read ``NAME[/SUBSET][:SPLIT][=DIR]`` arguments.

    Each domain gets the config's test pipeline and classes. Its folder is ``data/NAME`` by
    default, and for the config's own dataset the config's.
    """
    if (task := task_of(config.model)) == 'horizon':
        raise InputError('--domains is for segmentation and stereo models: use --data-root')
    own = datasets_of(config, 'test')[0]
    shared = {key: own[key] for key in ('pipeline', 'metainfo') if key in own}
    domains = {}
    for argument in arguments:
        if not (match := _ARGUMENT.fullmatch(argument)):
            raise InputError(f'expected a domain as NAME[/SUBSET][:SPLIT][=DIR], got {argument!r}')
        kind, subset, split, folder = match.groups()
        name = argument.partition('=')[0].lower()
        if name in domains:
            raise InputError(f'the domain {name} is given twice')
        kind = dataset_class(kind, task).__name__
        default = own.get('data_root') if kind.lower() in own_domain(config) else None
        root = folder or default or f'data/{kind.lower()}'
        domains[name] = dict(shared, type=kind, data_root=root, subset=subset, split=split)
        if kind == 'Folder' and own.get('hierarchy') and not own_tree(root):
            domains[name]['hierarchy'] = own['hierarchy']
    for name, settings in domains.items():
        if settings['subset'] and (whole := name.partition('/')[0]) in domains:
            raise InputError(f'{whole} scores {name} too: give only one of the two')
    return domains


def build_datasets(domains: Domains) -> dict[str, Any]:
    """List each domain's files, and refuse with every domain's problem at once."""
    datasets, problems = {}, []
    for name, settings in domains.items():
        try:
            datasets[name] = DATASETS.build(settings)
        except (InputError, FileNotFoundError) as error:
            problems.append(f'{name}: {error}')
    if problems:
        raise InputError('\n'.join(problems))
    return datasets


def describe(dataset: Any) -> dict[str, Any]:
    """What a results file says about a dataset. Its ``fingerprint`` changes with its files."""
    digest = hashlib.sha256()
    for index in range(len(dataset)):
        info = dataset.get_data_info(index)
        files = [Path(info[key]) for key in ('img_path', 'seg_map_path') if key in info]
        stats = [file.stat() for file in files if file.is_file()]
        digest.update(repr((info, [(stat.st_size, stat.st_mtime_ns) for stat in stats])).encode())
    own = getattr(dataset, 'description', {})
    return {'images': len(dataset), 'fingerprint': digest.hexdigest(), **own}
