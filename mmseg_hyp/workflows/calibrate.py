"""Calibrating a checkpoint. The temperature goes into the last layer's weights.

Every tool that loads the new checkpoint then uses it, MMSegmentation's own too.
"""

import functools
import io
import operator
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmengine import Config
from torch import nn

from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.checkpoints.outputs import write_outputs
from mmseg_hyp.checkpoints.reading import metadata_of, new_metadata, weights_of
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.backoff import BackoffCounts
from mmseg_hyp.evaluation.temperature import Sample, fit_temperature
from mmseg_hyp.models.classifier import GyroplaneClassifier
from mmseg_hyp.tasks.segmentation.calibration import sample_logits
from mmseg_hyp.tasks.segmentation.models.coarse import last_head
from mmseg_hyp.tasks.segmentation.models.stock_heads import require_classifier
from mmseg_hyp.utils.tables import text_table
from mmseg_hyp.workflows.held_out import FITTED_IMAGES, identify_images, is_covered, keep_half
from mmseg_hyp.workflows.inference_run import InferenceRun


def calibrate(
    run: InferenceRun, out: Path, accuracy: float | None = None, all_images: bool = False
) -> str:
    """Fit a temperature, and save the model with it. Return a summary.

    Args:
        run: The model and the data to fit on.
        out: The new checkpoint. A different file that is there already is moved aside.
        accuracy: Also fit the back-off threshold that makes this percentage of answers right.
        all_images: Fit on all images, even if that leaves none of them to be scored.
    """
    if accuracy is not None and (run.spec.task != 'segmentation' or not 1 < accuracy <= 100):
        raise InputError(
            f"--accuracy is a segmentation model's, in percent, such as 95; got {accuracy}"
        )
    names = _scaling_weights(run.model, run.spec.task)
    lines = []
    if not all_images and any(is_covered(scored, run.dataset) for scored in run.test_sets()):
        keep_half(run.dataset)
        lines.append(
            'Tests score these images too, so the fit takes half of them, and tests '
            'of the new checkpoint take the other half.'
        )
    samples = sample_logits(run)
    temperature = fit_temperature(samples)
    metadata = metadata_of(run.checkpoint)
    earlier = metadata.get('calibration', {}).get('temperature', 1)
    record: dict[str, Any] = {'temperature': earlier * temperature, 'fitted_on': run.name}
    count = len(next(iter(samples.values())).labels)
    lines += [
        f'Temperature {temperature:.3f}, from {count:,} labels of {len(run.dataset)} images '
        f'({run.name}). On those, with NLL in nats and the errors in percent:',
        _comparison(samples, temperature, run.unlabelled),
    ]
    if accuracy is not None:
        tiles = samples['L'].chunks(temperature)
        counts = functools.reduce(operator.add, map(BackoffCounts.of, tiles))
        if (threshold := counts.threshold_for(accuracy)) is None:
            raise InputError(
                f'no threshold reaches {accuracy}%: the most is {counts.curve()[0].max():.3f}%'
            )
        if threshold == 1:
            raise InputError(
                f'only the bound of the threshold, 1, reaches {accuracy}%, and back-off would '
                'then answer "anything" throughout: ask for a lower --accuracy'
            )
        record.update(threshold=threshold, accuracy=accuracy)
        reached = (
            'Back-off at {threshold:g}: accuracy {accuracy:.2f}, specificity {specificity:.2f}'
        )
        lines.append(reached.format(**counts.at(threshold)))

    weights = weights_of(run.checkpoint)
    weights.update({name: weights[name] / temperature for name in names})
    images = sorted({*metadata.get(FITTED_IMAGES, ()), *identify_images(run.dataset)})
    fields = {'card': run.spec.to_json(), 'calibration': record, FITTED_IMAGES: images}
    meta = {**run.checkpoint.get('meta', {}), 'mmseg_hyp': new_metadata(**{**metadata, **fields})}
    meta.setdefault('dataset_meta', run.dataset.metainfo)
    content = io.BytesIO()
    torch.save({'meta': meta, 'state_dict': weights}, content)
    write_outputs({out: content.getvalue()})
    return '\n'.join([*lines, f'Saved {out}'])


def require_calibrated_way(config: Config, metadata: Mapping[str, Any], in_ensemble: bool) -> None:
    """Refuse to test a calibrated model in another way of predicting than its fit had."""
    fitted, way = ModelSpec.stored(metadata), None
    cure = 'Test the checkpoint from before the calibration'
    if 'module' in config.model:
        way = 'with --tta'
    elif in_ensemble:
        way = 'in an ensemble'
    elif fitted:
        tested = ModelSpec.stored({'card': ModelSpec.of(config.to_dict(), {}).to_json()})
        if tested and _way_of_predicting(tested) != _way_of_predicting(fitted):
            way = 'with another test pipeline or model.test_cfg'
            cure = 'Calibrate with the config and the options of the test'
    if way:
        raise InputError(
            f"the checkpoint's temperature was not fitted for predicting {way}, and does not "
            f'hold there. {cure}'
        )


def _way_of_predicting(spec: ModelSpec) -> tuple[Any, ...]:
    padding = (spec.model.get('data_preprocessor') or {}).get('test_cfg')
    return spec.steps, spec.model.get('test_cfg') or {'mode': 'whole'}, padding


def _comparison(samples: dict[str, Sample], temperature: float, unlabelled: Any) -> str:
    rows = []
    for name, sample in samples.items():
        stages = zip(*(sample.scores(own, unlabelled) for own in (1, temperature)), strict=True)
        for level, (before, after) in enumerate(stages):
            cells = [f'{stage[key]:.4f}' for key in before for stage in (before, after)]
            rows.append([f'{name}{level}' if sample.hierarchy else name, *cells])
    return text_table(
        ['', *(f'{key} {when}' for key in before for when in ('before', 'after'))], rows
    )


def _scaling_weights(model: Any, task: str) -> list[str]:
    """The names of the weights to which the logits are proportional."""
    if task == 'segmentation':
        layers = [require_classifier(last_head(model), 'be calibrated')]
    else:
        layers = (
            [model.head.linear] if task == 'horizon' else [own[-1] for own in model.head.scores]
        )
    weights: set[nn.Parameter] = set()
    for layer in layers:
        weights.update(
            [layer.normals] if isinstance(layer, GyroplaneClassifier) else layer.parameters()
        )
    return [name for name, weight in model.named_parameters() if weight in weights]
