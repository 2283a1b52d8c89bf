"""Fitting the threshold of prediction sets on labels that training has not seen.

Labels that are independent of each other get an exact bound. The pixels of one image are not, so
they get the asymptotic bound over images of :mod:`mmseg_hyp.ops.risk_control`.

Shapes: P labels, N images, S candidate thresholds.

Example:
    >>> densities = torch.arange(1.0, 101)
    >>> fit_set_threshold(densities, coverage=90, confidence=0).threshold
    10.0
    >>> fit_set_threshold(densities, coverage=90, confidence=90).threshold
    6.0
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import bdtr
from torch import Tensor

from mmseg_hyp.errors import InputError
from mmseg_hyp.ops.risk_control import RiskEstimate, check_confidence, fewest_images
from mmseg_hyp.rbc.validation import check_tensor

#: The candidates of a fit to counts, (S,), from the largest set to the smallest. They are 2.3%
#: apart over 40 decades, because a model trained with a Wasserstein loss is very peaked.
THRESHOLDS = np.concatenate([[0], np.logspace(-30, 10, 4001)]).astype(np.float32)
#: More images than this are pooled into so many groups, which are as independent as the images.
_MOST_GROUPS = 1000


@dataclass(frozen=True)
class SetFit:
    """A threshold for :func:`prediction_set`, and what it promises.

    Attributes:
        threshold: The density that a bin needs, as a share of the most probable bin's.
        coverage: The percentage of labels that the sets were asked to hold.
        confidence: The probability, in percent, that they hold at least so many new labels of the
            same kind. It is 0 for a fit without a guarantee.
        reached: The percentage of the fit's own labels that the sets hold.
        why_no_guarantee: The reason, if a confidence was asked for that the labels cannot give.
    """

    threshold: float
    coverage: float
    confidence: float
    reached: float
    why_no_guarantee: str | None = None


def check_coverage(coverage: float, name: str = 'coverage') -> None:
    """Refuse a coverage that is not a percentage above 1 and below 100."""
    if not 1 < coverage < 100:
        raise InputError(f'{name} is in percent and below 100, such as 90; got {coverage}')


def fit_set_threshold(
    densities: Tensor, coverage: float = 90, confidence: float = 90, images: Tensor | None = None
) -> SetFit:
    """Find the largest threshold whose sets hold ``coverage`` percent of new labels.

    If the labels cannot give the guarantee, the result is the fit without one, and says why. If
    too many labels lie beyond the bins for any set, an ``InputError`` is raised.

    Args:
        densities: The :func:`covering_threshold` of each label, of any shape. NaN is left out.
        coverage: In percent.
        confidence: The percentage of fits for which the coverage is to hold. With 0 it holds on
            average: for independent labels, that is split conformal prediction.
        images: A number for the image of each label, in the shape of ``densities``. Without it,
            the labels are taken to be independent.
    """
    check_tensor(densities, 'densities')
    densities = densities.detach().cpu()
    is_labelled = ~densities.isnan()
    if images is not None:
        check_tensor(images, 'images')
        if images.shape != densities.shape:
            raise InputError(
                f'images must have the shape of densities, {tuple(densities.shape)}, got '
                f'{tuple(images.shape)}'
            )
        groups = images.cpu()[is_labelled].unique(return_inverse=True)[1]
        if len(groups) and groups.max() + 1 < len(groups):
            groups %= _MOST_GROUPS
            sizes = groups.bincount()
            parts = densities[is_labelled][groups.argsort()].split(sizes.tolist())
            misses = torch.stack([count_misses(part) for part in parts])
            return fit_set_threshold_to_counts(misses, sizes, coverage, confidence)
    return _fit_independent(densities[is_labelled].double().numpy(), coverage, confidence)


def count_misses(densities: Tensor) -> Tensor:
    """Count the labels that the sets miss at each of ``THRESHOLDS``, (S,).

    The argument is the :func:`covering_threshold` of each label, of any shape. The counts of
    several parts of an image can be added.
    """
    check_tensor(densities, 'densities')
    densities = densities[~densities.isnan()].float()
    candidates = torch.from_numpy(THRESHOLDS).to(densities.device)
    first_miss = torch.bucketize(densities, candidates, right=True)
    return first_miss.bincount(minlength=len(THRESHOLDS) + 1)[:-1].cumsum(0)


def fit_set_threshold_to_counts(
    misses: Tensor, labels: Tensor, coverage: float = 90, confidence: float = 90
) -> SetFit:
    """Do what :func:`fit_set_threshold` does, for more labels than fit in memory.

    Args:
        misses: The :func:`count_misses` of each image, (N, S).
        labels: The number of labels in each image, (N,).
        coverage: In percent.
        confidence: In percent, or 0 for a threshold that just reaches the coverage on these images.
    """
    check_tensor(misses, 'misses')
    check_tensor(labels, 'labels')
    if labels.ndim != 1 or misses.shape != (len(labels), len(THRESHOLDS)):
        raise InputError(
            f'misses must have shape (N, {len(THRESHOLDS)}) and labels (N,), got '
            f'{tuple(misses.shape)} and {tuple(labels.shape)}: stack the count_misses of N images'
        )
    losses, weights = (part[labels > 0].cpu().double().numpy() for part in (misses, labels))
    limit = _allowed_share(coverage, confidence, len(weights))
    risk = losses.sum(0) / weights.sum()
    plain = int((risk <= limit).sum())
    if not plain:
        raise _beyond_the_bins(risk[0], coverage)

    def fit(passing: int, confidence: float, reason: str | None = None) -> SetFit:
        reached = 100 * (1 - float(risk[passing - 1]))
        return SetFit(float(THRESHOLDS[passing - 1]), coverage, confidence, reached, reason)

    if not confidence:
        return fit(plain, 0)
    if len(weights) < (fewest := fewest_images(confidence)):
        return fit(plain, 0, _too_few(confidence, fewest, len(weights), 'labelled images'))
    estimate = RiskEstimate(losses, weights)
    if passing := estimate.passing(limit, confidence):
        return fit(passing, confidence)
    return fit(plain, 0, _too_many_beyond(risk[0], confidence))


def _fit_independent(densities: np.ndarray, coverage: float, confidence: float) -> SetFit:
    """Take an order statistic. The misses below any threshold are binomial."""
    count = len(densities)
    limit = _allowed_share(coverage, confidence, count)
    ranked = np.sort(densities)
    beyond = int((ranked < 0).sum())
    if beyond > limit * count:
        raise _beyond_the_bins(beyond / count, coverage)

    def fit(misses: int, confidence: float, reason: str | None = None) -> SetFit:
        threshold = min(float(ranked[misses]), float(THRESHOLDS[-1]))
        reached = 100 * float((ranked >= threshold).mean())
        return SetFit(threshold, coverage, confidence, reached, reason)

    plain = max(math.floor(limit * (count + 1)) - 1, beyond)
    if not confidence:
        return fit(plain, 0)
    failures = 1 - confidence / 100
    allowed = int((bdtr(np.arange(count), count, limit) <= failures).sum()) - 1
    if allowed >= beyond:
        return fit(allowed, confidence)
    if allowed < 0:
        fewest = math.ceil(math.log(failures) / math.log1p(-limit))
        return fit(plain, 0, _too_few(confidence, fewest, count, 'labels'))
    return fit(plain, 0, _too_many_beyond(beyond / count, confidence))


def _allowed_share(coverage: float, confidence: float, samples: int) -> float:
    """Check a request, and return the share of labels that may be missed."""
    check_coverage(coverage)
    check_confidence(confidence)
    if not samples:
        raise InputError('there is no label to fit the sets on')
    return (100 - coverage) / 100 + 1e-12  # 10 of 100 must not round to more than a tenth.


def _too_few(confidence: float, fewest: int, count: int, noun: str) -> str:
    return f'{confidence:g}% confidence needs at least {fewest} {noun}, and the fit has {count}'


def _too_many_beyond(share: float, confidence: float) -> str:
    return (
        f"{share:.1%} of the labels lie beyond the model's range, which leaves too little margin "
        f'for {confidence:g}% confidence'
    )


def _beyond_the_bins(share: float, coverage: float) -> InputError:
    return InputError(
        f"{share:.1%} of the labels lie beyond the model's range, so no set can hold {coverage:g}% "
        'of them: use a model with a wider range, or ask for a lower coverage'
    )
