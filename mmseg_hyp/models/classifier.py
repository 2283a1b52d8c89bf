"""The gyroplane classifier, as a plain torch module."""

import geoopt
import torch
from torch import Tensor, nn

from mmseg_hyp.geometry import check_ball, check_feature_map, gyroplane_logits

#: The standard deviation of the initial normals in the authors' code.
_INITIAL_NORMALS = 1e-5
#: At the paper's 4e-3, a logit is nearly a step in the angle, and a short schedule learns little.
_USUAL_MARGIN = 0.5


class GyroplaneClassifier(nn.Module):
    """Stands in for a 1x1 convolution: features (N, C, H, W) to logits (N, K, H, W), by Eq. 11.

    Args:
        in_channels: C.
        num_classes: K.
        curvature: c; the ball has radius 1/√c.
        margin: Embeddings are capped at norm (1 - margin)/√c. By default 0.5, or the margin of
            the weights that are loaded. The paper has 4e-3.
        feature_map: ``'exponential'`` or ``'clip'``; see ``gyroplane_logits``. By default it is
            ``'exponential'``, or the map of the weights that are loaded.

    Attributes:
        offsets: (K, C) points in the ball. They need a Riemannian optimiser from geoopt.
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
        self._adopts_margin = margin is None
        margin = _USUAL_MARGIN if margin is None else margin
        check_ball(curvature, margin)
        self.curvature, self.margin = float(curvature), float(margin)
        self._adopts_feature_map = feature_map is None
        self.feature_map = 'exponential' if feature_map is None else feature_map
        check_feature_map(self.feature_map)
        # geoopt stores log(exp(c) - 1), which float32 would round for small c.
        ball = geoopt.PoincareBall(torch.tensor(self.curvature, dtype=torch.float64))
        self.offsets = geoopt.ManifoldParameter(torch.zeros(num_classes, in_channels), ball)
        self.normals = nn.Parameter(_INITIAL_NORMALS * torch.randn(num_classes, in_channels))

    def forward(self, features: Tensor) -> Tensor:
        return gyroplane_logits(
            features, self.offsets, self.normals, self.curvature, self.margin, self.feature_map
        )

    def get_extra_state(self) -> Tensor:
        """Record the ball in checkpoints, for ``CheckpointGuard`` to compare.

        The state holds the curvature and the margin. A third value marks the ``'clip'`` map.
        """
        values = [self.curvature, self.margin]
        if self.feature_map == 'clip':
            values.append(1.0)
        return torch.tensor(values, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        """Keep what is configured: a checkpoint may start a run in another ball."""
        if self._adopts_margin:
            self.margin = float(state[1])
        if self._adopts_feature_map:
            self.feature_map = 'clip' if len(state) > 2 else 'exponential'

    def extra_repr(self) -> str:
        classes, channels = self.normals.shape
        return (
            f'{channels}, {classes}, curvature={self.curvature}, margin={self.margin}, '
            f'feature_map={self.feature_map!r}'
        )
