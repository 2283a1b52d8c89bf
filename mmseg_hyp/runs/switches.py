"""What the flags of ``test`` change in a config."""

from collections.abc import MutableMapping
from typing import Any

from mmengine import Config

from mmseg_hyp.datasets.base import BY_NAME
from mmseg_hyp.errors import InputError
from mmseg_hyp.runs.configs import add_hook, datasets_of, nodes, require, segments
from mmseg_hyp.runs.domains import Domains


def use_hierarchy(config: Config, hierarchy: str) -> None:
    """Score under this tree, adding a ``HierarchyMetric`` to a config that has none."""
    if not segments(config):
        raise InputError('--hierarchy is for segmentation models')
    if not hierarchy_metrics(config):
        others = config.test_evaluator
        others = others.get('metrics', others) if isinstance(others, dict) else others
        others = others if isinstance(others, list | tuple) else [others]
        config.test_evaluator = [*others, dict(type='HierarchyMetric')]
    for metric in hierarchy_metrics(config):
        metric['hierarchy'] = hierarchy


def implied_hierarchy(config: Config, domains: Domains) -> str | None:
    """The preset that suits a config without a ``HierarchyMetric``, such as a stock one."""
    datasets = [node for node in nodes(domains) if 'pipeline' in node]
    kinds = {str(dataset['type']).removesuffix('Dataset').lower() for dataset in datasets}
    own_classes = any(dataset.get('metainfo') for dataset in datasets)
    street = kinds <= BY_NAME.keys() and not own_classes
    return 'cityscapes' if street and not hierarchy_metrics(config) else None


def hierarchy_metrics(config: Config) -> list[MutableMapping[str, Any]]:
    return [node for node in nodes(config.test_evaluator) if node.get('type') == 'HierarchyMetric']


def use_tta(config: Config) -> None:
    require(config, '--tta', 'tta_pipeline', 'tta_model')
    for dataset in datasets_of(config, 'test'):
        dataset['pipeline'] = config.tta_pipeline
    config.model = dict(config.tta_model, module=config.model)


def save_predictions(config: Config, folder: str) -> None:
    """Have one of the metrics write the predictions."""
    stock = [node for node in nodes(config.test_evaluator) if 'Metric' in str(node.get('type'))]
    for metric in (hierarchy_metrics(config) or stock)[:1]:
        metric.update(output_dir=folder, keep_results=True)


def draw_pictures(config: Config, folder: str | None, show: bool, wait_time: float) -> None:
    add_hook(config, type='PictureHook', folder=folder, show=show, wait_time=wait_time)
