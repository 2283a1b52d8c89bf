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
from mmseg_hyp.tasks.horizon.geometry import PARAMETERS
from mmseg_hyp.tasks.horizon.prediction import Horizon, with_open_ends


class HorizonGraph(nn.Module):
    """Images (N, C, H, W) to probabilities (N, 2, K), and to alpha and rho in pixels (N, 2).

    A calibrated model also gives a mask (N, 2, K) of the bins in its prediction sets.

    Args:
        model: A ``HorizonEstimator``.
        size: The side of the square that the model sees.
    """

    def __init__(self, model: Any, size: int) -> None:
        super().__init__()
        self.model, self.size = model, size

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        square = centre_square(images.round(), self.size)
        logits = self.model(self.model.data_preprocessor({'inputs': square})['inputs'])
        outputs = self.model.head.predict(logits)
        alpha, rho = outputs['prediction'].unbind(1)
        short_side = torch.sym_min(images.shape[2], images.shape[3])
        line = torch.stack([alpha, rho * short_side], 1)
        return outputs['probs'], line, *([outputs['sets']] if 'sets' in outputs else [])


def onnx_model(model: TrainedModel) -> OnnxModel:
    view = model.steps[0]
    if view.is_random:
        raise InputError(
            'the test pipeline has a SquareView with random augmentation, which cannot be '
            'exported. Keep only its size in the config, and export the checkpoint that '
            '`calibrate CONFIG CHECKPOINT` then writes'
        )
    head, names = model.model.head, ['probabilities', 'line']
    metadata = {'bin_centres': [rbc.bin_centres(edges).tolist() for edges in head.edges]}
    if head.thresholds:
        names.append('sets')
        metadata['bin_edges'] = [with_open_ends(edges.tolist()) for edges in head.edges]
    return OnnxModel(HorizonGraph(model.model, view.size), names, metadata)


def onnx_error(outputs: Mapping[str, np.ndarray], expected: Horizon) -> float:
    """Compare the probabilities and the line, with rho as a fraction of the image's short side."""
    error = np.abs(outputs['probabilities'] - expected.probs).max()
    line_errors = np.abs(outputs['line'] - expected.line) / (1, min(expected.image.shape[:2]))
    # Where two bins are tied, either one may be decoded.
    ranked = np.sort(expected.probs, axis=1)
    is_tied = ranked[:, -1] - ranked[:, -2] <= 2 * error
    errors = [error, *line_errors[~is_tied]]
    if expected.result.sets is not None:
        # A bin may fall on either side of a threshold that its probability is close to.
        differs = outputs['sets'] != expected.result.sets
        for position in np.flatnonzero(~is_tied):
            widths = rbc.bin_widths(torch.from_numpy(expected.edges[position])).numpy()
            probs, fit = expected.probs[position], expected.fits[PARAMETERS[position]]
            needed = fit['threshold'] * probs.max() * widths / widths[probs.argmax()]
            errors += np.abs(probs - needed)[differs[position]].tolist()
    return float(np.max(errors))
