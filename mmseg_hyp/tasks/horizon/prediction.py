"""A horizon model's prediction for one image."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image

from mmseg_hyp import rbc
from mmseg_hyp.reporting.prediction import Prediction
from mmseg_hyp.tasks.horizon.geometry import PARAMETERS
from mmseg_hyp.tasks.horizon.metric import LineResult
from mmseg_hyp.tasks.horizon.pictures import draw_horizon

_SET_NAMES = ('alpha_degrees', 'rho_pixels')


@dataclass(frozen=True)
class Horizon(Prediction):
    """A line -x sin(alpha) + y cos(alpha) = rho, from the image's centre with y up.

    Attributes:
        image: RGB, (H, W, 3).
        result: The line and its distributions, in the model's square.
        edges: (2, K + 1). Those of rho are shares of the image's short side.
        fits: The ``threshold``, ``coverage`` and ``confidence`` of each parameter's sets.
    """

    image: np.ndarray
    result: LineResult
    edges: np.ndarray
    fits: Mapping[str, Mapping[str, float]] = field(default_factory=dict)

    @property
    def probs(self) -> np.ndarray:
        """(2, K), for alpha and rho."""
        return self.result.probs

    @property
    def line(self) -> tuple[float, float]:
        """Alpha in radians, and rho in pixels."""
        alpha, rho = self.result.in_image(self.result.prediction).tolist()
        return alpha, rho

    @property
    def end_points(self) -> np.ndarray:
        """The x and y (2, 2) of the line at the photo's left and right borders.

        They count pixels from the top left of the upright photo. A line that is steeper than 45
        degrees ends at the top and bottom borders.
        """
        return self.result.end_points

    @property
    def spread(self) -> tuple[float, float]:
        """The standard deviations of alpha in radians, and of rho in pixels."""
        alpha, rho = self.result.spread.tolist()
        return alpha, rho * float(self.result.units[1])

    @property
    def sets(self) -> dict[str, list[tuple[float, float]]]:
        """The intervals that should hold the truth, as ``'alpha_degrees'`` and ``'rho_pixels'``.

        Two modes give two intervals. The dictionary is empty unless ``calibrate`` fitted sets.
        """
        if self.result.sets is None:
            return {}
        edges = torch.from_numpy(self.edges)
        return {name: self.result.intervals(index, edges) for index, name in enumerate(_SET_NAMES)}

    def pictures(self) -> dict[str, Image.Image]:
        picture = draw_horizon(self.result, torch.from_numpy(self.edges), self.image)
        return {'horizon.png': Image.fromarray(picture)}

    def summary(self) -> dict[str, Any]:
        units = (1, min(self.image.shape[:2]))
        summary: dict[str, Any] = {'end_points': self.end_points.tolist()}
        if sets := self.sets:
            summary['sets'] = {
                key: {
                    'intervals': [with_open_ends(interval) for interval in sets[key]],
                    'coverage': self.fits[name]['coverage'],
                    'confidence': self.fits[name]['confidence'],
                }
                for key, name in zip(_SET_NAMES, PARAMETERS, strict=True)
            }
        for position, name in enumerate(PARAMETERS):
            probs, edges = torch.from_numpy(self.probs[position]), self.edges[position]
            centres = units[position] * rbc.bin_centres(torch.from_numpy(edges))
            summary[name] = {
                'value': self.line[position],
                'spread': self.spread[position],
                'entropy': rbc.entropy(probs).item(),
                'bin_centres': centres.tolist(),
                'probabilities': probs.tolist(),
            }
        return summary


def with_open_ends(values: Iterable[float]) -> list[float | None]:
    """Replace infinite values by ``None``, because JSON has none."""
    return [value if math.isfinite(value) else None for value in values]
