"""The segmentation task's share of making the final config: classes, trees and image formats."""

import logging
from collections.abc import Mapping, MutableMapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from mmengine import Config

from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy, HierarchySource
from mmseg_hyp.tasks.segmentation.backbone_config import (
    backbone_in,
    fill_in_channels,
    use_architecture,
)
from mmseg_hyp.tasks.segmentation.data_facts import DataFacts
from mmseg_hyp.tasks.segmentation.datasets.base import StreetScenes
from mmseg_hyp.tasks.segmentation.datasets.loading import step_name
from mmseg_hyp.tasks.segmentation.datasets.paired import BY_NAME
from mmseg_hyp.tasks.segmentation.datasets.working_size import use_in_config
from mmseg_hyp.tasks.segmentation.models.parts import select_model_parts
from mmseg_hyp.tasks.segmentation.pipelines import use_own_reader
from mmseg_hyp.tasks.segmentation.resolution import KEY as RESOLUTION_KEY
from mmseg_hyp.tasks.segmentation.resolution import parse_request, record_resolution
from mmseg_hyp.tasks.segmentation.training_length import fill_in_length
from mmseg_hyp.tasks.segmentation.unknown_classes import name_unknown
from mmseg_hyp.utils.settings import dataset_name, datasets_in, datasets_of, nested_dicts

if TYPE_CHECKING:
    from mmseg_hyp.config.options import Options

_LOGGER = logging.getLogger(__name__)
_PHASES = ('train', 'val', 'test')
#: The preset for each of MMSegmentation's datasets that has one.
_PRESETS = {'pascalvoc': 'voc', 'ade20k': 'ade20k'}
#: The least accurate images that a report shows for each domain.
_WORST_IMAGES = 3
_Settings = MutableMapping[str, Any]


def apply_options(config: Config, options: 'Options') -> None:
    """Give every part of the config the same hierarchy, and ask for what a report shows."""
    for head in hssn_heads(config.model):
        head.setdefault('classes', None)
        head.setdefault('hierarchy', None)
    if options.is_training:
        if config.get(RESOLUTION_KEY) is not None:
            parse_request(config[RESOLUTION_KEY])  # A mistake shows before the data is read.
        name_unknown([config.get(f'{phase}_dataloader') for phase in _PHASES], options.unknown)
        if options.hierarchy:
            _use_hierarchy(config, options.hierarchy, _PHASES)
        return

    # A trained model has its own working resolution, which only the command line overrides.
    config[RESOLUTION_KEY] = options.resolution or options.cfg_options.get(RESOLUTION_KEY)
    parse_request(config[RESOLUTION_KEY] or 'auto')
    name_unknown(config.test_domains, options.unknown)
    folder_hierarchy = datasets_of(config, 'test')[0].get('hierarchy')
    for dataset in _folders(config.test_domains):
        dataset.setdefault('default_hierarchy', folder_hierarchy)
    if hierarchy := options.hierarchy or _implied_hierarchy(config):
        _use_hierarchy(config, hierarchy, ('val', 'test'), names_folders=bool(options.hierarchy))
    for metric in _hierarchy_metrics(config, 'test'):
        metric.setdefault('keep_worst', _WORST_IMAGES)
        metric.setdefault('backoff', True)


def _use_hierarchy(
    config: Config, hierarchy: HierarchySource, phases: Sequence[str], names_folders: bool = True
) -> None:
    """Score under this tree, and add a ``HierarchyMetric`` to an evaluator that has none.

    An HSSN head takes the tree too. So does a ``Folder`` that has no tree of its own, whose ids
    may follow that tree's order.
    """
    for phase in phases:
        key = f'{phase}_evaluator'
        if config.get(key) and not _hierarchy_metrics(config, phase):
            others = config[key]
            if isinstance(others, dict):
                others = others.get('metrics', others)
            if not isinstance(others, list | tuple):
                others = [others]
            config[key] = [*others, dict(type='HierarchyMetric')]
        for metric in _hierarchy_metrics(config, phase):
            metric['hierarchy'] = hierarchy
    for head in hssn_heads(config.model):
        head['hierarchy'] = hierarchy
    if names_folders:
        loaders = [config.get(f'{phase}_dataloader') for phase in phases]
        for dataset in _folders([loaders, config.get('test_domains')]):
            dataset['default_hierarchy'] = hierarchy


def _implied_hierarchy(config: Config) -> str | None:
    """Return the preset that suits a config without a ``HierarchyMetric``, such as a stock one."""
    if _hierarchy_metrics(config, 'test'):
        return None
    streets = [name for name, kind in BY_NAME.items() if issubclass(kind, StreetScenes)]
    presets = {**dict.fromkeys(streets, 'cityscapes'), **_PRESETS}
    found = set()
    for dataset in datasets_in(config.test_domains):
        if dataset.get('type') == 'Folder':  # It takes the classes of the config's dataset.
            dataset = datasets_of(config, 'test')[0]
        found.add(None if dataset.get('metainfo') else presets.get(dataset_name(dataset)))
    return found.pop() if len(found) == 1 else None


def apply_facts(config: Config, facts: DataFacts) -> None:
    """Fill in what the config leaves to the data, and fit it to the images."""
    _fill_in_blanks(config, facts)
    use_architecture(config, facts.backbone)
    _use_image_format(config, facts.image_format)
    fill_in_channels(config)
    if facts.training_tiles:
        fill_in_length(config, facts.training_tiles)
    record_resolution(config.model, facts.working.resolution)
    use_in_config(config, facts.working.resolution, facts.working.resizes_training_images)
    loader = config.get('test_dataloader' if 'test_domains' in config else 'val_dataloader', {})
    if facts.has_mixed_sizes:  # A segmentor stacks the images of a batch.
        loader['batch_size'] = 1
    if facts.has_large_images:  # Workers would hold several more.
        loader.update(batch_size=1, num_workers=0, persistent_workers=False, prefetch_factor=None)
    select_model_parts(config)


def _blanks(config: Config) -> list[tuple[_Settings, str]]:
    """Return each setting that is ``None`` and left to the data, with the part that has it."""
    metrics = [metric for phase in _PHASES for metric in _hierarchy_metrics(config, phase)]
    return [
        (part, key)
        for part in (*nested_dicts(config.model), *metrics)
        for key in ('num_classes', 'classes', 'hierarchy')
        if key in part and part[key] is None
    ]


def has_blanks(config: Config) -> bool:
    return bool(_blanks(config) or backbone_in(config.model))


def _fill_in_blanks(config: Config, facts: DataFacts) -> None:
    # An HSSN head's tree is part of the model, so it is written out. Another model's config names
    # the file, which may be regrouped later.
    tree: Any
    if hssn_heads(config.model):
        tree = facts.trained_hierarchy or facts.hierarchy
    else:
        tree = facts.hierarchy_source or facts.hierarchy
    if isinstance(tree, Hierarchy):
        tree = [list(branch) for branch in tree.branches]
    known = {'num_classes': len(facts.classes), 'classes': facts.classes, 'hierarchy': tree}
    for part, key in _blanks(config):
        if known[key] is None:
            raise InputError(f'{part["type"]} needs a class tree: give --hierarchy')
        part[key] = known[key]


def _use_image_format(config: Config, image_format: ImageFormat) -> None:
    """Write the format into the model and every pipeline, so that stock tools apply it too."""
    everything = list(config.values())
    names_reader = any(step_name(step) == 'LoadImage' for step in nested_dicts(everything))
    if image_format.is_8_bit_rgb and not names_reader:
        return
    use_own_reader(everything, image_format)
    for part in nested_dicts([config.model, config.get('data_preprocessor')]):
        backbone = part.get('backbone')
        if isinstance(backbone, Mapping) and backbone.get('in_channels', 3) != image_format.bands:
            part['backbone']['in_channels'] = image_format.bands
        if part.get('mean') is not None and part.get('std') is not None:
            for key in ('mean', 'std'):
                part[key] = _for_bands(part[key], image_format.bands)


def _for_bands(values: Sequence[float], bands: int) -> list[float]:
    """Give the bands past those that a config knows the mean of its values."""
    return [values[band] if band < len(values) else fmean(values) for band in range(bands)]


def hierarchy_of(config: Mapping[str, Any], classes: Sequence[str]) -> Hierarchy:
    """Return the first tree of a config that fits the classes, or else a preset or a flat tree.

    A config may keep its base's tree in an evaluator that the run does not use.
    """
    parts = nested_dicts(
        [config['model'], config.get('test_evaluator'), config.get('val_evaluator')]
    )
    for source in [part['hierarchy'] for part in parts if part.get('hierarchy')]:
        try:
            return Hierarchy.load(source).for_classes(classes)
        except (InputError, FileNotFoundError) as error:
            _LOGGER.warning(f'A tree of the config is passed over: {error}')
    return Hierarchy.guess(classes)


def hssn_heads(model: Any) -> list[_Settings]:
    return [part for part in nested_dicts(model) if part.get('type') == 'HSSNHead']


def _hierarchy_metrics(config: Config, phase: str) -> list[_Settings]:
    parts = nested_dicts(config.get(f'{phase}_evaluator'))
    return [part for part in parts if part.get('type') == 'HierarchyMetric']


def _folders(settings: Any) -> list[_Settings]:
    return [part for part in nested_dicts(settings) if part.get('type') == 'Folder']
