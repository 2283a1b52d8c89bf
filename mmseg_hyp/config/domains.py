"""Choosing the datasets that a command scores one by one."""

import copy
import difflib
import re
from pathlib import Path
from typing import Any

from mmengine import Config

from mmseg_hyp.config.options import Options
from mmseg_hyp.errors import InputError
from mmseg_hyp.task import Task
from mmseg_hyp.utils.settings import dataset_name, datasets_in, datasets_of

#: Each domain's name, and the settings of its dataset.
Domains = dict[str, dict[str, Any]]
_ARGUMENT = re.compile(r'([^/:=]+)(?:/([^:=]+))?(?::([^=]+))?(?:=(.+))?', re.DOTALL)


def choose_domains(config: Config, options: Options, task: Task) -> Domains:
    """Return the domains that the options name, or else the config's own.

    Calibration takes the ``val`` split where no other is named, or all of an own folder that has
    no splits.
    """
    if not options.domains:
        if options.command == 'calibrate':
            return _validation_domain(config)
        return config.get('test_domains') or _domain_of(config, 'test')

    domains = _parse_domains(config, options, task)
    if options.command == 'calibrate':
        for settings in domains.values():
            if settings.get('is_domain'):
                settings['default_split'] = 'val'
            else:
                settings['split'] = settings['split'] or 'val'
    roots = [settings['data_root'] for settings in domains.values()]
    if options.data_root and options.data_root not in roots:
        name = dataset_name(datasets_of(config, 'test')[0])
        raise InputError(f'--data-root is for {name} only: give other folders as NAME=DIR')
    return domains


def dataset_class(name: str, task: Task) -> Any:
    """Look a dataset up by its name on the command line."""
    if name.lower() not in task.datasets:
        problem = f'unknown dataset {name!r}'
        if close := difflib.get_close_matches(name.lower(), task.datasets, n=1):
            problem += f' (did you mean {close[0]}?)'
        advice = '. A folder is given as NAME=DIR' * Path(name).expanduser().is_dir()
        raise InputError(f'{problem}: choose from {", ".join(sorted(task.datasets))}{advice}')
    return task.datasets[name.lower()]


def _domain_of(config: Config, phase: str) -> Domains:
    name = dataset_name(datasets_of(config, phase)[0])
    return {name: copy.deepcopy(config[f'{phase}_dataloader']['dataset'])}


def _validation_domain(config: Config) -> Domains:
    """Return the validation set with the test pipeline, which every later prediction has."""
    if not datasets_of(config, 'val'):
        raise InputError(f'{config.filename} has no val set: name one with --domain')
    domains = _domain_of(config, 'val')
    for dataset in datasets_in(domains):
        dataset['pipeline'] = copy.deepcopy(datasets_of(config, 'test')[0]['pipeline'])
    return domains


def _parse_domains(config: Config, options: Options, task: Task) -> Domains:
    """Read ``NAME[/SUBSET][:SPLIT][=DIR]`` arguments.

    Each domain gets the config's test pipeline and classes. Its folder is ``data/NAME`` by
    default, and for the config's own dataset it is the config's.
    """
    test_set = datasets_of(config, 'test')[0]
    shared = {key: test_set[key] for key in ('pipeline', 'metainfo', 'unknown') if key in test_set}
    domains: Domains = {}
    for argument in options.domains:
        match = _ARGUMENT.fullmatch(argument)
        if not match:
            raise InputError(f'expected a domain as NAME[/SUBSET][:SPLIT][=DIR], got {argument!r}')
        kind, subset, split, folder = match.groups()
        name = argument.partition('=')[0]
        if name.lower() in map(str.lower, domains):
            raise InputError(f'the domain {name} is given twice')
        settings = task.own_domain(kind, folder)
        if settings is None:
            name = name.lower()
            if not folder and kind.lower() == dataset_name(test_set):
                folder = test_set.get('data_root')
            root = folder or f'data/{kind.lower()}'
            settings = {'type': dataset_class(kind, task).__name__, 'data_root': root}
        domains[name] = {**copy.deepcopy(shared), **settings, 'subset': subset, 'split': split}

    for name, settings in domains.items():
        whole = name.partition('/')[0]
        if settings['subset'] and whole in domains:
            raise InputError(f'{whole} scores {name} too: give only one of the two')
    return domains
