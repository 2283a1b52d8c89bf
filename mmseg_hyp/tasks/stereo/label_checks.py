"""Telling whether a disparity map fits its views, by comparing it with their sparse matches."""

import warnings

import numpy as np

from mmseg_hyp.tasks.stereo.view_checks import FEWEST_MATCHES, Matches, Problem

#: A label fits a match within this many working pixels, or within this share of the disparity.
_TOLERANCE, _RELATIVE_TOLERANCE = 1.0, 0.04
#: Labels are in doubt if they fit a smaller share of the matches than this.
_DOUBTFUL_FIT = 0.5
#: A mistake is taken for the cause if undoing it makes this share fit.
_GOOD_FIT = 0.7
#: A match's label is the median within this many pixels, so that sparse labels are found too.
_RADIUS = 2


def label_problem(matches: Matches, truth: np.ndarray) -> Problem | None:
    """Return what is wrong with the disparities (H, W) of a valid pair, if anything can be told."""
    labels = _labels_at(truth, matches.left)
    known = np.isfinite(labels)
    if known.sum() < FEWEST_MATCHES:
        return None
    found = matches.disparities[known]
    labels = labels[known]
    tolerance = np.maximum(_TOLERANCE * matches.reduction, _RELATIVE_TOLERANCE * found)

    def fits(values: np.ndarray) -> np.ndarray:
        return np.abs(values - found) <= tolerance

    as_given = fits(labels)
    # Most of a right view's map fits the left view too, so only the differences can tell.
    at_right = _labels_at(truth, matches.right)[known]
    as_right = fits(at_right)
    for_right = np.sum(as_right & ~as_given)
    for_left = np.sum(as_given & ~as_right & np.isfinite(at_right))
    if for_right >= FEWEST_MATCHES and for_right > 5 * for_left and as_right.mean() >= _GOOD_FIT:
        message = "the disparities are those of the right view: give the left view's"
        return Problem('right', message, is_certain=True, is_of_labels=True)
    if as_given.mean() >= _DOUBTFUL_FIT:
        return None

    factor, offset = np.median(found / labels), np.median(labels - found)
    corrections = {
        'scale': labels * factor,
        'depth': np.median(found * labels) / labels,
        'offset': labels - offset,
        'flipped': _labels_at(truth[::-1], matches.left)[known],
    }
    messages = {
        'scale': f'the disparities are about {1 / max(factor, 1e-9):.3g} times the shifts between '
        'the views, so their scale is wrong',
        'depth': 'the labels seem to be depths, as they fall where the shift between the views '
        'grows: convert them, by disparity = focal length x baseline / depth',
        'offset': f'the disparities differ by {offset:+.1f} px from the shifts between the views: '
        'check whether the views were cropped or shifted',
        'flipped': 'the disparities are upside down: a PFM file stores its bottom row first',
    }
    shares = {kind: fits(values).mean() for kind, values in corrections.items()}
    # In a flat scene several corrections fit, and the first is the most common mistake.
    best = max(shares.values())
    kind = next(kind for kind, share in shares.items() if share >= best - 0.03)
    if best >= _GOOD_FIT:
        return Problem(kind, messages[kind], bool(as_given.mean() < 0.25), is_of_labels=True)
    message = (
        f'the disparities fit only {as_given.mean():.0%} of the points that match between the '
        'views: check that they belong to this pair, and are disparities in pixels'
    )
    return Problem('misfit', message, is_certain=False, is_of_labels=True)


def _labels_at(truth: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the median (M,) of the known labels around each point (M, 2), or NaN."""
    steps = np.arange(-_RADIUS, _RADIUS + 1)
    columns, rows = points.round().astype(int).T
    rows = (rows[:, None, None] + steps[:, None]).clip(0, truth.shape[0] - 1)
    columns = (columns[:, None, None] + steps).clip(0, truth.shape[1] - 1)
    windows = truth[rows, columns].reshape(len(points), steps.size**2)
    with warnings.catch_warnings(action='ignore', category=RuntimeWarning):  # all NaN
        return np.nanmedian(np.where(windows > 0, windows, np.nan), axis=1)
