"""Giving every part of a config the same classes, under the same tree."""

from collections.abc import MutableMapping
from typing import Any

from mmengine import Config
from mmengine.registry import init_default_scope
from mmseg.registry import DATASETS

from mmseg_hyp.datasets.base import BY_NAME, StreetScenes
from mmseg_hyp.errors import InputError
from mmseg_hyp.runs.configs import dataset_name, datasets_of
from mmseg_hyp.runs.domains import Domains, name_folders_by
from mmseg_hyp.settings import datasets_in, nodes, task_of

_PHASES = ('train', 'val', 'test')
#: The preset for each of MMSegmentation's datasets that has one.
_PRESETS = {'pascalvoc': 'voc', 'ade20k': 'ade20k'}


def use_hierarchy(config: Config, hierarchy: str, phase: str = 'test') -> None:
    """Score under this tree, adding a ``HierarchyMetric`` to a config that has none.

    A ``Folder`` without a tree takes it too. So does an HSSN head, whose checkpoint must then have
    been trained under it.
    """
    if task_of(config.model) != 'segmentation':
        raise InputError('--hierarchy is for segmentation models')
    key = f'{phase}_evaluator'
    if config.get(key) and not hierarchy_metrics(config, phase):
        others = config[key]
        others = others.get('metrics', others) if isinstance(others, dict) else others
        others = others if isinstance(others, list | tuple) else [others]
        config[key] = [*others, dict(type='HierarchyMetric')]
    for metric in hierarchy_metrics(config, phase):
        metric['hierarchy'] = hierarchy
    name_folders_by(datasets_of(config, phase), hierarchy)
    for head in _hssn_heads(config):
        head['hierarchy'] = hierarchy


def train_under(config: Config, hierarchy: str) -> None:
    """Make this the tree of every part of a training, and of the config that it saves."""
    for phase in _PHASES:
        use_hierarchy(config, hierarchy, phase)


def score_under(config: Config, domains: Domains, hierarchy: str | None) -> None:
    """Make this the tree of a test. Without one, a config that names none may get a preset."""
    if hierarchy := hierarchy or _implied_hierarchy(config, domains):
        use_hierarchy(config, hierarchy)
        name_folders_by(domains, hierarchy)


def _implied_hierarchy(config: Config, domains: Domains) -> str | None:
    """The preset that suits a config without a ``HierarchyMetric``, such as a stock one."""
    datasets = datasets_in(domains)
    streets = {name for name, kind in BY_NAME.items() if issubclass(kind, StreetScenes)}
    presets = {**dict.fromkeys(streets, 'cityscapes'), **_PRESETS}
    found = {None if own.get('metainfo') else presets.get(dataset_name(own)) for own in datasets}
    return found.pop() if len(found) == 1 and not hierarchy_metrics(config) else None


def fill_in_classes(config: Config, phase: str, domains: Domains | None = None) -> None:
    """Take from the dataset what the config leaves as ``None``: its classes and their tree."""
    parts = [*nodes(config.model), *(m for p in _PHASES for m in hierarchy_metrics(config, p))]
    for head in _hssn_heads(config):
        head.setdefault('classes', None)
        head.setdefault('hierarchy', None)
    keys = ('num_classes', 'classes', 'hierarchy')
    blanks = [(part, key) for part in parts for key in keys if part.get(key, '') is None]
    if not blanks:
        return
    init_default_scope(config.default_scope)
    chosen = datasets_in(domains) or datasets_of(config, phase)
    dataset = DATASETS.build({**chosen[0], 'lazy_init': True})
    classes = list(dataset.metainfo['classes'])
    known = dict(zip(keys, (len(classes), classes, getattr(dataset, 'tree', None)), strict=True))
    for part, key in blanks:
        if known[key] is None:
            raise InputError(f'{part["type"]} needs a class tree: give --hierarchy')
        part[key] = known[key]


def hierarchy_metrics(config: Config, phase: str = 'test') -> list[MutableMapping[str, Any]]:
    metrics = nodes(config.get(f'{phase}_evaluator'))
    return [node for node in metrics if node.get('type') == 'HierarchyMetric']


def _hssn_heads(config: Config) -> list[MutableMapping[str, Any]]:
    return [part for part in nodes(config.model) if part.get('type') == 'HSSNHead']
