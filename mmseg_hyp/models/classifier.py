"""The gyroplane classifier, as a plain torch module."""

from typing import Any

import torch
from torch import Tensor, nn

from mmseg_hyp.errors import InputError
from mmseg_hyp.geometry import check_ball, check_feature_map, gyroplane_logits
from mmseg_hyp.models.step_guard import refuse_euclidean_steps
from mmseg_hyp.ops.manifolds import geoopt

#: The standard deviation of the initial normals in the authors' code.
_INITIAL_NORMAL_STD = 1e-5
#: With the paper's margin of 4e-3, a logit is nearly a step function of the feature's angle, and a
#: short training schedule learns little.
_DEFAULT_MARGIN = 0.5


def check_channels(features: Tensor, channels: int) -> None:
    """Raise an error unless a classifier's input has the shape (N, ``channels``, ...)."""
    if features.shape[1:2] != (channels,):
        raise InputError(
            f'features has the shape {tuple(features.shape)}, but needs (N, {channels}, ...): '
            'move the channels to the second dimension, or change in_channels'
        )


class GyroplaneClassifier(nn.Module):
    """A hyperbolic replacement for the 1x1 convolution that classifies pixels (Eq. 11).

    Args:
        in_channels: The number of feature channels, C.
        num_classes: The number of classes, K.
        curvature: The value c for a ball of radius 1/√c.
        margin: Embeddings are capped at the norm (1 - margin)/√c. The default is 0.5, or the margin
            of the weights that are loaded. The paper uses 4e-3.
        feature_map: ``'exponential'`` or ``'clip'``; see ``gyroplane_logits``. The default is
            ``'exponential'``, or the map of the weights that are loaded.

    Attributes:
        offsets: (K, C) points in the ball. They need a Riemannian optimiser, which
            ``with_gyroplane_optimizers`` gives them. A step of any other is refused.
        normals: (K, C) Euclidean parameters.
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        curvature: float = 1.0,
        margin: float | None = None,
        feature_map: str | None = None,
    ) -> None:
        super().__init__()
        self._loads_margin = margin is None
        margin = _DEFAULT_MARGIN if margin is None else margin
        check_ball(curvature, margin)
        self.curvature, self.margin = float(curvature), float(margin)
        self._loads_feature_map = feature_map is None
        self.feature_map = 'exponential' if feature_map is None else feature_map
        check_feature_map(self.feature_map)
        self.offsets = nn.Parameter(torch.zeros(num_classes, in_channels))
        self.normals = nn.Parameter(_INITIAL_NORMAL_STD * torch.randn(num_classes, in_channels))

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        """Make the offsets points of the ball, also when a loader replaces their parameter."""
        if name == 'offsets' and param is not None:
            refuse_euclidean_steps()
            if not isinstance(param, geoopt.ManifoldParameter):
                # geoopt stores log(exp(c) - 1), which float32 would round for small c.
                curvature = torch.tensor(self.curvature, dtype=torch.float64, device='cpu')
                ball = geoopt.PoincareBall(curvature)
                param = geoopt.ManifoldParameter(param.data, ball, param.requires_grad)
        super().register_parameter(name, param)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Do the same for a model that is copied, or unpickled in another process."""
        super().__setstate__(state)
        self.register_parameter('offsets', self.offsets)

    def forward(self, features: Tensor) -> Tensor:
        """Map features (N, C, ...) to logits (N, K, ...), with any trailing dimensions or none."""
        check_channels(features, self.normals.shape[1])
        return gyroplane_logits(
            features, self.offsets, self.normals, self.curvature, self.margin, self.feature_map
        )

    def logit_scales(self) -> list[nn.Parameter]:
        """Return the parameters to which the logits are proportional, for temperature scaling."""
        return [self.normals]

    def get_extra_state(self) -> Tensor:
        """Record the ball in checkpoints, for ``CheckpointGuard`` to compare.

        The state holds the curvature and the margin. A third value marks the ``'clip'`` map.
        """
        values = [self.curvature, self.margin]
        if self.feature_map == 'clip':
            values.append(1.0)
        return torch.tensor(values, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        """Load the margin and the feature map, unless they were given to the constructor.

        Configured values are kept, because a checkpoint may initialise a training in another ball.
        """
        if self._loads_margin:
            self.margin = float(state[1])
        if self._loads_feature_map:
            self.feature_map = 'clip' if len(state) > 2 else 'exponential'

    def extra_repr(self) -> str:
        classes, channels = self.normals.shape
        return (
            f'{channels}, {classes}, curvature={self.curvature}, margin={self.margin}, '
            f'feature_map={self.feature_map!r}'
        )
