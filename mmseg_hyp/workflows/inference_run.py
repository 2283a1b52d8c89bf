"""A trained model on one dataset, in one process and without a work directory."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from mmengine.runner import Runner
from tqdm import tqdm

from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.checkpoints.reading import metadata_of, read_checkpoint
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.config.options import Options
from mmseg_hyp.engine.inference import TrainedModel, load_module
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy.group_labels import groups_in
from mmseg_hyp.task import DataUse
from mmseg_hyp.utils.logs import without_warnings
from mmseg_hyp.utils.settings import model_of
from mmseg_hyp.workflows.preparation import build_task_datasets, prepare


class InferenceRun(TrainedModel):
    """The model and the one domain that the options of ``calibrate`` or ``analyze`` name.

    The hierarchy is that of ``--hierarchy``, or else the checkpoint's, or else the config's.

    Attributes:
        checkpoint: The checkpoint as it was read.
        name: The domain's name.
        dataset: Its dataset.
        ignore_index: The label of pixels that have no class.
        unlabelled: The classes that this dataset's labels cannot contain.
        groups: The labels that stand for groups.
    """

    def __init__(self, options: Options) -> None:
        source = load_config(options.config, options.cfg_options)
        self.checkpoint = read_checkpoint(options.checkpoint)
        if options.command == 'calibrate':  # A new fit replaces the temperature by image.
            metadata_of(self.checkpoint).get('calibration', {}).pop('by_image', None)
        use = DataUse(checkpoint=self.checkpoint, runs_metrics=False)
        self._preparation = prepare(source, options, use)
        self.name, self.dataset = next(iter(self._preparation.datasets.items()))
        self._names_domain = bool(options.domains)

        spec, stored = self._preparation.model_spec(), ModelSpec.stored_in(self.checkpoint)
        if stored and stored.branches and not options.hierarchy:
            spec = dataclasses.replace(spec, branches=stored.branches)
        meta, settings = self._preparation.dataset_meta, model_of(self._preparation.config)
        module = load_module(settings, self.checkpoint, meta.get('classes'), options.device)
        super().__init__(module, self.checkpoint, spec)
        self.task.prepare_model(self.model, (), has_other_readers=False)
        self.ignore_index: int = getattr(self.dataset, 'ignore_index', 255)
        self.unlabelled = meta.get('unlabelled_classes', ())
        self.groups = groups_in(meta)
        if self.groups and options.command == 'analyze':
            raise InputError(
                f'the analyses need class labels, but {self.name} also has group labels: name '
                'another dataset with --domain'
            )

    def batches(self) -> Iterator[dict[str, Any]]:
        """Yield the dataset's batches, with a progress bar."""
        loader = Runner.build_dataloader(self._preparation.scoring_loader(self.name))
        yield from tqdm(loader, self.name, delay=2, leave=False)

    def predictions(self) -> Iterator[dict[str, Any]]:
        """Yield the prediction for each sample, as a dictionary."""
        for batch in self.batches():
            for sample in self.predict_batch(batch):
                yield sample if isinstance(sample, dict) else sample.to_dict()

    def test_sets(self) -> Iterator[Any]:
        """Yield what a test scores by default, of the config's dataset and of the named domain."""
        config = self._preparation.config
        candidates = [config.test_dataloader.dataset]
        if self._names_domain:
            candidates.append({**config.test_domains[self.name], 'split': None})
            candidates[-1].pop('default_split', None)
        use = DataUse(checkpoint=self.checkpoint)
        for settings in candidates:
            try:
                with without_warnings():  # They would be taken for those of the named domain.
                    datasets = build_task_datasets(self.task, {self.name: settings}, use)
            except (InputError, FileNotFoundError):  # It need not be on this machine.
                continue
            yield datasets[self.name]
