"""What a prediction is, and those of the horizon and stereo models."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from mmseg_hyp import rbc
from mmseg_hyp.tasks.horizon.geometry import PARAMETERS
from mmseg_hyp.tasks.horizon.metric import LineResult
from mmseg_hyp.tasks.horizon.pictures import draw_horizon
from mmseg_hyp.tasks.stereo.examples import StereoExample
from mmseg_hyp.tasks.stereo.pictures import draw_stereo
from mmseg_hyp.utils.files import write_text

SUMMARY = 'prediction.json'
_SAVING: dict[str, Any] = {'.jpg': {'quality': 90}, '.png': {'compress_level': 1}}


class Prediction:
    def pictures(self) -> Mapping[str, Image.Image]:
        """Maps and drawings, by file name."""
        raise NotImplementedError

    def summary(self) -> dict[str, Any]:
        """What is not a picture, as plain values."""
        raise NotImplementedError

    def save(self, folder: str | os.PathLike[str], **fields: Any) -> None:
        """Write the pictures, and the summary with any more ``fields`` as ``prediction.json``."""
        folder = Path(folder).expanduser()
        pictures = self.pictures()
        write_text(folder / SUMMARY, json.dumps({**fields, **self.summary()}, indent=1))
        for name, picture in pictures.items():
            picture.save(folder / name, **_SAVING.get(Path(name).suffix, {}))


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

    def pictures(self) -> dict[str, Image.Image]:
        picture = draw_horizon(self.result, torch.from_numpy(self.edges), self.image)
        return {'horizon.png': Image.fromarray(picture)}

    def summary(self) -> dict[str, Any]:
        units = (1, min(self.image.shape[:2]))
        parts = zip(PARAMETERS, self.line, self.probs, self.edges, units, strict=True)
        return {
            name: {
                'value': value,
                'entropy': rbc.entropy(torch.from_numpy(probs)).item(),
                'bin_centres': (unit * rbc.bin_centres(torch.from_numpy(edges))).tolist(),
                'probabilities': probs.tolist(),
            }
            for name, value, probs, edges, unit in parts
        }


class Disparity(Prediction):
    """Maps (H, W) for the left image.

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
        self.pixels = [(probe.x, probe.y) for probe in example.probes]  # choosing sorts the map
        return example
