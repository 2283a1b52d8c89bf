"""What the commands need to know about segmentation models."""

import copy
import dataclasses
import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from mmengine import Config
from mmseg.models import BaseSegmentor
from mmseg.registry import MODELS
from torch import nn

from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.data.corruptions import Corruption
from mmseg_hyp.engine.inference import TrainedModel
from mmseg_hyp.engine.wrappers import unwrapped
from mmseg_hyp.evaluation.temperature import LogitSample
from mmseg_hyp.hierarchy.colours import distinct_colours
from mmseg_hyp.reporting.report_pictures import PictureFolder
from mmseg_hyp.task import DataUse, Entry, OnnxModel, Score, Task, register_task
from mmseg_hyp.tasks.segmentation import calibration, data_facts, graph, graph_check, report
from mmseg_hyp.tasks.segmentation import config as segmentation_config
from mmseg_hyp.tasks.segmentation.backbone_config import forget_source
from mmseg_hyp.tasks.segmentation.data_facts import DataFacts
from mmseg_hyp.tasks.segmentation.datasets.corrupted import corrupted
from mmseg_hyp.tasks.segmentation.datasets.folder import Folder
from mmseg_hyp.tasks.segmentation.datasets.paired import BY_NAME
from mmseg_hyp.tasks.segmentation.hooks import ClassIdsHook, ResolutionHook, ValidationCheckHook
from mmseg_hyp.tasks.segmentation.metric import HierarchyMetric
from mmseg_hyp.tasks.segmentation.models.coarse import predict_coarsely, why_no_norms
from mmseg_hyp.tasks.segmentation.models.embedding_norms import record_norms
from mmseg_hyp.tasks.segmentation.models.stock_heads import (
    last_head,
    require_classifier,
    why_no_probabilities,
)
from mmseg_hyp.tasks.segmentation.models.working_resolution import use_working_resolution
from mmseg_hyp.tasks.segmentation.pipelines import steps_on_pixels
from mmseg_hyp.tasks.segmentation.prediction import Segmentation, predict, use_uncertainty
from mmseg_hyp.tasks.segmentation.resolution import overridden, record_resolution, resolution_of
from mmseg_hyp.tasks.segmentation.resolution_choice import own_sizing, refuse_own_sizing
from mmseg_hyp.tasks.segmentation.uncertainty_scores import UNCERTAINTY_SCORES
from mmseg_hyp.utils.settings import type_name

if TYPE_CHECKING:
    from mmseg_hyp.config.options import Options
    from mmseg_hyp.workflows.inference_run import InferenceRun


@register_task
class SegmentationTask(Task):
    """Any of MMSegmentation's segmentors, scored on every level of a class hierarchy."""

    name = 'segmentation'
    scores = (
        Score(
            'cwECE_top1',
            'top-label calibration error by class',
            'percent',
            higher_is_better=False,
            table='Calibration error',
        ),
        Score(
            'cwECE',
            'class-wise calibration error',
            'percent',
            higher_is_better=False,
            table='Calibration error',
        ),
        Score(
            'ECE',
            'expected calibration error',
            'percent',
            higher_is_better=False,
            summarises_reliability=True,
            against_severity=True,
        ),
        Score(
            'mIoU',
            'mean intersection over union',
            'percent',
            higher_is_better=True,
            table='Accuracy',
            against_severity=True,
        ),
        Score('mAcc', 'mean class accuracy', 'percent', higher_is_better=True, table='Accuracy'),
        Score('aAcc', 'pixel accuracy', 'percent', higher_is_better=True, table='Accuracy'),
        *UNCERTAINTY_SCORES,
        # MMSegmentation's IoUMetric has these too.
        Score('mDice', 'mean Dice coefficient', 'percent', higher_is_better=True),
        Score('mFscore', 'mean F-score', 'percent', higher_is_better=True),
        Score('mPrecision', 'mean precision', 'percent', higher_is_better=True),
        Score('mRecall', 'mean recall', 'percent', higher_is_better=True),
    )
    features = frozenset(
        {'infer', 'calibrate', 'export', '--corruptions', '--resolution'}
        | {'--uncertainty', '--unknown'}
        | {'--accuracy', '--domains', '--hierarchy', '--protocol', '--show', '--threshold'}
    )
    model_types = ('HSSNSegmentor',)
    metric_types = ('HierarchyMetric',)
    datasets = BY_NAME
    prediction_steps = ('Resize', 'ResizeShortestEdge', 'ResizeToMultiple')

    def recognises(self, model: Mapping[str, Any]) -> bool:
        if super().recognises(model):
            return True
        kind = model.get('module', model).get('type')
        if not isinstance(kind, type):  # `MODELS.get` would import a module that the name gives.
            kind = MODELS.module_dict.get(type_name(kind).removeprefix('mmseg.'))
        return isinstance(kind, type) and issubclass(kind, BaseSegmentor)

    def own_domain(self, name: str, folder: str | None) -> dict[str, Any] | None:
        if not folder or name.lower() in self.datasets:
            return None
        looks_misspelled = difflib.get_close_matches(name.lower(), self.datasets, n=1, cutoff=0.7)
        if looks_misspelled and not Folder.splits_in(Path(folder).expanduser()):
            return None
        return {'type': 'Folder', 'data_root': folder, 'is_domain': True}

    def apply_options(self, config: Config, options: 'Options') -> None:
        segmentation_config.apply_options(config, options)

    def depends_on_data(self, config: Config) -> bool:
        return segmentation_config.has_blanks(config)

    def dataset_settings(self, datasets: Mapping[str, Any], use: DataUse) -> Mapping[str, Any]:
        return data_facts.dataset_settings(datasets, use)

    def inspect_data(self, config: Config, datasets: Mapping[str, Any], use: DataUse) -> DataFacts:
        return data_facts.inspect_data(config, datasets, use)

    def apply_facts(self, config: Config, facts: DataFacts) -> None:
        segmentation_config.apply_facts(config, facts)

    def training_hooks(self, facts: DataFacts, options: 'Options') -> Sequence[Any]:
        class_ids = ClassIdsHook(facts.record, facts.other_records, options.smoke)
        return ResolutionHook(facts.working.explanation), class_ids, ValidationCheckHook()

    def describe_model(
        self, spec: ModelSpec, config: Mapping[str, Any], dataset_meta: Any, facts: DataFacts | None
    ) -> ModelSpec:
        record = dataclasses.asdict(facts.record) if facts and facts.record else None
        spec = dataclasses.replace(
            spec,
            steps=steps_on_pixels(config),
            image_format=facts.image_format.to_settings() if facts else None,
            training_data=record,
            unknown_classes=list(dataset_meta.get('unknown_classes', ())),
        )
        classes = dataset_meta.get('classes')
        if not classes:
            return spec
        colours = dataset_meta.get('palette') or distinct_colours(len(classes))
        palette = [[int(channel) for channel in colour] for colour in colours]
        hierarchy = segmentation_config.hierarchy_of(config, classes)
        return dataclasses.replace(spec.with_hierarchy(hierarchy), palette=palette)

    def with_resolution(self, spec: ModelSpec, request: str) -> ModelSpec:
        refuse_own_sizing(own_sizing(spec.model, spec.steps), request)
        model = copy.deepcopy(spec.model)
        record_resolution(model, overridden(resolution_of(model), request))
        return dataclasses.replace(spec, model=model)

    def restore_settings(self, model: Config, spec: ModelSpec) -> None:
        forget_source(model)
        for head in segmentation_config.hssn_heads(model):
            head.update(hierarchy=spec.hierarchy, classes=spec.hierarchy.classes)

    def prepare_model(self, model: Any, metrics: Sequence[Any], has_other_readers: bool) -> None:
        """Spare the full-size logits if nothing reads them, and drop scores that mean nothing."""
        if not has_other_readers and all(type(metric) is HierarchyMetric for metric in metrics):
            predict_coarsely(model)
            if any(metric.unknown_classes for metric in metrics) and not why_no_norms(model):
                record_norms(model)
        use_working_resolution(model)
        if reason := why_no_probabilities(last_head(unwrapped(model))):
            for metric in metrics:
                if isinstance(metric, HierarchyMetric):
                    metric.why_no_calibration, metric.backoff = reason, False

    def describe_results(
        self, metrics: Sequence[Any], dataset: Any, model: TrainedModel, folder: PictureFolder
    ) -> tuple[Entry, dict[str, Entry]]:
        ours = [metric for metric in metrics if isinstance(metric, HierarchyMetric)]
        fields, subsets = (
            report.describe_results(ours[-1], dataset, model, folder) if ours else ({}, {})
        )
        if resolution := resolution_of(model.spec.model):
            fields['working_resolution'] = str(resolution)
        return fields, subsets

    def draw_sample(self, sample: Any, dataset: Any) -> tuple[Path, np.ndarray]:
        return report.draw_sample(sample, dataset)

    def corrupted(self, dataset: Any, corruption: Corruption) -> Any:
        return corrupted(dataset, corruption)

    def predict(self, model: TrainedModel, images: Sequence[Any]) -> Segmentation:
        return predict(model, images[0])

    def use_uncertainty(self, model: TrainedModel, measure: str) -> None:
        use_uncertainty(model, measure)

    def classifiers(self, model: Any) -> Sequence[nn.Module]:
        return [require_classifier(last_head(model), 'be calibrated')]

    def sample_logits(self, run: 'InferenceRun') -> dict[str, LogitSample]:
        return calibration.sample_logits(run)

    def sample_corrupted_logits(self, run: 'InferenceRun') -> LogitSample:
        return calibration.sample_corrupted_logits(run)

    def onnx_model(self, model: TrainedModel) -> OnnxModel:
        return graph.onnx_model(model)

    def onnx_error(self, outputs: Mapping[str, np.ndarray], expected: Segmentation) -> float:
        return graph_check.onnx_error(outputs, expected)

    def large_image_size(self, model: TrainedModel) -> tuple[int, int]:
        return graph_check.large_image_size(model)
