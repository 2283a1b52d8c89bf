"""One pass of a trained model over one dataset, in one process and without a work directory."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
from mmengine import Config
from mmengine.registry import init_default_scope
from mmengine.runner import Runner
from tqdm import tqdm

from mmseg_hyp.checkpoints.model_spec import ModelSpec, trained_classes, trained_image_format
from mmseg_hyp.checkpoints.reading import metadata_of, read_checkpoint
from mmseg_hyp.config.domains import build_dataset, build_datasets, parse_domains
from mmseg_hyp.config.loading import dataset_name, datasets_of, require
from mmseg_hyp.engine.inference import load_model
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.tasks.segmentation.config import fill_in_classes, use_hierarchy
from mmseg_hyp.tasks.segmentation.pipelines import check_for_scoring, use_image_format
from mmseg_hyp.utils.settings import model_of


class InferenceRun:
    """A model with its data.

    Args:
        config: It is changed in place.
        checkpoint: A file, a URL or a work directory.
        phase: Whose dataset to read: ``'val'`` or ``'test'``.
        domain: Another dataset, as ``NAME[/SUBSET][:SPLIT][=DIR]``.
        device: By default a GPU, if there is one.
        hierarchy: By default the tree in the checkpoint, or else the config's.

    Attributes:
        void: The label of pixels that have no class.
        unlabelled: The classes that this dataset's labels cannot contain.
    """

    def __init__(
        self,
        config: Config,
        checkpoint: str,
        phase: str,
        domain: str | None = None,
        device: str | None = None,
        hierarchy: str | None = None,
    ) -> None:
        require(config, 'this command', 'model', 'test_dataloader')
        self.checkpoint = read_checkpoint(checkpoint)
        for own in ('val', 'test') if hierarchy else ():
            use_hierarchy(config, str(hierarchy), own)
        self._scored = [config.test_dataloader.dataset]
        if domain:
            ((self.name, settings),) = parse_domains([domain], config).items()
            self._scored.append(dict(settings, split=None))
            settings['split'] = settings['split'] or ('val' if phase == 'val' else None)
        elif stated := datasets_of(config, phase):
            self.name, settings = dataset_name(stated[0]), config[f'{phase}_dataloader'].dataset
            for dataset in stated:  # a fit must see the images as tests and predictions do
                dataset['pipeline'] = datasets_of(config, 'test')[0]['pipeline']
        else:
            raise InputError(f'{config.filename} has no {phase} set: name one with --domain')
        init_default_scope(config.default_scope)
        trained, image_format = (
            trained_classes(self.checkpoint),
            trained_image_format(self.checkpoint),
        )
        use_image_format(config, image_format, settings)
        self._trained = trained
        datasets = build_datasets({self.name: settings}, trained)
        self.dataset = datasets[self.name]
        fill_in_classes(config, self.dataset, trained)
        self._loader = check_for_scoring(config, datasets, image_format)[self.name]

        self.spec = dataclasses.replace(
            ModelSpec.of(config.to_dict(), self.dataset.metainfo),
            image_format=image_format.to_settings(),
            training_data=dataclasses.asdict(trained.record)
            if trained and trained.record
            else None,
        )
        classes = self.dataset.metainfo.get('classes')
        if hierarchy:
            tree = Hierarchy.load(hierarchy).for_classes(classes)
            self.spec = dataclasses.replace(self.spec, branches=[*map(list, tree.branches)])
        elif stored := ModelSpec.stored(metadata_of(self.checkpoint)):
            self.spec = dataclasses.replace(self.spec, branches=stored.branches)
        self.void: int = getattr(self.dataset, 'ignore_index', 255)
        self.unlabelled = self.dataset.metainfo.get('unlabelled_classes', ())
        self.model = load_model(model_of(config), self.checkpoint, classes, device)

    def test_sets(self) -> Iterator[Any]:
        """What a test scores by default, of the config's dataset and of this one, if it is here."""
        for settings in self._scored:
            with contextlib.suppress(InputError, FileNotFoundError):
                yield build_dataset(settings, self._trained)

    def batches(self) -> Iterator[dict[str, Any]]:
        yield from tqdm(Runner.build_dataloader(self._loader), self.name, delay=2, leave=False)

    @torch.no_grad()
    def predictions(self) -> Iterator[dict[str, Any]]:
        for batch in self.batches():
            for sample in self.model.test_step(batch):
                yield sample if isinstance(sample, dict) else sample.to_dict()
