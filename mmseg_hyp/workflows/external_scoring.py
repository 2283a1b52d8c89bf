"""Testing a segmentation model that does not come from a checkpoint, as ``test`` tests one."""

import copy
import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from mmengine import Config
from mmengine.registry import init_default_scope

from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.checkpoints.onnx_metadata import checkpoint_without_weights
from mmseg_hyp.config.final import apply_options
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.config.options import Options
from mmseg_hyp.engine.datasets import build_datasets
from mmseg_hyp.engine.inference import TrainedModel
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy, HierarchySource, name_key
from mmseg_hyp.models.arguments import load_hierarchy
from mmseg_hyp.task import DataUse, task_of
from mmseg_hyp.tasks.segmentation.datasets.folder import Folder
from mmseg_hyp.tasks.segmentation.task import SegmentationTask
from mmseg_hyp.utils.settings import datasets_in, datasets_of, nested_dicts, shipped_configs
from mmseg_hyp.workflows.external_model import (
    ExternalModel,
    ExternalSegmentor,
    require_matching_classes,
)
from mmseg_hyp.workflows.preparation import Preparation, prepare
from mmseg_hyp.workflows.provenance import describe_test
from mmseg_hyp.workflows.scoring import TestRunner
from mmseg_hyp.workflows.test import score_domains

_LOGGER = logging.getLogger(__name__)
#: The data loader, the pipeline and the metric of a test that has no config.
_DEFAULT_CONFIG = '_base_/external_model.py'


def score_external_model(
    model: ExternalModel,
    options: Options,
    fields: Mapping[str, Any],
    runner_type: type[TestRunner] = TestRunner,
) -> None:
    """Score each domain, and write ``results.json`` and its report into ``options.work_dir``.

    Args:
        model: The model.
        options: The test's flags. A config among them gives the data and the metrics.
        fields: What ``results.json`` says about the model's origin.
        runner_type: The class of the Runner.
    """
    source = _source_config(model, options)
    checkpoint = model.checkpoint
    if checkpoint and (exported := ModelSpec.stored_in(checkpoint)):
        tree = exported.hierarchy
        outputs: Sequence[str] = tree.classes
    else:
        if options.hierarchy:
            listed = _in_order(load_hierarchy(options.hierarchy), model.classes)
            options = _with_whole_tree(source, options, listed)
        tree, outputs = _classes_of_domains(source, options, model.classes)
        spec = ModelSpec(SegmentationTask.name, {}).with_hierarchy(tree)
        checkpoint = checkpoint_without_weights(spec)
    if not options.config:
        source.test_evaluator.hierarchy = source.test_evaluator.hierarchy or tree.branches

    preparation = prepare(source, options, DataUse(checkpoint=checkpoint))
    spec = preparation.model_spec()
    segmentor = _build_segmentor(
        model, preparation, tree if model.checkpoint else spec.hierarchy, outputs
    )
    trained = TrainedModel(segmentor, checkpoint, spec)
    heading = {
        **describe_test(preparation.config, options, trained, options.checkpoint),
        'config': source.filename if options.config else None,
        'name': model.name,
        'fingerprint': None,  # The weights are unknown, so no earlier result can be kept.
        **fields,
    }
    runner = runner_type(preparation.config, segmentor)
    score_domains(runner, preparation, trained, options, heading)


def _source_config(model: ExternalModel, options: Options) -> Config:
    """Load the config, or the default one, and put the external model in place of its own."""
    config = load_config(options.config or shipped_configs() / _DEFAULT_CONFIG, options.cfg_options)
    if 'model' in config and (task := task_of(config).name) != SegmentationTask.name:
        raise InputError(
            f'{options.config} is for {task}, and only a segmentation model can be tested without '
            'its checkpoint: give the checkpoint'
        )
    config.task = SegmentationTask.name
    config.model = {'type': ExternalSegmentor.__name__}
    if model.steps is not None:
        for dataset in datasets_of(config, 'test') + datasets_in(config.get('test_domains')):
            first, *others = dataset['pipeline']
            kept = [step for step in others if 'Resize' not in str(step['type'])]
            dataset['pipeline'] = [first, *copy.deepcopy(model.steps), *kept]
    return config


def _unlisted_datasets(source: Config, options: Options) -> dict[str, Any]:
    """Build the first domain and the published ones, without listing their files."""
    draft = apply_options(source, options)
    init_default_scope(draft.default_scope)
    settings = {name: datasets_in(domain)[0] for name, domain in draft.test_domains.items()}
    # A later folder may lack a tree, or some classes. It is matched with the others.
    first = next(iter(settings))
    wanted = {
        name: {**dataset, 'lazy_init': True}
        for name, dataset in settings.items()
        if name == first or dataset['type'] != Folder.__name__
    }
    return build_datasets(wanted)


def _with_whole_tree(source: Config, options: Options, tree: Hierarchy) -> Options:
    """Put the tree into the options, with any classes that it lacks and a domain never labels."""
    options = dataclasses.replace(options, hierarchy=tree.branches)
    for dataset in _unlisted_datasets(source, options).values():
        lacks_classes = _keys(tree.classes) < _keys(dataset.metainfo['classes'])
        if lacks_classes and not isinstance(dataset, Folder):
            dataset.full_init()  # Its files tell which classes it labels.
            tree = _with_unlabelled_classes(tree, dataset.metainfo)
    return dataclasses.replace(options, hierarchy=tree.branches)


def _with_unlabelled_classes(tree: Hierarchy, dataset_meta: Mapping[str, Any]) -> Hierarchy:
    """Add the classes that a dataset has but never labels, such as eight of CamVid's 19.

    Each joins an existing group, if possible that of a sibling in the dataset's usual tree. No
    pixel has such a class and the model never predicts it, so no score depends on the choice.
    """
    usual = Hierarchy.guess(dataset_meta['classes'])
    usual_groups = {name_key(branch[-1]): branch[:-1] for branch in usual.branches}
    missing = _keys(dataset_meta.get('unlabelled_classes', ())) - _keys(tree.classes)
    grouped = sorted(tree.branches, key=len, reverse=True)
    added = []
    for *groups, name in usual.branches:
        if name_key(name) in missing:
            siblings = [old for old in grouped if usual_groups.get(name_key(old[-1])) == (*groups,)]
            host = next((old for old in siblings if len(old) > 1), grouped[0])
            added.append((*host[:-1], name))
    return Hierarchy((*tree.branches, *added))


def _classes_of_domains(
    source: Config, options: Options, outputs: Sequence[str] | None
) -> tuple[Hierarchy, Sequence[str]]:
    """Return the tree that own folders are matched with, and the class of each output."""
    datasets = _unlisted_datasets(source, options)
    first, dataset = next(iter(datasets.items()))
    classes = dataset.metainfo['classes']
    if outputs is None:
        outputs = classes
        _warn_of_other_order(options.hierarchy, classes, first)

    tree = dataset.classes.hierarchy if isinstance(dataset, Folder) else Hierarchy.guess(classes)
    if published := [part for part in datasets.values() if not isinstance(part, Folder)]:
        classes = published[0].metainfo['classes']  # Only a folder can change its order.
    elif _keys(classes) < _keys(outputs):
        classes = outputs
    if _keys(tree.classes) != _keys(classes):
        tree = Hierarchy.guess(classes)
    return tree.for_classes(classes), outputs


def _warn_of_other_order(
    hierarchy: HierarchySource | None, classes: Sequence[str], domain: str
) -> None:
    if hierarchy and _in_order(listed := Hierarchy.load(hierarchy), classes) != listed:
        _LOGGER.warning(
            f"The model's outputs are taken to be in the order of {domain}, which is not the "
            f"hierarchy's: {', '.join(classes)}. If that is wrong, give the model's classes"
        )


def _build_segmentor(
    model: ExternalModel, preparation: Preparation, tree: Hierarchy, outputs: Sequence[str]
) -> ExternalSegmentor:
    for name, dataset in preparation.datasets.items():
        meta = dataset.metainfo
        require_matching_classes(outputs, meta['classes'], meta.get('unlabelled_classes', ()), name)
    if model.hssn and len(tree.levels) < 2:
        raise InputError('an HSSN model has logits for groups: give the hierarchy that it learned')
    config = preparation.config
    metrics = {part['type'] for part in nested_dicts(config.test_evaluator) if 'type' in part}
    has_other_readers = bool(config.custom_hooks) or metrics != set(SegmentationTask.metric_types)
    hierarchy = tree.for_classes(preparation.dataset_meta['classes'])
    return ExternalSegmentor(model, hierarchy, outputs, has_other_readers)


def _in_order(tree: Hierarchy, classes: Sequence[str] | None) -> Hierarchy:
    """Put a tree's leaves in the order of ``classes``, if those are all of them."""
    return tree.for_classes(classes) if classes and _keys(classes) == _keys(tree.classes) else tree


def _keys(names: Sequence[str]) -> set[str]:
    return set(map(name_key, names))
