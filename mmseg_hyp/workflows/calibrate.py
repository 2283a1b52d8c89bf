"""Calibrating a checkpoint.

The temperature goes into the last layer's weights, so that every tool that loads the new
checkpoint uses it, MMSegmentation's own too. A temperature by image is a further factor, which
``load_module`` adds to that layer.
"""

import dataclasses
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mmseg_hyp.checkpoints.outputs import check_outputs, output_beside, write_outputs
from mmseg_hyp.checkpoints.reading import new_metadata, weights_of
from mmseg_hyp.checkpoints.work_dirs import find_checkpoint
from mmseg_hyp.config.options import Options
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.backoff import ESTIMATE_NOTE
from mmseg_hyp.evaluation.image_temperature import FEWEST_IMAGES, fit_image_temperature
from mmseg_hyp.evaluation.temperature import LogitSample, fit_temperature
from mmseg_hyp.evaluation.threshold import (
    DEFAULT_CONFIDENCE,
    check_request,
    fit_threshold,
    require_images,
)
from mmseg_hyp.rbc.set_fitting import check_coverage
from mmseg_hyp.utils.tables import text_table
from mmseg_hyp.workflows.held_out import FITTED_IMAGES, identify_images, is_covered, keep_half
from mmseg_hyp.workflows.inference_run import InferenceRun
from mmseg_hyp.workflows.set_calibration import fit_sets


def calibrate(options: Options, out: Path | None = None) -> None:
    """Fit a temperature and perhaps back-off or prediction sets, print the fit, and save it.

    Args:
        options: The command's flags.
        out: The new checkpoint. A different file that is there already is moved aside.
    """
    confidence = DEFAULT_CONFIDENCE if options.confidence is None else options.confidence
    check_request(options.accuracy, confidence, '--')
    if options.coverage:
        check_coverage(options.coverage, '--coverage')
    source = find_checkpoint(options.checkpoint)
    out = out or output_beside(source, '_calibrated.pth')
    check_outputs([out], inputs=[source, options.config])

    run = InferenceRun(options)
    run.task.require('calibrate')
    has_sets = '--coverage' in run.task.features and options.coverage != 0
    if options.confidence is not None and options.accuracy is None and not has_sets:
        raise InputError(
            '--coverage 0 fits no sets, so they have no --confidence'
            if options.coverage == 0
            else '--confidence is that of the accuracy of back-off: give --accuracy too'
        )
    scaling_weights = _scaling_weights(run.model, run.task.classifiers(run.model))
    if not options.all_images and any(is_covered(test, run.dataset) for test in run.test_sets()):
        keep_half(run.dataset)
        print(
            'Tests score these images too, so the fit takes half of them, and tests of the new '
            'checkpoint take the other half.'
        )
    if options.accuracy is not None:
        require_images(len(run.dataset), confidence)

    samples = run.task.sample_logits(run)
    output_rows = run.task.output_rows(run.model)
    temperatures, record = _fit_temperatures(run, samples, separately=bool(output_rows))
    first_sample, temperature = next((samples[name], temperatures[name]) for name in samples)
    if not options.one_temperature:
        first_sample, fields = _fit_by_image(run, first_sample, temperature)
        record.update(fields)
    if options.accuracy is not None:
        record.update(_fit_backoff(first_sample, temperature, options.accuracy, confidence))
    if has_sets:
        record.update(fit_sets(samples, temperatures, options.coverage, options.confidence))

    weights = weights_of(run.checkpoint)
    divisors: list[tuple[Any, float]]
    divisors = [(rows, temperatures[name]) for name, rows in output_rows.items()]
    for name in scaling_weights:
        weights[name] = weights[name].clone()
        for rows, divisor in divisors or [(..., temperature)]:
            weights[name][rows] /= divisor
    _save(run, weights, record, out)
    print(f'Saved {out}')


def _fit_temperatures(
    run: InferenceRun, samples: Mapping[str, LogitSample], separately: bool
) -> tuple[dict[str, float], dict[str, Any]]:
    """Fit and print each sample's temperature, and return them with what the checkpoint records."""
    samples = {name: sample.within_bins() for name, sample in samples.items()}
    shared = run.calibration.get('temperature', 1)
    record: dict[str, Any]
    if separately:
        found = {}
        for name, sample in samples.items():
            try:
                found[name] = fit_temperature({name: sample})
            except InputError as error:
                raise InputError(f'for {name}, {error}') from None
        earlier = run.calibration.get('temperatures', {})
        record = {'temperatures': {name: earlier.get(name, shared) * found[name] for name in found}}
        text = ' and '.join(f'{value:.3f} for {name}' for name, value in found.items())
    else:
        temperature = fit_temperature(samples)
        found = dict.fromkeys(samples, temperature)
        record, text = {'temperature': shared * temperature}, f'{temperature:.3f}'
    print(
        f'Temperature {text}, from {len(next(iter(samples.values())).labels):,} labels of '
        f'{len(run.dataset)} images ({run.name}). On those, with NLL in nats and the errors in '
        f'percent:\n{_comparison(samples, found, run.unlabelled)}'
    )
    return found, {**record, 'fitted_on': run.name}


def _fit_by_image(
    run: InferenceRun, clear: LogitSample, temperature: float
) -> tuple[LogitSample, dict[str, Any]]:
    """Return the sample with a temperature by image if that helps, and what to record of it."""
    if clear.spreads is None:
        return clear, {}
    if clear.image_count < FEWEST_IMAGES:
        print(
            f'Every image gets this temperature, because one by image needs {FEWEST_IMAGES} images.'
        )
        return clear, {}
    try:
        corrupted = run.task.sample_corrupted_logits(run)
    except InputError as error:
        print(f'Every image gets this temperature, because on corrupted copies: {error}')
        return clear, {}
    fitted = fit_image_temperature(clear, corrupted, temperature)
    if fitted is None:
        print('Every image gets this temperature, because one by image does not help here.')
        return clear, {}
    rows = []
    for name, sample in (('clear', clear), ('corrupted', corrupted)):
        both = (sample, fitted.applied_to(sample, temperature))
        levels = (one.scores(temperature, run.unlabelled).values() for one in both)
        rows.append([name, *(next(iter(scores))['ECE'] for scores in levels)])
    print(
        f"The temperature rises where an image's logits vary less, with the exponent "
        f'{fitted.exponent:.2f}:\n{text_table(["images", "ECE with one", "ECE by image"], rows)}'
    )
    (classifier,) = run.task.classifiers(run.model)
    name = next(name for name, module in run.model.named_modules() if module is classifier)
    settings = {'classifier': name, **dataclasses.asdict(fitted)}
    return fitted.applied_to(clear, temperature), {'by_image': settings}


def _fit_backoff(
    sample: LogitSample, temperature: float, accuracy: float, confidence: float
) -> dict[str, float]:
    """Fit the threshold, print what it promises, and return what the checkpoint records."""
    reached = fit_threshold(sample, temperature, accuracy, confidence)
    print(
        f'Back-off at {reached["threshold"]:g}: accuracy {reached["accuracy"]:.2f}, '
        f'specificity {reached["specificity"]:.2f}'
    )
    if confidence:
        print(
            f'With {confidence:g}% confidence, the accuracy on new images of the same kind is at '
            f'least {accuracy:g}%. The bound is asymptotic, takes the images to be independent, '
            'and does not hold under shift.'
        )
    if any((sample.labels == group.value).any() for group in sample.groups):
        print(f'Note that {ESTIMATE_NOTE}.')
    return {'threshold': reached['threshold'], 'accuracy': accuracy, 'confidence': confidence}


def _scaling_weights(model: nn.Module, classifiers: Sequence[Any]) -> list[str]:
    """Return the names of the weights to which the logits are proportional.

    A classifier says which they are by a method ``logit_scales``. Without it, they are all its
    parameters, as in a linear layer.
    """
    weights: set[nn.Parameter] = set()
    for classifier in classifiers:
        weights.update(getattr(classifier, 'logit_scales', classifier.parameters)())
    return [name for name, weight in model.named_parameters() if weight in weights]


def _comparison(
    samples: Mapping[str, LogitSample], temperatures: Mapping[str, float], unlabelled: Any
) -> str:
    """Lay out each level's scores before and after the temperature."""
    header, rows = [''], []
    for name, sample in samples.items():
        calibrated = sample.scores(temperatures[name], unlabelled)
        for level, before in sample.scores(1, unlabelled).items():
            after = calibrated[level]
            header, row = [''], [f'{name}{level}' if sample.hierarchy else name]
            for key in before:
                header += [f'{key} before', f'{key} after']
                row += [f'{before[key]:.4f}', f'{after[key]:.4f}']
            rows.append(row)
    return text_table(header, rows)


def _save(run: InferenceRun, weights: Mapping[str, Any], record: dict[str, Any], out: Path) -> None:
    images = sorted({*run.metadata.get(FITTED_IMAGES, ()), *identify_images(run.dataset)})
    fields = {'model_spec': run.spec.to_json(), 'calibration': record, FITTED_IMAGES: images}
    meta = {**run.checkpoint.get('meta', {}), 'mmseg_hyp': new_metadata(**run.metadata | fields)}
    meta.setdefault('dataset_meta', run.dataset.metainfo)
    content = io.BytesIO()
    torch.save({'meta': meta, 'state_dict': weights}, content)
    write_outputs({out: content.getvalue()})
