"""Recognising whether horizon labels count pixels from the top left or from the centre.

No single row settles it, because a horizon may lie outside its image, and so may its two points.
Each row therefore votes for the origin under which it is more plausible.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mmseg_hyp.tasks.horizon.geometry import line_through

#: The tolerance in pixels. It covers rounding, and coordinates that start at a pixel's corner, at
#: its centre or at 1.
_MARGIN = 1.5
#: At least this fraction of the rows must vote for an origin that the reader does not expect.
_MIN_FRACTION = 0.2
#: The top left must also get at least this many times as many votes as the centre.
_MIN_RATIO = 3
#: Negative x is typical of centred labels, so a file that has any needs this many votes.
_MIN_VOTES_WITH_NEGATIVE_X = 5
#: From this many rows on, it is suspicious that no horizon is below the centre.
_MIN_ROWS_WITHOUT_NEGATIVE_Y = 10


def looks_top_left(points: Sequence[np.ndarray], shapes: Sequence[tuple[int, int]]) -> bool:
    """Return whether labels seem to be measured from the top left.

    Args:
        points: For each image, the x and y of two points on its horizon, in pixels and of shape (2,
            2).
        shapes: The height and width of each image.

    Example:
        >>> looks_top_left([np.array([[0, 200], [639, 210]])], [(480, 640)])
        True
        >>> looks_top_left([np.array([[-320, 40], [320, 30]])], [(480, 640)])
        False
    """
    if _may_all_be_top_left(points, shapes):
        return True
    votes = Counter(
        _vote(pair, *shape)
        for pair, shape in zip(points, shapes, strict=True)
        if np.isfinite(pair).all() and (pair[0] != pair[1]).any()
    )
    has_negative_x = any((pair[:, 0] < -_MARGIN).any() for pair in points)
    min_votes = _MIN_VOTES_WITH_NEGATIVE_X if has_negative_x else 1
    needed = max(min_votes, _MIN_FRACTION * votes.total(), _MIN_RATIO * votes['centre'])
    return votes['top-left'] >= needed


def looks_centred(points: Sequence[np.ndarray], shapes: Sequence[tuple[int, int]]) -> bool:
    """Return whether labels, each of two distinct points, seem to be measured from the centre.

    Example:
        >>> looks_centred([np.array([[-320, 40], [320, 30]])], [(480, 640)])
        True
        >>> looks_centred([np.array([[100, 40], [200, 30]])], [(480, 640)])
        False
    """
    votes: Counter[str | None] = Counter()
    for pair, shape in zip(points, shapes, strict=True):
        is_symmetric = pair[:, 0].min() < -_MARGIN and abs(pair[:, 0].mean()) <= _MARGIN
        votes['centre' if is_symmetric else _vote(pair, *shape)] += 1
    return votes['centre'] >= max(1, _MIN_FRACTION * votes.total(), votes['top-left'])


def _may_all_be_top_left(points: Sequence[np.ndarray], shapes: Sequence[tuple[int, int]]) -> bool:
    """Return whether every y of many rows is a row of its image, which fits both origins."""
    return len(points) >= _MIN_ROWS_WITHOUT_NEGATIVE_Y and all(
        pair[:, 1].min() >= 0 and pair[:, 1].max() <= height
        for pair, (height, _) in zip(points, shapes, strict=True)
    )


def _vote(points: np.ndarray, height: int, width: int) -> str | None:
    """Return the origin that one row suggests, trying the strongest evidence first."""
    half_size = np.array([width, height]) / 2
    from_middle = points - half_size  # if the points count from the top left
    x = points[:, 0]
    if abs(from_middle[:, 0].mean()) <= _MARGIN:
        return 'top-left'  # for example, the points are on the left and right borders
    if x.min() < -_MARGIN and np.abs(x).max() <= half_size[0] + _MARGIN:
        return 'centre'
    for fits in (_line_crosses_image, _points_are_in_image):
        fits_centre, fits_top_left = fits(points, half_size), fits(from_middle, half_size)
        if fits_centre != fits_top_left:
            return 'centre' if fits_centre else 'top-left'
    return None


def _line_crosses_image(centred: np.ndarray, half_size: np.ndarray) -> bool:
    line = np.abs(line_through(centred[0], centred[1]))
    return bool(line[2] <= line[:2] @ half_size)


def _points_are_in_image(centred: np.ndarray, half_size: np.ndarray) -> bool:
    return bool((np.abs(centred) <= half_size + _MARGIN).all())
