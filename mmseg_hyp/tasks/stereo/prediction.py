"""A stereo model's prediction for one pair."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from mmseg_hyp.reporting.prediction import Prediction
from mmseg_hyp.tasks.stereo.examples import StereoExample
from mmseg_hyp.tasks.stereo.pictures import draw_stereo


class Disparity(Prediction):
    """Disparities and their uncertainty, as maps (H, W) of the left image.

    Attributes:
        disparity: In pixels.
        entropy: In nats.
        deviation: The standard deviation of each pixel's bins, in pixels.
        pixels: The (x, y) whose distributions are saved; by default, three of rising uncertainty.
    """

    def __init__(self, sample: Mapping[str, Any]) -> None:
        self._sample, self._maps = sample, sample['distributions'].maps()
        self.disparity, self.entropy, variance = (
            self._maps[key].cpu().numpy() for key in ('disparity', 'entropy', 'variance')
        )
        self.deviation = sample['distributions'].bin_width * np.sqrt(variance)
        self.pixels: Sequence[Sequence[int]] = ()

    def select_pixels(self, pixels: Sequence[Sequence[int]]) -> None:
        self.pixels = pixels

    def at(self, x: int, y: int) -> tuple[np.ndarray, np.ndarray]:
        """One pixel's probabilities (K,), and the disparity at which each lies."""
        probs, positions = self._sample['distributions'].at(x, y)
        return probs.cpu().numpy(), positions.cpu().numpy()

    def pictures(self) -> dict[str, Image.Image]:
        arrays = {f'{key}.pfm': getattr(self, key) for key in ('disparity', 'entropy', 'deviation')}
        arrays['overview.png'] = draw_stereo(self._example())
        return {name: Image.fromarray(values) for name, values in arrays.items()}

    def summary(self) -> dict[str, Any]:
        return {
            'pixels': [
                {
                    'x': probe.x,
                    'y': probe.y,
                    'disparities': probe.positions.tolist(),
                    'probabilities': probe.probs.tolist(),
                }
                for probe in self._example().probes
            ]
        }

    def _example(self) -> StereoExample:
        example = StereoExample.of(self._sample, self._maps, self.pixels)
        self.pixels = [(probe.x, probe.y) for probe in example.probes]  # Choosing them is slow.
        return example
