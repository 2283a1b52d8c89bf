"""The data that the picture of one stereo pair shows.

Shapes: K bins, H x W pixels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

#: Unless pixels are chosen, those at these quantiles of the variance are shown.
_QUANTILES = (0.25, 0.9, 0.99)


@dataclass(frozen=True)
class PixelDistribution:
    """The predicted distribution of one pixel.

    Attributes:
        x: The pixel's column.
        y: The pixel's row.
        probs: The probability of each bin, of shape (K,).
        positions: The disparity of each bin in pixels, of shape (K,).
        intervals: The ends of its prediction set's intervals, of shape (intervals, 2), if any.
    """

    x: int
    y: int
    probs: np.ndarray
    positions: np.ndarray
    intervals: np.ndarray | None = None


@dataclass(frozen=True)
class StereoExample:
    """The prediction for one pair, as NumPy arrays.

    Attributes:
        path: The path of the left image.
        left: The left RGB image, of shape (H, W, 3).
        truth: The true disparities in pixels, of shape (H, W), with NaN where they are unknown.
        disparity: The predicted disparities in pixels, of shape (H, W).
        entropy: The entropy of each pixel in nats, of shape (H, W).
        probes: The distributions of a few pixels.
        set_size: The size of each prediction set in pixels, of shape (H, W), if there are sets.
        interval_count: The number of each set's intervals, likewise.
    """

    path: str
    left: np.ndarray
    truth: np.ndarray
    disparity: np.ndarray
    entropy: np.ndarray
    probes: list[PixelDistribution]
    set_size: np.ndarray | None = None
    interval_count: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        sample: Mapping[str, Any],
        maps: Mapping[str, Tensor],
        pixels: Sequence[Sequence[int]] = (),
    ) -> 'StereoExample':
        """Build an example from a prediction.

        Args:
            sample: One of the dicts that ``StereoEstimator`` predicts.
            maps: The result of ``sample['distributions'].maps()``.
            pixels: The (x, y) of the pixels whose distributions to keep. By default, three pixels
                of increasing variance are chosen.
        """
        disparity = maps['disparity'].cpu().numpy()
        entropy = maps['entropy'].cpu().numpy()
        truth = sample['truth'].cpu().numpy() if 'truth' in sample else disparity * np.nan
        if not pixels:
            pixels = _choose_pixels(maps['variance'].cpu().numpy(), truth)
        probes = []
        for x, y in pixels:
            parts = *sample['distributions'].at(x, y), sample['distributions'].intervals_at(x, y)
            arrays = [part.cpu().numpy() for part in parts if part is not None]
            probes.append(PixelDistribution(x, y, *arrays))
        left = sample['left'].permute(1, 2, 0).cpu().numpy()
        sets = [maps[key].cpu().numpy() for key in ('set_size', 'interval_count') if key in maps]
        return cls(sample.get('img_path', ''), left, truth, disparity, entropy, probes, *sets)


def _choose_pixels(variance: np.ndarray, truth: np.ndarray) -> list[tuple[int, int]]:
    """Return the (x, y) at each quantile of the variance, among labelled pixels if any exist."""
    candidates = np.isfinite(truth)
    if not candidates.any():
        candidates = np.ones_like(candidates)
    rows, columns = np.nonzero(candidates)
    order = variance[rows, columns].argsort()
    chosen = [order[int(quantile * len(order))] for quantile in _QUANTILES]
    return [(int(columns[index]), int(rows[index])) for index in chosen]
