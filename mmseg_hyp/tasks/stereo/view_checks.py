"""Telling from sparse matches whether two views are a rectified pair, in the right order.

Shapes: H x W pixels, and M matches. Too few matches, as on a blank wall, give no verdict.

Example:
    >>> scene = np.random.default_rng(0).integers(0, 256, (30, 50, 3), np.uint8)
    >>> scene = cv2.resize(scene, (300, 180))
    >>> matches = match_views(scene[:, :-20], scene[:, 20:])
    >>> matches.problem(), matches.share_beyond(16), matches.share_beyond(32)
    (None, 1.0, 0.0)
    >>> match_views(scene[:, 20:], scene[:, :-20]).problem().kind
    'swapped'
"""

from dataclasses import dataclass

import cv2
import numpy as np

#: No verdict rests on fewer matches than this.
FEWEST_MATCHES = 30
#: Larger views are reduced to this many pixels, which bounds the time.
_WORKING_PIXELS = 400_000
_MOST_CORNERS = 2000
#: A corner's descriptor needs this many pixels around it.
_BORDER = 16
#: The best match must be this much closer than the second, which rules out repeated patterns.
_DISTANCE_RATIO = 0.8
#: A match is kept if ``_SUPPORT`` of its ``_NEIGHBOURS`` nearest ones moved as it did.
_NEIGHBOURS, _SUPPORT = 8, 3
#: Median vertical offsets, in working pixels. The real pairs that were measured reach 0.4.
_DOUBTFUL_OFFSET, _CERTAIN_OFFSET = 1.5, 4.0


@dataclass(frozen=True)
class Problem:
    """What is wrong with a pair.

    Attributes:
        kind: A short name, such as ``'swapped'``, ``'unrectified'`` or ``'same'``.
        message: A clause that says what was found and what to do. It names no file.
        is_certain: Whether the pair should be refused. Otherwise it deserves a warning.
        is_of_labels: Whether it lies in the disparities, and not in the views.
    """

    kind: str
    message: str
    is_certain: bool
    is_of_labels: bool = False


@dataclass(frozen=True)
class Matches:
    """Corners of the left view that were found again in the right view.

    Attributes:
        left: Their (x, y) in the left view, of shape (M, 2), in pixels of the given views.
        right: Their (x, y) in the right view, likewise.
        corners: The number of corners that were tried, in the view that has fewer.
        reduction: The pixels of the given views to one pixel of those that were matched.
        is_identical: Whether the views are equal in every pixel.
    """

    left: np.ndarray
    right: np.ndarray
    corners: int = 0
    reduction: float = 1.0
    is_identical: bool = False

    def __len__(self) -> int:
        return len(self.left)

    @property
    def disparities(self) -> np.ndarray:
        """The disparity (M,) of each match, in pixels."""
        return self.left[:, 0] - self.right[:, 0]

    def share_beyond(self, max_disparity: float) -> float | None:
        """Estimate the share of disparities from ``max_disparity`` up, if there are enough matches.

        It is a share of corners, from 0 to 1, so surfaces without texture are missing from it.
        """
        if len(self) < FEWEST_MATCHES:
            return None
        return float(np.mean(self.disparities >= max_disparity))

    def problem(self) -> Problem | None:
        """Return what is wrong with the views, if anything can be told."""
        if self.is_identical:
            message = 'the left and right views are the same picture: give one of each camera'
            return Problem('same', message, is_certain=True)
        if len(self) < FEWEST_MATCHES:
            if self.corners < 500 or len(self) >= 5:
                return None
            message = 'the views have almost nothing in common: check that they are of one pair'
            return Problem('unrelated', message, is_certain=False)
        return self._vertical_problem() or self._horizontal_problem()

    def _vertical_problem(self) -> Problem | None:
        offset = float(np.median(np.abs(self.left[:, 1] - self.right[:, 1])))
        if offset < _DOUBTFUL_OFFSET * self.reduction:
            return None
        message = (
            f'the views are not rectified, as matching points lie {offset:.1f} px apart vertically '
            'and not in the same row: rectify them, for example with cv2.stereoRectify'
        )
        return Problem('unrectified', message, offset >= _CERTAIN_OFFSET * self.reduction)

    def _horizontal_problem(self) -> Problem | None:
        shifts = self.disparities / self.reduction
        if np.median(np.abs(shifts)) < 0.15 and np.mean(np.abs(shifts) < 0.5) > 0.9:
            # A scene that is far away for its baseline looks like this too.
            message = 'the views show no parallax: check that they are not the same picture twice'
            return Problem('same', message, is_certain=False)
        negative, positive = float(np.mean(shifts < -1)), float(np.mean(shifts > 1))
        if negative >= 0.5 and positive <= 0.1:
            message = (
                f'the left and right views seem to be swapped, as {negative:.0%} of the matching '
                'points have a negative disparity: exchange them'
            )
            return Problem('swapped', message, is_certain=negative >= 0.9)
        if negative >= 0.25:
            message = (
                f'{negative:.0%} of the matching points have a negative disparity, which a model '
                'cannot predict: rectify the views so that distant points have a disparity of 0'
            )
            return Problem('negative', message, is_certain=False)
        return None


def match_views(left: np.ndarray, right: np.ndarray) -> Matches:
    """Match the corners of two RGB views (H, W, 3) of one size and of type uint8."""
    height, width = left.shape[:2]
    reduction = max((height * width / _WORKING_PIXELS) ** 0.5, 1)
    size = round(width / reduction), round(height / reduction)
    none = np.zeros((0, 2), np.float32)
    # Two blank frames are equal too, and may well be a pair.
    if np.array_equal(left, right):
        return Matches(none, none, is_identical=bool(np.ptp(left, axis=(0, 1)).any()))
    if min(size) <= 2 * _BORDER:
        return Matches(none, none)

    greys = [_grey(view, size) for view in (left, right)]
    (left_points, left_codes), (right_points, right_codes) = map(_describe_corners, greys)
    corners = min(len(left_points), len(right_points))
    if corners < FEWEST_MATCHES:
        return Matches(none, none, corners)
    left_indices, right_indices = _match_codes(left_codes, right_codes)
    starts, ends = left_points[left_indices], right_points[right_indices]
    if len(starts) <= _NEIGHBOURS:
        return Matches(none, none, corners)
    ends = _refine(greys, starts, ends)
    kept = _has_support(starts, ends)
    factors = np.array([width / size[0], height / size[1]])
    starts, ends = ((points[kept] + 0.5) * factors - 0.5 for points in (starts, ends))
    return Matches(starts, ends, corners, reduction)


def _grey(view: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Reduce a view, and equalise it, so that the exposure of the two makes no difference."""
    grey = cv2.cvtColor(np.ascontiguousarray(view), cv2.COLOR_RGB2GRAY)
    return cv2.equalizeHist(cv2.resize(grey, size, interpolation=cv2.INTER_AREA))


def _describe_corners(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spread corners (N, 2) and their upright ORB descriptors (N, 32)."""
    spacing = max(0.5 * (grey.size / _MOST_CORNERS) ** 0.5, 3)
    found = cv2.goodFeaturesToTrack(grey, _MOST_CORNERS, 0.002, spacing)
    points = [] if found is None else found.reshape(-1, 2).tolist()
    orb = cv2.ORB.create(nlevels=1, edgeThreshold=_BORDER)
    kept, codes = orb.compute(grey, [cv2.KeyPoint(x, y, 31, 0) for x, y in points])
    return np.array([point.pt for point in kept], np.float32), codes


def _match_codes(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the descriptors that are clearly each other's nearest."""
    # For vectors of signs, the Hamming distance follows from the dot product.
    signs = [2 * np.unpackbits(codes, axis=1).astype(np.float32) - 1 for codes in (left, right)]
    distances = signs[0].shape[1] - signs[0] @ signs[1].T
    rows, nearest = np.arange(len(left)), distances.argmin(1)
    best = distances[rows, nearest]
    is_mutual = best <= distances.min(0)[nearest]
    distances[rows, nearest] = np.inf
    kept = is_mutual & (best < _DISTANCE_RATIO * distances.min(1))
    return rows[kept], nearest[kept]


def _refine(greys: list[np.ndarray], starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Move each end to a fraction of a pixel, unless it then leaves its corner."""
    refined, found, _ = cv2.calcOpticalFlowPyrLK(
        greys[0],
        greys[1],
        starts,
        ends.copy(),
        winSize=(11, 11),
        maxLevel=0,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    is_close = found.ravel().astype(bool) & (np.abs(refined - ends).max(1) <= 3)
    return np.where(is_close[:, None], refined, ends)


def _has_support(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Tell which matches move as their neighbours do. Wrong ones go anywhere."""
    positions, shifts = starts @ [1, 1j], (ends - starts) @ [1, 1j]
    distances = np.abs(positions[:, None] - positions)
    np.fill_diagonal(distances, np.inf)
    nearest = np.argpartition(distances, _NEIGHBOURS - 1)[:, :_NEIGHBOURS]
    tolerance = 2 + 0.1 * np.take_along_axis(distances, nearest, 1)
    return (np.abs(shifts[nearest] - shifts[:, None]) <= tolerance).sum(1) >= _SUPPORT
