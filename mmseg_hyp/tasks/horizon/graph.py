"""A horizon model as a graph that can be exported.

Shapes: N images of H x W pixels with C channels, and K bins.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmseg_hyp import rbc
from mmseg_hyp.engine.inference import TrainedModel
from mmseg_hyp.errors import InputError
from mmseg_hyp.task import OnnxModel
from mmseg_hyp.tasks.horizon.centre_square import centre_square
from mmseg_hyp.tasks.horizon.prediction import Horizon


class HorizonGraph(nn.Module):
    """Images (N, C, H, W) to probabilities (N, 2, K), and to alpha and rho in pixels (N, 2).

    Args:
        model: A ``HorizonEstimator``.
        size: The side of the square that the model sees.
    """

    def __init__(self, model: Any, size: int) -> None:
        super().__init__()
        self.model, self.size = model, size

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        head = self.model.head
        square = centre_square(images.round(), self.size)
        logits = self.model(self.model.data_preprocessor({'inputs': square})['inputs'])
        probs = rbc.normalise(logits, head.normalisation)
        alpha = rbc.decode(probs[:, 0], head.edges[0], head.decoding)
        rho = rbc.decode(probs[:, 1], head.edges[1], head.decoding)
        short_side = torch.sym_min(images.shape[2], images.shape[3])
        return probs, torch.stack([alpha, rho * short_side], 1)


def onnx_model(model: TrainedModel) -> OnnxModel:
    view = model.steps[0]
    if view.is_random:
        raise InputError(
            'the test pipeline has a SquareView with random augmentation, which cannot be '
            'exported. Keep only its size in the config, and export the checkpoint that '
            '`calibrate CONFIG CHECKPOINT` then writes'
        )
    centres = [rbc.bin_centres(edges).tolist() for edges in model.model.head.edges]
    graph = HorizonGraph(model.model, view.size)
    return OnnxModel(graph, ('probabilities', 'line'), {'bin_centres': centres})


def onnx_error(outputs: Mapping[str, np.ndarray], expected: Horizon) -> float:
    """Compare the probabilities and the line, with rho as a fraction of the image's short side."""
    error = np.abs(outputs['probabilities'] - expected.probs).max()
    line_errors = np.abs(outputs['line'] - expected.line) / (1, min(expected.image.shape[:2]))
    # Where two bins are tied, either one may be decoded.
    ranked = np.sort(expected.probs, axis=1)
    is_tied = ranked[:, -1] - ranked[:, -2] <= 2 * error
    return float(np.max([error, *line_errors[~is_tied]]))
