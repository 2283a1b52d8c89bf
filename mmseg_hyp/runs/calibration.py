"""Calibrating a checkpoint. The temperature goes into the last layer's weights.

Every tool that loads the new checkpoint then uses it, MMSegmentation's own too.
"""

import functools
import operator
from pathlib import Path
from typing import Any

from mmengine.runner import save_checkpoint
from torch import nn

from mmseg_hyp.deployment.temperature import Sample, fit_temperature
from mmseg_hyp.engine.checkpoints import new_stamp, read_checkpoint, stamp_of, weights_of
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.backoff import BackoffCounts
from mmseg_hyp.evaluation.tables import text_table
from mmseg_hyp.models.classifier import GyroplaneClassifier
from mmseg_hyp.models.coarse import last_head
from mmseg_hyp.models.stock_heads import require_classifier
from mmseg_hyp.runs.logit_samples import sample_logits
from mmseg_hyp.runs.passes import Pass


def require_free(out: Path, source: str) -> None:
    """Refuse to write over anything but the result of another calibration."""
    same = out.resolve() == Path(source).expanduser().resolve()
    if (
        same
        or out.is_dir()
        or (out.exists() and 'calibration' not in stamp_of(read_checkpoint(out)))
    ):
        raise InputError(f'--out must name a new file, but {out} would be lost')


def calibrate(run: Pass, out: Path, accuracy: float | None = None) -> str:
    """Fit a temperature, and a back-off threshold for ``accuracy`` percent. Return a summary."""
    if accuracy is not None and (run.card.task != 'segmentation' or not 1 < accuracy <= 100):
        raise InputError(
            f"--accuracy is a segmentation model's, in percent, such as 95; got {accuracy}"
        )
    names = _scaling_weights(run.model, run.card.task)
    samples = sample_logits(run)
    temperature = fit_temperature(samples)
    stamp = stamp_of(run.checkpoint)
    earlier = stamp.get('calibration', {}).get('temperature', 1)
    record: dict[str, Any] = {'temperature': earlier * temperature, 'fitted_on': run.name}
    count = len(next(iter(samples.values())).labels)
    lines = [
        f'Temperature {temperature:.3f}, from {count:,} labels of {len(run.dataset)} images '
        f'({run.name}). On those, with NLL in nats and the errors in percent:',
        _comparison(samples, temperature, run.unlabelled),
    ]
    if accuracy is not None:
        tiles = samples['L'].tiles(temperature)
        counts = functools.reduce(operator.add, map(BackoffCounts.of, tiles))
        if (threshold := counts.threshold_for(accuracy)) is None:
            raise InputError(
                f'no threshold reaches {accuracy}%: the most is {counts.curve()[0].max():.3f}%'
            )
        record.update(threshold=threshold, accuracy=accuracy)
        reached = (
            'Back-off at {threshold:g}: accuracy {accuracy:.2f}, specificity {specificity:.2f}'
        )
        lines.append(reached.format(**counts.at(threshold)))

    weights = weights_of(run.checkpoint)
    weights.update({name: weights[name] / temperature for name in names})
    meta = {
        **run.checkpoint.get('meta', {}),
        'mmseg_hyp': new_stamp(**{**stamp, 'card': run.card.to_json(), 'calibration': record}),
    }
    meta.setdefault('dataset_meta', run.dataset.metainfo)
    save_checkpoint({'meta': meta, 'state_dict': weights}, str(out))
    return '\n'.join([*lines, f'Saved {out}'])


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
