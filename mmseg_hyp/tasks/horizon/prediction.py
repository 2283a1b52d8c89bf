"""A horizon model's prediction for one image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from mmseg_hyp import rbc
from mmseg_hyp.reporting.prediction import Prediction
from mmseg_hyp.tasks.horizon.geometry import PARAMETERS
from mmseg_hyp.tasks.horizon.metric import LineResult
from mmseg_hyp.tasks.horizon.pictures import draw_horizon


@dataclass(frozen=True)
class Horizon(Prediction):
    """A line -x sin(alpha) + y cos(alpha) = rho, from the image's centre with y up.

    Attributes:
        image: RGB, (H, W, 3).
        result: The line and its distributions, in the model's square.
        edges: (2, K + 1). Those of rho are shares of the image's short side.
    """

    image: np.ndarray
    result: LineResult
    edges: np.ndarray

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

    def pictures(self) -> dict[str, Image.Image]:
        picture = draw_horizon(self.result, torch.from_numpy(self.edges), self.image)
        return {'horizon.png': Image.fromarray(picture)}

    def summary(self) -> dict[str, Any]:
        units = (1, min(self.image.shape[:2]))
        parts = zip(PARAMETERS, self.line, self.probs, self.edges, units, strict=True)
        parameters = {
            name: {
                'value': value,
                'entropy': rbc.entropy(torch.from_numpy(probs)).item(),
                'bin_centres': (unit * rbc.bin_centres(torch.from_numpy(edges))).tolist(),
                'probabilities': probs.tolist(),
            }
            for name, value, probs, edges, unit in parts
        }
        return {'end_points': self.end_points.tolist(), **parameters}
