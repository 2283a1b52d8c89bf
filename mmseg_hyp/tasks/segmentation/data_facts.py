"""The data of a training: built, checked and described before the model is."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from mmengine import Config
from mmengine.dataset import pseudo_collate
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmseg_hyp.checkpoints.model_spec import ModelSpec, trained_classes, trained_image_format
from mmseg_hyp.checkpoints.reading import Checkpoint
from mmseg_hyp.config.domains import build_dataset
from mmseg_hyp.data.folders.classes import TrainedClasses
from mmseg_hyp.data.folders.history import TrainingRecord
from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.engine.wrappers import unwrapped
from mmseg_hyp.hierarchy import name_key
from mmseg_hyp.tasks.segmentation.checks import members, require_image_format, validate_datasets
from mmseg_hyp.tasks.segmentation.config import fill_in_classes
from mmseg_hyp.tasks.segmentation.datasets.folder import Folder
from mmseg_hyp.tasks.segmentation.pipelines import (
    reads_plain_images,
    require_whole_labels,
    use_image_format,
    with_batches_that_stack,
)
from mmseg_hyp.utils.files import write_text
from mmseg_hyp.utils.settings import datasets_in, task_of

CLASS_IDS = 'class_ids.csv'


@dataclass(frozen=True)
class TrainingData:
    """The datasets of a training, and what the checkpoint records about them.

    Attributes:
        train: The training set.
        val: The validation set, if there is one.
        folder: The user's own folder in the training set, if there is one.
        image_format: The bands and range of the images, for a segmentation model.
        record: How ``folder`` was read.
    """

    train: Any
    val: Any
    folder: Folder | None
    image_format: ImageFormat
    record: TrainingRecord | None

    def spec(self, config: Config) -> ModelSpec:
        return dataclasses.replace(
            ModelSpec.of(config.to_dict(), self.train.metainfo),
            image_format=self.image_format.to_settings(),
            training_data=dataclasses.asdict(self.record) if self.record else None,
        )


def prepare_data(config: Config, earlier: Checkpoint | None) -> TrainingData:
    """Build and check the datasets, and complete the config with what only the files can tell.

    Args:
        config: It is changed in place.
        earlier: The checkpoint that is resumed, or one that this folder's ids may be known from.
    """
    resumes = bool(config.get('resume'))
    trained = trained_classes(earlier) if earlier else None
    train, val = _build(config, trained, resumes)
    findings = validate_datasets([train] if val is None else [train, val])

    image_format = ImageFormat(recorded=False)
    is_segmentation = task_of(config.model) == 'segmentation'
    if is_segmentation and findings[0].images and reads_plain_images(config.train_dataloader):
        if resumes and earlier:
            image_format = trained_image_format(earlier)
        else:
            image_format = ImageFormat.fit(list(findings[0].images.values()))
        require_image_format(findings, image_format)
        loaders = repr([config.train_dataloader, config.get('val_dataloader')])
        use_image_format(config, image_format)
        if repr([config.train_dataloader, config.get('val_dataloader')]) != loaders:
            train, val = _build(config, trained, resumes)
    if is_segmentation and val is not None:
        require_whole_labels(val, findings[1])
        config.val_dataloader = with_batches_that_stack(config.val_dataloader, findings[1])

    fill_in_classes(config, train, trained if resumes else None)
    folder = _first_folder(train)
    record = folder.training_record() if folder else None
    return TrainingData(train, val, folder, image_format, record)


def _build(config: Config, trained: TrainedClasses | None, resumes: bool) -> tuple[Any, Any]:
    """Build both datasets. Every own folder is matched by name with the model's classes."""
    model = trained if resumes else _classes_of_new_model(config, trained)
    train = build_dataset(config.train_dataloader.dataset, model)
    if not config.get('val_dataloader'):
        return train, None
    return train, build_dataset(config.val_dataloader.dataset, model, for_scoring=True)


def _classes_of_new_model(config: Config, earlier: TrainedClasses | None) -> TrainedClasses | None:
    """Those of the first training folder, in an earlier model's order if it has the same."""
    first = datasets_in(config.train_dataloader.get('dataset'))[:1]
    if not first or first[0].get('type') != 'Folder':
        return None
    record = earlier.record if earlier else None
    folder = build_dataset({**first[0], 'lazy_init': True, 'earlier_training': record})
    tree = folder.classes.hierarchy
    if earlier and {*map(name_key, earlier.hierarchy.classes)} == {*map(name_key, tree.classes)}:
        tree = tree.for_classes(earlier.hierarchy.classes)
    return TrainedClasses(tree, folder.training_record(with_samples=False), folder.classes.notes)


def _first_folder(dataset: Any) -> Folder | None:
    return next((member for member in members(dataset) if isinstance(member, Folder)), None)


class ClassIdsHook(Hook):
    """Fixes the meaning of an own folder's ids, once nothing keeps the training from starting."""

    priority = 'LOW'

    def __init__(self, data: TrainingData, smoke: bool) -> None:
        self.folder, self.record, self.smoke = data.folder, data.record, smoke

    @master_only
    def before_train(self, runner: Runner) -> None:
        if not (self.folder and self.record and self.record.class_ids):
            return
        work_dir = Path(runner.work_dir)
        if work_dir.resolve() != self.folder.root.resolve():
            write_text(work_dir / CLASS_IDS, self.folder.classes.table.to_csv())
        if not self.smoke:
            self.record.remember()


class RehearsalHook(Hook):
    """Predicts one validation image, so that a size the model cannot take shows at the start."""

    priority = 'LOW'

    @torch.no_grad()
    def before_train(self, runner: Runner) -> None:
        model, dataset = unwrapped(runner.model), runner.val_dataloader.dataset
        model.eval()
        model.val_step(pseudo_collate([dataset[0]]))
        model.train()
