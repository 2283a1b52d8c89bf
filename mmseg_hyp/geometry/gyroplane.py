"""Logits of gyroplanes in the Poincaré ball (Eq. 7 and 11 of "Flattening the Parent Bias").

Shapes: N images, C channels, H x W = P pixels, K classes.

Eq. 11 asks for a Möbius addition per pixel and class, a P x K x C tensor. Substituting Eq. 7 and
expanding leaves one matrix product. With feature x, offset r, unit normal u and curvature c:

    b = <r, u> / (1 - c|r|²)        v = u + 2cb r        t = 2 min(√c|x|, artanh(1 - margin))
    logit = λ_r |w| / √c · asinh(sinh(t) <x, v> / |x| - 2√c b cosh(t))

geoopt stays out of this: its float32 ``arsinh`` is wrong for large negative input.
"""

import math
from typing import Any

import torch
from torch import Tensor

from mmseg_hyp.errors import InputError

#: Embeddings end at (1 - margin) of the ball's radius. The paper's Table 3 shows this value.
DEFAULT_MARGIN = 4e-3
#: Floor on |x| and |w|, which are divided by. ReLU features can be all zero.
_MIN_NORM = 1e-12
#: Floor on 1 - c|r|², for an offset that rounding has put on the boundary.
_MIN_ROOM = 1e-12
_CHANNELS_PER_CHUNK = 32


def check_ball(curvature: float, margin: float) -> None:
    """Refuse a curvature or margin that describes no ball."""
    if not 0 < curvature < math.inf:
        raise InputError(f'curvature must be positive (1 in the paper), got {curvature}')
    if not 0 < 1 - margin < 1:
        raise InputError(f'margin must lie between 0 and 1 (4e-3 in the paper), got {margin}')


def gyroplane_logits(
    features: Tensor,
    offsets: Tensor,
    normals: Tensor,
    curvature: float = 1.0,
    margin: float = DEFAULT_MARGIN,
) -> Tensor:
    """Map features into the ball (Eq. 7) and score them against each gyroplane (Eq. 11).

    Args:
        features: Euclidean features x, (N, C, H, W).
        offsets: A point r on each gyroplane, (K, C), with norm below 1/√c.
        normals: The normal w of each gyroplane, (K, C).
        curvature: c; the ball has curvature -c and radius 1/√c.
        margin: Embeddings are shortened to norm (1 - margin)/√c at most.

    Returns:
        Logits, (N, K, H, W): float64 if an input is, else float32, also under autocast.

    Example:
        >>> features = torch.tensor([0.3, -0.4]).view(1, 2, 1, 1)
        >>> offsets = torch.tensor([[0.0, 0.0], [0.2, 0.1]])
        >>> normals = torch.tensor([[1.0, 0.0], [0.5, -1.5]])
        >>> gyroplane_logits(features, offsets, normals).flatten()
        tensor([1.3137, 3.4127])
    """
    check_ball(curvature, margin)
    if (
        features.ndim != 4
        or offsets.shape != normals.shape
        or normals.shape[1:] != features.shape[1:2]
    ):
        raise InputError(
            'expected features (N, C, H, W), offsets (K, C) and normals (K, C), got '
            f'{tuple(features.shape)}, {tuple(offsets.shape)} and {tuple(normals.shape)}'
        )
    double = torch.float64 in (features.dtype, offsets.dtype, normals.dtype)
    dtype = torch.float64 if double else torch.float32
    with torch.autocast(features.device.type, enabled=False):
        directions, shifts, scales = (
            term.to(dtype) for term in _class_terms(offsets, normals, curvature)
        )
        products, norms = _ProductsAndNorms.apply(features.to(dtype).flatten(2), directions)
        norms = norms.clamp_min(_MIN_NORM)
        t = 2 * (math.sqrt(curvature) * norms).clamp_max(math.atanh(1 - margin))
        inner = torch.addcmul(products * (t.sinh() / norms), shifts, t.cosh())
        logits = _Asinh.apply(inner) * scales
    return logits.unflatten(2, features.shape[2:])


def _class_terms(
    offsets: Tensor, normals: Tensor, curvature: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return v (K, C), -2√c b (K, 1) and λ_r|w|/√c (K, 1).

    They are small, and 1 - c|r|² cancels near the boundary, so they are computed in float64.
    """
    offsets, normals = offsets.double(), normals.double()
    root = math.sqrt(curvature)
    lengths = torch.linalg.vector_norm(normals, dim=1, keepdim=True).clamp_min(_MIN_NORM)
    units = normals / lengths
    room = (1 - curvature * offsets.square().sum(1, keepdim=True)).clamp_min(_MIN_ROOM)
    b = (offsets * units).sum(1, keepdim=True) / room
    return units + 2 * curvature * b * offsets, -2 * root * b, 2 * lengths / (root * room)


class _ProductsAndNorms(torch.autograd.Function):
    """<x, v> (N, K, P) and |x| (N, 1, P) from features (N, C, P) and directions (K, C).

    Left to autograd, each would write a gradient as large as the features, and a third pass
    would add the two. Here it is written once.
    """

    @staticmethod
    def forward(ctx: Any, features: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        products = torch.bmm(directions.expand(len(features), -1, -1), features)
        if features.stride(1) == 1:
            norms = torch.linalg.vector_norm(features, dim=1, keepdim=True)
        else:  # vector_norm is several times slower along a strided dimension
            norms = features.new_zeros(len(features), 1, features.shape[2])
            for chunk in features.split(_CHANNELS_PER_CHUNK, dim=1):
                norms += chunk.square().sum(1, keepdim=True)
            norms.sqrt_()
        ctx.save_for_backward(features, directions, norms)
        return products, norms

    @staticmethod
    def backward(
        ctx: Any, product_grads: Tensor, norm_grads: Tensor
    ) -> tuple[Tensor | None, Tensor | None]:
        features, directions, norms = ctx.saved_tensors
        feature_grads = direction_grads = None
        with torch.autocast(features.device.type, enabled=False):
            if ctx.needs_input_grad[1]:
                direction_grads = torch.bmm(product_grads, features.mT).sum(0)
            if ctx.needs_input_grad[0]:
                feature_grads = features * (norm_grads / norms.clamp_min(_MIN_NORM))
                feature_grads.baddbmm_(directions.T.expand(len(features), -1, -1), product_grads)
        return feature_grads, direction_grads


class _Asinh(torch.autograd.Function):
    """asinh from vectorised parts; ``torch.asinh`` takes one element at a time on a CPU."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.save_for_backward(values)
        size = values.abs()
        # asinh(a) = log1p(a + a² / (1 + √(1 + a²))), which neither cancels nor overflows.
        ratio = size / torch.hypot(size, size.new_ones(())).add_(1)
        return size.addcmul_(size, ratio).log1p_().copysign_(values)

    @staticmethod
    def backward(ctx: Any, grads: Tensor) -> Tensor:
        (values,) = ctx.saved_tensors
        return grads / torch.hypot(values, values.new_ones(()))
