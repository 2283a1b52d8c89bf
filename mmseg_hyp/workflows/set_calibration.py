"""The part of ``calibrate`` that fits a regression model's prediction sets."""

from collections.abc import Mapping
from typing import Any

import torch

from mmseg_hyp import rbc
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.temperature import LogitSample
from mmseg_hyp.evaluation.threshold import DEFAULT_CONFIDENCE
from mmseg_hyp.utils.tables import text_table

#: In percent.
DEFAULT_COVERAGE = 90


def fit_sets(
    samples: Mapping[str, LogitSample],
    temperatures: Mapping[str, float],
    coverage: float | None,
    confidence: float | None,
) -> dict[str, Any]:
    """Fit each output's threshold, print what it promises, and return what the checkpoint records.

    A coverage or a confidence that the data cannot give is refused if the user asked for it. If it
    is ``None``, its default is given up instead, so that the temperature is still saved.
    """
    asked = coverage or DEFAULT_COVERAGE, DEFAULT_CONFIDENCE if confidence is None else confidence
    fits, rows = {}, []
    for name, sample in samples.items():
        densities = sample.covering_thresholds(temperatures[name])
        try:
            fit = fits[name] = rbc.fit_set_threshold(densities, *asked, sample.images)
        except InputError as error:
            if coverage is None and confidence is None:
                print(f'No prediction sets were fitted, because for {name}, {error}.')
                return {}
            raise InputError(f'for {name}, {error}') from None
        if fit.why_no_guarantee and confidence is not None:
            raise InputError(
                f'for the sets of {name}, {fit.why_no_guarantee}: add images. A confidence of 0 '
                'fits them without a guarantee'
            )
        size = _mean_size(sample, temperatures[name], fit.threshold)
        beyond = 100 * float((densities < 0).float().mean())
        rows.append([name, f'{fit.threshold:.3g}', fit.reached, f'{size:.3g}', beyond])
    header = ['', 'threshold', 'coverage', 'mean size', 'beyond the range']
    print(
        f'Prediction sets for a coverage of {asked[0]:g}%. On the same images, with the size in '
        f"the units of the model's bins and the shares in percent:\n{text_table(header, rows)}"
    )
    for promise in dict.fromkeys(map(_promise, fits, fits.values())):
        print(promise)
    kept = ('threshold', 'coverage', 'confidence')
    return {'sets': {name: {key: getattr(fit, key) for key in kept} for name, fit in fits.items()}}


def _promise(name: str, fit: rbc.SetFit) -> str:
    if fit.confidence:
        return (
            f'With {fit.confidence:g}% confidence, the sets of {name} hold at least '
            f'{fit.coverage:g}% of the labels of new images of the same kind. The bound takes the '
            'images to be independent, and does not hold under shift.'
        )
    reason = f', because {fit.why_no_guarantee}' if fit.why_no_guarantee else ''
    return (
        f'The sets of {name} have no guarantee{reason}. On new images of the same kind, their '
        f'coverage is about as likely to be below {fit.coverage:g}% as above.'
    )


def _mean_size(sample: LogitSample, temperature: float, threshold: float) -> float:
    assert sample.edges is not None
    sizes = []
    for chunk in sample.chunks(temperature):
        probs = chunk.probabilities[0]
        members = rbc.prediction_set(probs, sample.edges, threshold, 0, validate_args=False)
        sizes.append(rbc.set_size(members, sample.edges, 0))
    return float(torch.cat(sizes).mean())
