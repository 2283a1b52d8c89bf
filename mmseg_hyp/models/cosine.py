"""The cosine classifier, as a plain torch module."""

import math
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmseg_hyp.errors import InputError
from mmseg_hyp.models.classifier import check_channels
from mmseg_hyp.ops.precision import without_autocast, without_tf32

#: The lower bound on a feature's norm. Features after a ReLU can be all zero.
_MIN_NORM = 1e-6


class CosineClassifier(nn.Module):
    """Classifies features by their direction alone: a logit is a learned scale times a cosine.

    It replaces the 1x1 convolution that classifies pixels. Any optimiser trains it.

    Args:
        in_channels: The number of feature channels, C.
        num_classes: The number of classes, K.
        scale: The initial scale. No logit is larger than the scale, or below its negative.

    Attributes:
        directions: (K, C) the direction of each class. Their lengths have no effect.
        scale: (1,) the factor that all classes share.

    Example:
        >>> classifier = CosineClassifier(2, 2, scale=10)
        >>> classifier.directions.data = torch.tensor([[2.0, 0.0], [0.0, -1.0]])
        >>> classifier(torch.tensor([[3.0, 4.0]])).detach()
        tensor([[ 6., -8.]])
    """

    def __init__(self, in_channels: int, num_classes: int, scale: float = 10.0) -> None:
        super().__init__()
        if not (isinstance(scale, int | float) and 0 < scale < math.inf):
            raise InputError(f'scale must be a positive number, such as 10, got {scale!r}')
        self.directions = nn.Parameter(torch.randn(num_classes, in_channels) / in_channels**0.5)
        self.scale = nn.Parameter(torch.tensor([float(scale)]))

    def forward(self, features: Tensor) -> Tensor:
        """Map features (N, C, ...) to logits (N, K, ...), which are at least float32."""
        check_channels(features, self.directions.shape[1])
        dtype = torch.promote_types(features.dtype, torch.float32)
        precision = nullcontext() if torch.compiler.is_compiling() else without_tf32()
        with without_autocast(features.device), precision:
            pixels = features.to(dtype).movedim(1, -1)
            weights = self.scale.to(dtype) * functional.normalize(self.directions.to(dtype), dim=1)
            norms = pixels.square().sum(-1, keepdim=True).clamp_min(_MIN_NORM**2).sqrt()
            return (functional.linear(pixels, weights) / norms).movedim(-1, 1).contiguous()

    def logit_scales(self) -> list[nn.Parameter]:
        """Return the parameters to which the logits are proportional, for temperature scaling."""
        return [self.scale]

    def extra_repr(self) -> str:
        classes, channels = self.directions.shape
        return f'{channels}, {classes}'
