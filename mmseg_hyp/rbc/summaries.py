"""Summaries and scores of distributions over bins, in the units of the values.

A bin's mass is spread evenly over its width, around its position. A width of 0 makes it a point,
as for an open end bin or a bin with a predicted offset. On a circle, the bins are equally wide, and
``period`` is the length of a full turn.

Shapes: K bins, M labels per sample. Both are always the last dimension here.
"""

import math

import torch
from torch import Tensor

from mmseg_hyp.ops.precision import without_autocast


def wrap(differences: Tensor, period: float | Tensor) -> Tensor:
    """Return the shorter way round a circle, from minus to plus half a ``period``."""
    return differences - period * (differences / period).round()


def mean(probs: Tensor, positions: Tensor, period: float | Tensor | None = None) -> Tensor:
    """Return the expected value. On a circle, that is the direction of the mean unit vector."""
    if period is None:
        # The probabilities' sum is rounded, which would shift a mean that is far from 0.
        origin = positions[..., positions.shape[-1] // 2]
        return origin + (probs * (positions - origin.unsqueeze(-1))).sum(-1)
    radians = 2 * math.pi / period
    angles = positions * radians
    return torch.atan2((probs * angles.sin()).sum(-1), (probs * angles.cos()).sum(-1)) / radians


def median(
    probs: Tensor, positions: Tensor, widths: Tensor, period: float | Tensor | None = None
) -> Tensor:
    """Return the value with half of the mass on each side, which has the least absolute error.

    A circle is cut opposite the bin that has the least expected distance from the others.
    """
    count = probs.shape[-1]
    positions, widths = positions.expand_as(probs), widths.expand_as(probs)
    if period is not None:
        bins = torch.arange(count, device=probs.device)
        with without_autocast(probs.device):
            distances = probs @ wrap(bins.unsqueeze(1) - bins, count).abs().to(probs.dtype)
        order = (distances.argmin(-1, keepdim=True) + bins - count // 2) % count
        probs, positions = probs.gather(-1, order), positions.gather(-1, order)
    cdf = probs.cumsum(-1)
    middle = (cdf < 0.5).sum(-1, keepdim=True).clamp_max(count - 1)
    past_centre = 0.5 - (cdf.gather(-1, middle) - 0.5) / probs.gather(-1, middle)
    return (positions.gather(-1, middle) + past_centre * widths.gather(-1, middle)).squeeze(-1)


def deviation(
    probs: Tensor, positions: Tensor, widths: Tensor, period: float | Tensor | None = None
) -> Tensor:
    """Return the root of the mean squared distance from the mean, the shorter way on a circle."""
    distances = positions - mean(probs, positions, period).unsqueeze(-1)
    if period is not None:
        distances = wrap(distances, period)
    return (probs * (distances.square() + widths.square() / 12)).sum(-1).sqrt()


def ranked_probability_score(
    probs: Tensor,
    positions: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    widths: Tensor | None = None,
    period: float | Tensor | None = None,
) -> Tensor:
    """Compute the CRPS as E|X - Y| - E|X - X'| / 2 - E|Y - Y'| / 2, in the units of ``values``.

    X and X' are drawn from the prediction, and Y and Y' from a sample's labels. On a line, this is
    the integral of the squared difference between the two cumulative distributions.

    Args:
        probs: The probabilities, (..., K).
        positions: The rising positions of the bins, (K,) or (..., K).
        values: The labels, (..., M), with NaN for a missing one.
        weights: The weights of the labels. By default they are equal.
        widths: The widths of the bins, (K,). By default, each bin's mass is a point.
        period: The length of the circle, if the values are angles.

    Returns:
        The score of each sample, which is NaN if it has no label.
    """
    known = values.isfinite()
    shares = known.to(probs.dtype) if weights is None else weights.where(known, 0)
    shares = shares / shares.sum(-1, keepdim=True)
    values = values.where(known, 0)

    def distance(differences: Tensor) -> Tensor:
        return (differences if period is None else wrap(differences, period)).abs()

    def to_label(value: Tensor) -> Tensor:
        gaps = distance(positions - value.unsqueeze(-1))
        if widths is not None:
            # The distance has a kink at the label, and on a circle another opposite to it.
            kinks = (widths / 2 - gaps).relu().square()
            if period is not None:
                kinks = kinks - (widths / 2 - (period / 2 - gaps)).relu().square()
            gaps = gaps + kinks / widths.where(widths > 0, 1)
        return (probs * gaps).sum(-1)

    score = (shares * torch.stack([to_label(value) for value in values.unbind(-1)], -1)).sum(-1)
    if values.shape[-1] > 1:
        pairs = shares.unsqueeze(-1) * shares.unsqueeze(-2)
        gaps = distance(values.unsqueeze(-1) - values.unsqueeze(-2))
        score = score - (pairs * gaps).sum((-1, -2)) / 2
    if period is None:
        below = probs.cumsum(-1)[..., :-1]
        score = score - (below * (1 - below) * positions.diff()).sum(-1)
        return score if widths is None else score - (probs.square() * widths).sum(-1) / 6
    gaps = distance(positions.unsqueeze(1) - positions)
    if widths is not None:
        kinks = (widths - gaps).relu() ** 3 - (widths - (period / 2 - gaps)).relu() ** 3
        gaps = gaps + kinks / (3 * widths.square())
    with without_autocast(probs.device):
        return score - ((probs @ gaps.to(probs.dtype)) * probs).sum(-1) / 2
