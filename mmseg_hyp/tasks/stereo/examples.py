"""What a picture of one pair shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

#: Unless pixels are chosen, those at these quantiles of the variance are shown.
_QUANTILES = (0.25, 0.9, 0.99)


@dataclass(frozen=True)
class Probe:
    """One pixel's probabilities (K,), and the disparity at which each lies."""

    x: int
    y: int
    probs: np.ndarray
    positions: np.ndarray


@dataclass(frozen=True)
class StereoExample:
    """The left image (H, W, 3), maps (H, W), and some pixels. ``truth`` is NaN where unknown."""

    path: str
    left: np.ndarray
    truth: np.ndarray
    disparity: np.ndarray
    entropy: np.ndarray
    probes: list[Probe]

    @classmethod
    def of(
        cls,
        sample: Mapping[str, Any],
        maps: Mapping[str, Tensor],
        pixels: Sequence[Sequence[int]] = (),
    ) -> 'StereoExample':
        """``sample`` is one of a model's predictions, with its ``maps``. Pixels are (x, y)."""
        disparity, entropy, variance = (
            maps[key].cpu().numpy() for key in ('disparity', 'entropy', 'variance')
        )
        truth = sample['truth'].cpu().numpy() if 'truth' in sample else disparity * np.nan
        if not pixels:
            known = np.isfinite(truth)
            rows, columns = np.nonzero(known if known.any() else ~known)
            ranked = variance[rows, columns].argsort()
            chosen = [ranked[int(share * len(ranked))] for share in _QUANTILES]
            pixels = [(int(columns[index]), int(rows[index])) for index in chosen]
        probes = [
            Probe(x, y, *(part.cpu().numpy() for part in sample['distributions'].at(x, y)))
            for x, y in pixels
        ]
        left = sample['left'].permute(1, 2, 0).cpu().numpy()
        return cls(sample.get('img_path', ''), left, truth, disparity, entropy, probes)
