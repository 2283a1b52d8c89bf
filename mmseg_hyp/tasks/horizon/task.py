"""What the commands need to know about horizon models."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from mmengine import Config
from torch import nn
from torch.utils.data import default_collate

from mmseg_hyp import rbc
from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.engine.datasets import subsets_by_path
from mmseg_hyp.engine.inference import TrainedModel
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.temperature import SAMPLED_LOGITS, LogitSample
from mmseg_hyp.ops.reservoir import Reservoir
from mmseg_hyp.reporting.report_pictures import PictureFolder
from mmseg_hyp.task import DataUse, Entry, OnnxModel, Score, Task, register_task
from mmseg_hyp.tasks.horizon import graph
from mmseg_hyp.tasks.horizon.datasets import HLW, Lines
from mmseg_hyp.tasks.horizon.geometry import PARAMETERS
from mmseg_hyp.tasks.horizon.metric import HorizonMetric, LineResult
from mmseg_hyp.tasks.horizon.model import read_edges
from mmseg_hyp.tasks.horizon.photos import TRAINING_PHOTOS, Photos
from mmseg_hyp.tasks.horizon.pictures import draw_horizon
from mmseg_hyp.tasks.horizon.prediction import Horizon
from mmseg_hyp.tasks.scores import SPARSIFICATION_SCORES, set_scores
from mmseg_hyp.utils.settings import datasets_of, nested_dicts, type_name

if TYPE_CHECKING:
    from mmseg_hyp.config.options import Options
    from mmseg_hyp.workflows.inference_run import InferenceRun

#: The sets of alpha and rho are measured in different units, so their sizes are two scores.
_COVERAGE, _SET_SIZE, _MULTIMODAL = set_scores('')
_DATASETS = {'hlw': HLW, 'lines': Lines, 'photos': Photos}


@register_task
class HorizonTask(Task):
    """A distribution over the slope of an image's horizon, and one over its offset."""

    name = 'horizon'
    scores = (
        Score('AUC', 'area under the curve of horizon errors', 'percent', True),
        Score('CRPS', 'continuous ranked probability score', 'bins', False),
        *SPARSIFICATION_SCORES,
        _COVERAGE,
        replace(_SET_SIZE, name='set_degrees', unit='degrees'),
        replace(_SET_SIZE, name='set_percent', unit='percent'),
        _MULTIMODAL,
    )
    features = frozenset(
        {'infer', 'calibrate', 'export', '--coverage'}
        | {'--domains', '--ensemble', '--protocol', '--show'}
    )
    model_types = ('HorizonEstimator', 'HorizonHead')
    metric_types = ('HorizonMetric',)
    datasets = _DATASETS
    prediction_steps = ('SquareView',)

    def own_domain(self, name: str, folder: str | None) -> dict[str, Any] | None:
        if folder and name.lower() == 'lines':
            raise InputError(f'the lines are generated, so they take no folder: rename {name}=DIR')
        if not folder or name.lower() == 'hlw':
            return None
        root = Path(folder).expanduser()
        if (root / 'metadata.csv').is_file() and (root / 'split').is_dir():
            return {'type': 'HLW', 'data_root': folder}
        return {'type': 'Photos', 'data_root': folder, 'is_domain': True}

    def apply_options(self, config: Config, options: 'Options') -> None:
        """Draw the lines of ``--domains lines`` as the config does, or else at the model's size."""
        for domain in config.test_domains.values() if options.domains else ():
            if domain['type'] == 'Lines':
                own = datasets_of(config, 'test')[0]
                if type_name(own['type']) == 'Lines':
                    domain.update(
                        {key: own[key] for key in ('size', 'count', 'seed') if key in own}
                    )
                else:
                    domain['size'] = domain['pipeline'][0]['size']
                del domain['data_root']

    def dataset_settings(self, datasets: Mapping[str, Any], use: DataUse) -> Mapping[str, Any]:
        """Tell a folder that is named as a domain which photos the model was trained on."""
        trained_on = (use.checkpoint or {}).get('meta', {}).get('dataset_meta') or {}
        for settings in datasets.values():
            if settings.get('is_domain'):
                settings['trained_on'] = trained_on.get(TRAINING_PHOTOS, ())
        return datasets

    def describe_model(
        self, spec: ModelSpec, config: Mapping[str, Any], dataset_meta: Any, facts: Any
    ) -> ModelSpec:
        """Read in the bin edges that the config gives as files."""
        for head, parameter in _edge_files(spec.model):
            head[parameter] = read_edges(head[parameter])
        return spec

    def restore_settings(self, model: Config, spec: ModelSpec) -> None:
        if _edge_files(model):
            raise InputError('the checkpoint names a file for its bins, where it should hold them')

    def describe_results(
        self, metrics: Sequence[Any], dataset: Any, model: TrainedModel, folder: PictureFolder
    ) -> tuple[Entry, dict[str, Entry]]:
        metric = next((metric for metric in metrics if isinstance(metric, HorizonMetric)), None)
        if metric is None:
            return {}, {}
        subset_of, groups = subsets_by_path(dataset), defaultdict(list)
        for image in metric.images:
            if image.path in subset_of:
                groups[subset_of[image.path]].append(image)
        subsets = {
            name: {
                'images': len(images),
                'metrics': metric.score(images),
                'curves': metric.curves(images),
                'examples': _save_examples(images, metric.edges, dataset, folder),
            }
            for name, images in groups.items()
        }
        examples = [] if subsets else _save_examples(metric.images, metric.edges, dataset, folder)
        return {'curves': metric.curves(metric.images), 'examples': examples}, subsets

    def draw_sample(self, sample: Any, dataset: Any) -> tuple[Path, np.ndarray]:
        result = LineResult.of(sample)
        name = Path(f'{result.index}_{Path(result.path).stem}.png')
        return name, draw_horizon(result, sample['edges'], dataset.pixels(result.index))

    def combine_models(self, model: Any, others: Sequence[Any]) -> None:
        model.ensemble_with(others)

    def predict(self, model: TrainedModel, images: Sequence[np.ndarray]) -> Horizon:
        (pixels,) = images
        results = {
            'img': pixels,
            'ori_shape': pixels.shape[:2],
            'lines': np.empty((0, 3)),
            'img_path': '',
            'sample_idx': 0,
        }
        (sample,) = model.predict_batch(default_collate([model.steps[0].for_prediction(results)]))
        return Horizon(pixels, LineResult.of(sample), sample['edges'].numpy(), model.sets)

    def classifiers(self, model: Any) -> Sequence[nn.Module]:
        return [model.head.linear]

    def output_rows(self, model: Any) -> Mapping[str, slice]:
        count = model.head.edges.shape[1] - 1
        return {name: slice(i * count, (i + 1) * count) for i, name in enumerate(PARAMETERS)}

    def use_sets(self, model: Any, thresholds: Mapping[str, float]) -> None:
        model.head.thresholds = dict(thresholds)

    @torch.no_grad()
    def sample_logits(self, run: 'InferenceRun') -> dict[str, LogitSample]:
        head = run.model.head
        reservoir = Reservoir(SAMPLED_LOGITS // head.edges.numel())
        for batch in map(run.model.data_preprocessor, run.batches()):
            reservoir.offer(run.model(batch['inputs']), batch['data_samples']['labels'][:, 0])
        logits, lines = LogitSample.drawn_from(reservoir)
        samples = {}
        for position, name in enumerate(PARAMETERS):
            values, edges = lines[:, position], head.edges[position].cpu()
            samples[name] = LogitSample(
                logits[:, position],
                rbc.bin_indices(values, edges),
                normalisation=head.normalisation,
                edges=edges,
                values=values,
            )
        return samples

    def onnx_model(self, model: TrainedModel) -> OnnxModel:
        return graph.onnx_model(model)

    def onnx_error(self, outputs: Mapping[str, np.ndarray], expected: Horizon) -> float:
        return graph.onnx_error(outputs, expected)

    def large_image_size(self, model: TrainedModel) -> tuple[int, int]:
        return 1401, 2203


def _edge_files(model: Any) -> list[tuple[Any, str]]:
    """Return the settings of each head that names a file of edges, with that parameter."""
    return [
        (part, parameter)
        for part in nested_dicts(model)
        if part.get('type') == 'HorizonHead'
        for parameter in PARAMETERS
        if isinstance(part[parameter], str) and part[parameter] != 'quantiles'
    ]


def _save_examples(
    images: Sequence[LineResult], edges: torch.Tensor, dataset: Any, folder: PictureFolder
) -> list[dict[str, str]]:
    ranked = sorted(images, key=lambda image: image.error)
    chosen = {
        'Median error': ranked[len(ranked) // 2],
        'Largest error': ranked[-1],
        'Least certain': min(images, key=lambda image: image.probs.max(1).prod()),
    }
    examples = []
    for reason, image in chosen.items():
        picture = draw_horizon(image, edges, dataset.pixels(image.index))
        caption = f'{reason}: {image.path}, horizon error {image.error:.3f}'
        examples.append(folder.save_example(picture, str(image.index), caption))
    return examples
