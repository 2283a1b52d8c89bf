"""Giving every part of a config the same classes, under the same tree."""

from collections.abc import MutableMapping
from typing import Any

from mmengine import Config

from mmseg_hyp.config.domains import Domains, name_folders_by
from mmseg_hyp.config.loading import dataset_name, datasets_of
from mmseg_hyp.data.folders.classes import TrainedClasses
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.tasks.segmentation.checks import members
from mmseg_hyp.tasks.segmentation.datasets.base import StreetScenes
from mmseg_hyp.tasks.segmentation.datasets.folder import Folder
from mmseg_hyp.tasks.segmentation.datasets.paired import BY_NAME
from mmseg_hyp.utils.settings import datasets_in, nodes, task_of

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
    # An own folder takes the classes of the model, which are those of the config's dataset.
    datasets = [
        datasets_of(config, 'test')[0] if dataset.get('type') == 'Folder' else dataset
        for dataset in datasets
    ]
    found = {None if own.get('metainfo') else presets.get(dataset_name(own)) for own in datasets}
    return found.pop() if len(found) == 1 and not hierarchy_metrics(config) else None


def fill_in_classes(config: Config, dataset: Any, model: TrainedClasses | None) -> None:
    """Take from a dataset what the config leaves as ``None``: its classes and their tree.

    An HSSN head's tree is part of the model, so it is that of a trained ``model`` if there is one.
    It is written out, where another model's config names the file, which may be regrouped later.
    """
    heads, blanks = _hssn_heads(config), blanks_in(config)
    if not blanks:
        return
    first = next(members(dataset))
    classes = list(first.metainfo['classes'])
    tree: Any = None
    if heads and model:
        tree = _written_out(model.hierarchy)
    elif isinstance(first, Folder):
        source = None if heads else first.classes.source
        tree = source or _written_out(first.classes.hierarchy)
    known = {'num_classes': len(classes), 'classes': classes, 'hierarchy': tree}
    for part, key in blanks:
        if known[key] is None:
            raise InputError(f'{part["type"]} needs a class tree: give --hierarchy')
        part[key] = known[key]


def blanks_in(config: Config) -> list[tuple[MutableMapping[str, Any], str]]:
    """Each setting that is left to the dataset, with the part of the config that has it."""
    for head in _hssn_heads(config):
        head.setdefault('classes', None)
        head.setdefault('hierarchy', None)
    parts = [*nodes(config.model), *(m for p in _PHASES for m in hierarchy_metrics(config, p))]
    keys = ('num_classes', 'classes', 'hierarchy')
    return [(part, key) for part in parts for key in keys if part.get(key, '') is None]


def _written_out(tree: Hierarchy) -> list[list[str]]:
    return [list(branch) for branch in tree.branches]


def hierarchy_metrics(config: Config, phase: str = 'test') -> list[MutableMapping[str, Any]]:
    metrics = nodes(config.get(f'{phase}_evaluator'))
    return [node for node in metrics if node.get('type') == 'HierarchyMetric']


def _hssn_heads(config: Config) -> list[MutableMapping[str, Any]]:
    return [part for part in nodes(config.model) if part.get('type') == 'HSSNHead']
