"""A hyperbolic head whose embeddings stay inside the ball, so that their radius can vary.

It belongs to the study. Commands load its checkpoints if they import this module.
"""

import functools
from typing import Any

import torch
from mmseg.registry import MODELS
from torch import Tensor

import mmseg_hyp.plugin  # noqa: F401
from mmseg_hyp.models.classifier import GyroplaneClassifier
from mmseg_hyp.tasks.segmentation.models.flat_heads import build_flat_head

#: The weight of a batch in the running mean, as in batch norm.
_MOMENTUM = 0.1
_MIN_MEAN_SQUARE = 1e-12


class OffCapClassifier(GyroplaneClassifier):
    """Divides all features by one number, so that their mean squared length is 1.

    A typical embedding then has the norm tanh(1) = 0.76, and the paper's cap is three times as far
    from the origin. As in batch norm, training takes the batch's mean, and tests a running one.
    """

    mean_square: Tensor

    def __init__(self, in_channels: int, num_classes: int, margin: float) -> None:
        super().__init__(in_channels, num_classes, margin=margin)
        self.register_buffer('mean_square', torch.tensor(float(in_channels)))
        # As the first hook, this gives the analyses' hooks the features that enter the ball.
        self.register_forward_pre_hook(_normalise)


def _normalise(classifier: Any, inputs: tuple[Tensor]) -> Tensor:
    features, mean_square = inputs[0].float(), classifier.mean_square
    if classifier.training:
        mean_square = features.square().sum(1).mean()
        classifier.mean_square.lerp_(mean_square.detach(), _MOMENTUM)
    return features * mean_square.clamp_min(_MIN_MEAN_SQUARE).rsqrt()


@MODELS.register_module('OffCapHead')
def build_off_cap_head(base: str, margin: float, **settings: Any) -> Any:
    """Build the stock head ``base`` with an :class:`OffCapClassifier`."""
    return build_flat_head(base, settings, functools.partial(OffCapClassifier, margin=margin))
