"""What the commands need to know about stereo models."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from mmengine import Config
from torch import nn

from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.engine.inference import TrainedModel
from mmseg_hyp.evaluation.temperature import LogitSample
from mmseg_hyp.reporting.report_pictures import PictureFolder
from mmseg_hyp.task import DataUse, Entry, OnnxModel, Score, Task, register_task
from mmseg_hyp.tasks.scores import SPARSIFICATION_SCORES, set_scores
from mmseg_hyp.tasks.stereo import calibration, data_facts, graph
from mmseg_hyp.tasks.stereo.datasets import BY_NAME
from mmseg_hyp.tasks.stereo.depth import Camera
from mmseg_hyp.tasks.stereo.examples import StereoExample
from mmseg_hyp.tasks.stereo.folder import own_domain
from mmseg_hyp.tasks.stereo.metric import StereoCounts, StereoMetric
from mmseg_hyp.tasks.stereo.pictures import draw_stereo
from mmseg_hyp.tasks.stereo.prediction import Disparity, predict_pair
from mmseg_hyp.utils.files import output_name
from mmseg_hyp.utils.settings import nested_dicts
from mmseg_hyp.utils.tables import format_score

if TYPE_CHECKING:
    from mmseg_hyp.config.options import Options
    from mmseg_hyp.workflows.inference_run import InferenceRun

#: The least accurate pairs that a report shows for each domain.
_WORST_PAIRS = 3


@register_task
class StereoTask(Task):
    """A distribution over disparities for each pixel of a rectified pair's left image."""

    name = 'stereo'
    scores = (
        Score('EPE', 'end-point error', 'pixels', False),
        Score('1PE', 'errors above 1 pixel', 'percent', False),
        Score('3PE', 'errors above 3 pixels', 'percent', False),
        Score('D1', 'errors above 3 pixels and 5%', 'percent', False),
        *SPARSIFICATION_SCORES,
        Score('CRPS', 'continuous ranked probability score', 'pixels', False),
        *set_scores('pixels'),
    )
    features = frozenset(
        {'infer', 'calibrate', 'export', '--coverage', '--domains', '--show'}
        | {'--focal-length', '--no-view-check', '--pixels', '--right'}
    )
    model_types = ('StereoEstimator', 'DisparityHead')
    metric_types = ('StereoMetric',)
    datasets = BY_NAME

    def apply_options(self, config: Config, options: 'Options') -> None:
        max_disparity = config.model.get('head', {}).get('max_disparity')
        for step in nested_dicts(config.get('train_dataloader') or {}):
            if step.get('type') == 'AugmentPair' and max_disparity:
                step.setdefault('max_disparity', max_disparity)
        if options.command == 'test':
            for metric in nested_dicts(config.test_evaluator):
                if metric.get('type') in self.metric_types:
                    metric.setdefault('keep_worst', _WORST_PAIRS)

    def own_domain(self, name: str, folder: str | None) -> dict[str, Any] | None:
        return own_domain(name, folder)

    def dataset_settings(self, datasets: Mapping[str, Any], use: DataUse) -> Mapping[str, Any]:
        return data_facts.dataset_settings(datasets, use)

    def inspect_data(self, config: Config, datasets: Mapping[str, Any], use: DataUse) -> Any:
        return data_facts.inspect_data(config, datasets, use)

    def training_hooks(self, facts: Any, options: 'Options') -> Sequence[Any]:
        return [data_facts.RemarksHook(facts)]

    def describe_model(
        self, spec: ModelSpec, config: Mapping[str, Any], dataset_meta: Any, facts: Any
    ) -> ModelSpec:
        return data_facts.describe_model(spec, facts)

    def describe_results(
        self, metrics: Sequence[Any], dataset: Any, model: TrainedModel, folder: PictureFolder
    ) -> tuple[Entry, dict[str, Entry]]:
        metric = next((metric for metric in metrics if isinstance(metric, StereoMetric)), None)
        if metric is None:
            return {}, {}
        examples = []
        for rank, pair in enumerate(metric.worst, 1):
            caption = f'{pair.path}: EPE {-pair.score:.2f}'
            examples.append(folder.save_example(draw_stereo(pair.content), str(rank), caption))
        left_out = {'pairs_without_a_valid_pixel': metric.total.unscored}
        fields = {'curves': metric.curves(), 'examples': examples, 'left_out': left_out}
        return fields | _beyond_range(metric.total, model.model.head.max_disparity), {}

    def draw_sample(self, sample: Any, dataset: Any) -> tuple[Path, np.ndarray]:
        picture = draw_stereo(StereoExample.of(sample, sample['distributions'].maps()))
        return output_name(sample['img_path'], dataset.metainfo), picture

    def predict(self, model: TrainedModel, images: Sequence[np.ndarray]) -> Disparity:
        return predict_pair(model, *images)

    def use_camera(
        self, model: TrainedModel, focal_length: float, baseline: float, doffs: float
    ) -> None:
        model.camera = Camera(focal_length, baseline, doffs)

    def classifiers(self, model: Any) -> Sequence[nn.Module]:
        return [branch[-1] for branch in model.head.scores]

    def sample_logits(self, run: 'InferenceRun') -> dict[str, LogitSample]:
        return {'disparity': calibration.sample_logits(run)}

    def use_sets(self, model: Any, thresholds: Mapping[str, float]) -> None:
        model.set_threshold = thresholds['disparity']

    def onnx_model(self, model: TrainedModel) -> OnnxModel:
        return graph.onnx_model(model)

    def onnx_test_images(self, image: np.ndarray) -> Sequence[np.ndarray]:
        return image, graph.right_view(image)

    def onnx_error(self, outputs: Mapping[str, np.ndarray], expected: Disparity) -> float:
        return graph.onnx_error(outputs, expected)

    def large_image_size(self, model: TrainedModel) -> tuple[int, int]:
        return 301, 563


def _beyond_range(counts: StereoCounts, max_disparity: int) -> Entry:
    """Return the fields that say how many labelled pixels the model cannot get right."""
    share = 100 * counts.beyond / counts.pixels.ranked['oracle'].samples
    note = (
        f'{counts.beyond:,} labelled pixels ({format_score(share)}%), in {counts.pairs_beyond} of '
        f"the pairs, lie beyond the model's range of {max_disparity} px. They count in every "
        'score: reduce the images, or train with a larger max_disparity.'
    )
    found = {'pixels': counts.beyond, 'percent': share, 'pairs': counts.pairs_beyond}
    return {
        'beyond_range': {'max_disparity': max_disparity, **found},
        'notes': [note] if counts.beyond else [],
    }
