"""Looking up what only a segmentation dataset's files can tell."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mmseg.registry import DATASETS

from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.checkpoints.reading import Checkpoint, classes_of
from mmseg_hyp.data.checking import Findings
from mmseg_hyp.data.folders.classes import TrainedClasses
from mmseg_hyp.data.folders.history import TrainingRecord
from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.engine.datasets import members
from mmseg_hyp.hierarchy import Hierarchy, HierarchySource, name_key
from mmseg_hyp.task import DataUse
from mmseg_hyp.tasks.segmentation import checks, pipelines
from mmseg_hyp.tasks.segmentation.backbone_config import backbone_in
from mmseg_hyp.tasks.segmentation.datasets.folder import Folder
from mmseg_hyp.tasks.segmentation.datasets.merged import use_merged_datasets
from mmseg_hyp.tasks.segmentation.datasets.working_size import use_in_dataset
from mmseg_hyp.tasks.segmentation.resolution_choice import ResolutionChoice, choose_resolution
from mmseg_hyp.tasks.segmentation.unknown_classes import (
    require_unknown_classes,
    use_unknown_classes,
)
from mmseg_hyp.utils.settings import datasets_in

#: Larger images are scored with as few copies of them in memory as possible.
_LARGE_PIXELS = 24_000_000


@dataclass(frozen=True)
class DataFacts:
    """What a segmentation config is completed with.

    Attributes:
        classes: The classes, in the order of the model's outputs.
        hierarchy: The tree of an own folder, if the first dataset is one.
        hierarchy_source: That tree's preset or file, if it has one.
        trained_hierarchy: The tree of the model that is scored or resumed.
        image_format: The bands and the range of the images that the model takes.
        has_mixed_sizes: Whether the images to be scored may differ in size.
        record: The own folder that the model is or was trained on.
        other_records: The further own folders of a training.
        working: The working resolution.
        training_tiles: The number of training images, each tile of a large one counting as one.
        backbone: The settings of a scored or resumed model's ``TransformersBackbone``.
        has_large_images: Whether the images to be scored would take most of the memory.
    """

    classes: list[str]
    hierarchy: Hierarchy | None
    hierarchy_source: HierarchySource | None
    trained_hierarchy: Hierarchy | None
    image_format: ImageFormat
    has_mixed_sizes: bool
    record: TrainingRecord | None
    other_records: Sequence[TrainingRecord] = ()
    working: ResolutionChoice = field(default_factory=ResolutionChoice)
    training_tiles: int = 0
    backbone: Mapping[str, Any] | None = None
    has_large_images: bool = False


def dataset_settings(datasets: Mapping[str, Any], use: DataUse) -> Mapping[str, Any]:
    """Match every own folder with the model's classes, and fit the pipelines to their use."""
    use_unknown_classes(datasets, use)
    model = _trained_classes(use.checkpoint)
    has_folders = any(dataset.get('type') == 'Folder' for dataset in datasets_in(datasets))
    if use.is_new_model and has_folders:
        model = _classes_of_new_model(datasets['train'], model)
    for name, settings in datasets.items():
        for dataset in datasets_in(settings):
            if dataset.get('type') == 'Folder':
                dataset['model'] = model
            if '://' not in str(dataset.get('data_root')):
                pipelines.use_own_reader(dataset['pipeline'])
            if _is_scored(name, use):
                dataset['pipeline'] = pipelines.with_whole_labels(dataset['pipeline'])
    use_merged_datasets(datasets)
    return datasets


def inspect_data(config: Mapping[str, Any], datasets: Mapping[str, Any], use: DataUse) -> DataFacts:
    """Check every file of the datasets, and have them read their images as the model takes them."""
    if not use.is_training:
        checks.require_same_classes(datasets)
    require_unknown_classes(datasets, use)
    findings = checks.validate_datasets(datasets)
    image_format = _choose_image_format(datasets, findings, use)
    training = findings['train'] if use.is_training else None
    working = choose_resolution(config, use, datasets.get('train'), training, image_format)
    if use.is_training:
        use_in_dataset(datasets['train'], working.resolution, working.resizes_training_images)
    scored = [name for name in datasets if _is_scored(name, use)]
    areas = [math.prod(shape) for name in scored for shape in findings[name].shapes]
    has_large_images = bool(working.resolution) and max(areas, default=0) > _LARGE_PIXELS
    for name, dataset in datasets.items():
        if readers := pipelines.image_readers(dataset):
            checks.require_image_format(findings[name], image_format)
        for reader in readers:
            reader.image_format = image_format
        if name in scored:
            if has_large_images:
                pipelines.keep_labels_small(dataset)
            pipelines.require_whole_labels(dataset, findings[name], needs_labels=use.is_training)
            if use.runs_metrics:
                evaluator = config.get('val_evaluator' if use.is_training else 'test_evaluator')
                checks.require_metrics_for_groups(name, dataset, findings[name], evaluator)

    first, *others = members(next(iter(datasets.values())))
    other_folders = [other for other in others if use.is_training and isinstance(other, Folder)]
    folder = first if isinstance(first, Folder) else None
    trained = None if use.is_new_model else _trained_classes(use.checkpoint)
    if use.is_training:
        record = folder.training_record() if folder else None
    else:
        record = trained.record if trained else None
    return DataFacts(
        classes=list(first.metainfo.get('classes') or ()),
        hierarchy=folder.classes.hierarchy if folder else None,
        hierarchy_source=folder.classes.source if folder else None,
        trained_hierarchy=trained.hierarchy if trained else None,
        image_format=image_format,
        has_mixed_sizes=any(len(findings[name].shapes) != 1 for name in scored),
        record=record,
        other_records=[other.training_record() for other in other_folders],
        working=working,
        training_tiles=_count_tiles(datasets['train'], training, working) if training else 0,
        backbone=None if use.is_new_model else _trained_backbone(use.checkpoint),
        has_large_images=has_large_images,
    )


def _count_tiles(dataset: Any, findings: Findings, working: ResolutionChoice) -> int:
    if not (working.resolution and findings.sizes):
        return len(dataset)
    tiles_of = working.resolution.tiles_of
    return sum(tiles_of(shape)[0] * count for shape, count in findings.sizes.items())


def _trained_backbone(checkpoint: Checkpoint | None) -> Mapping[str, Any] | None:
    spec = ModelSpec.stored_in(checkpoint or {})
    return backbone_in(spec.model) if spec else None


def _is_scored(name: str, use: DataUse) -> bool:
    return not (use.is_training and name == 'train')


def _choose_image_format(
    datasets: Mapping[str, Any], findings: Mapping[str, Findings], use: DataUse
) -> ImageFormat:
    if not use.is_new_model:
        spec = ModelSpec.stored_in(use.checkpoint or {})
        return ImageFormat.from_settings(spec.image_format if spec else None)
    if findings['train'].images and pipelines.image_readers(datasets['train']):
        return ImageFormat.fit(list(findings['train'].images.values()))
    return ImageFormat(recorded=False)


def _trained_classes(checkpoint: Checkpoint | None) -> TrainedClasses | None:
    """Return a checkpoint's classes and its training folder, as far as it tells them."""
    spec = ModelSpec.stored_in(checkpoint or {})
    if spec and spec.branches:
        record = TrainingRecord(**spec.training_data) if spec.training_data else None
        return TrainedClasses(spec.hierarchy, record)
    classes = classes_of(checkpoint or {})
    return TrainedClasses(Hierarchy.guess(classes)) if classes else None


def _classes_of_new_model(train: Any, earlier: TrainedClasses | None) -> TrainedClasses | None:
    """Return the classes of the first published training dataset, or else of the first folder.

    A folder's classes keep an earlier model's order.
    """
    parts = [dataset for dataset in datasets_in(train) if 'dataset' not in dataset]
    if not parts:
        return None
    first = next((part for part in parts if part.get('type') != 'Folder'), parts[0])
    origin = str(first.get('data_root') or first['type']) if len(parts) > 1 else None
    if first.get('type') != 'Folder':
        classes = DATASETS.build({**first, 'lazy_init': True}).metainfo.get('classes')
        return TrainedClasses(Hierarchy.guess(classes), origin=origin) if classes else None
    record = earlier.record if earlier else None
    folder = DATASETS.build({**first, 'lazy_init': True, 'earlier_training': record})
    tree = folder.classes.hierarchy
    if earlier and set(map(name_key, earlier.hierarchy.classes)) == set(
        map(name_key, tree.classes)
    ):
        tree = tree.for_classes(earlier.hierarchy.classes)
    record = folder.training_record(with_samples=False)
    return TrainedClasses(tree, record, folder.classes.notes, origin)
