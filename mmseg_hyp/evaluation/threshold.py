"""Choosing the back-off threshold for an accuracy, with a guarantee for new images."""

import functools
import operator
from collections.abc import Iterable

import numpy as np

from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.backoff import STEPS, BackoffCounts
from mmseg_hyp.evaluation.temperature import LogitSample
from mmseg_hyp.ops.risk_control import RiskEstimate, check_confidence, fewest_images

#: In percent.
DEFAULT_CONFIDENCE = 90
#: More images than this are pooled into so many sets, which are as independent as the images.
_MOST_SETS = 1000
_NO_GUARANTEE = 'A confidence of 0 fits the threshold without a guarantee'


def check_request(accuracy: float | None, confidence: float, prefix: str = '') -> None:
    """Refuse values that are no percentages. Messages put ``prefix`` before their names."""
    if accuracy is not None and not 1 < accuracy <= 100:
        raise InputError(f'{prefix}accuracy is in percent, such as 95; got {accuracy}')
    check_confidence(confidence, f'{prefix}confidence')
    if accuracy == 100 and confidence:
        raise InputError(
            f'no number of images can guarantee an accuracy of 100%: ask for less. {_NO_GUARANTEE}'
        )


def require_images(images: int, confidence: float) -> None:
    """Refuse a guarantee on too few images."""
    if confidence and images < (needed := fewest_images(confidence)):
        raise InputError(
            f'a guarantee with {confidence:g}% confidence needs at least {needed} labelled images, '
            f'and the fit has {images}: add images. {_NO_GUARANTEE}'
        )


def fit_threshold(
    sample: LogitSample, temperature: float, accuracy: float, confidence: float
) -> dict[str, float]:
    """Find the lowest back-off threshold that reaches ``accuracy`` percent on new images.

    Args:
        sample: Pixels, with the image of each.
        temperature: What the logits are divided by.
        accuracy: In percent.
        confidence: The percentage of samples for which the threshold is to hold on new images.
            With 0, the threshold only reaches the accuracy on this sample.

    Returns:
        The ``threshold``, with the ``accuracy`` and the ``specificity`` that it has on the sample.
    """

    def count(pixels: LogitSample) -> BackoffCounts:
        return functools.reduce(operator.add, map(BackoffCounts.of, pixels.chunks(temperature)))

    total = count(sample)
    threshold = _fitted_threshold(total, sample, accuracy)
    if confidence:
        require_images(sample.image_count, confidence)
        images = map(count, sample.by_image(_MOST_SETS))
        threshold = guaranteed_threshold(total, images, accuracy, confidence)
    return total.at(threshold)


def guaranteed_threshold(
    total: BackoffCounts, images: Iterable[BackoffCounts], accuracy: float, confidence: float
) -> float:
    """Return the lowest threshold that passes, given each image's counts and their sum."""
    errors, pixels = zip(*((total.errors_in(image), image.pixels) for image in images), strict=True)
    # The threshold 1 answers "anything" throughout, so the tests start one step below it.
    estimate = RiskEstimate(np.array(errors)[:, STEPS - 1 :: -1], np.array(pixels))
    limit = 1 - accuracy / 100
    if passing := estimate.passing(limit, confidence):
        return (STEPS - passing) / STEPS
    needed = estimate.images_needed(limit, confidence, 1)
    advice = f'fit on about {needed} such images, or ask' if needed else 'ask'
    raise InputError(
        f'these images differ too much to guarantee {accuracy:g}% with {confidence:g}% confidence '
        f'at any threshold: {advice} for a lower accuracy. {_NO_GUARANTEE}'
    )


def _fitted_threshold(counts: BackoffCounts, sample: LogitSample, accuracy: float) -> float:
    """Return the lowest threshold that reaches the accuracy on the sample itself."""
    threshold = counts.threshold_for(accuracy)
    if threshold is not None and threshold < 1:
        return threshold
    if sample.hierarchy and (groups := counts.groups_without_finer_labels(sample.hierarchy)):
        raise InputError(
            f'no threshold can be shown to reach {accuracy}%, because the labels never tell which '
            f'class a pixel of {", ".join(groups)} has: add some images with class labels, or '
            'calibrate without an accuracy'
        )
    if threshold is None:
        best_accuracy = counts.curve()[0].max()
        raise InputError(f'no threshold reaches {accuracy}%: the most is {best_accuracy:.3f}%')
    raise InputError(
        f'only the bound of the threshold, 1, reaches {accuracy}%, and back-off would then '
        'answer "anything" throughout: ask for a lower accuracy'
    )
