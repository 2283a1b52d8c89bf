"""Logits of gyroplanes in the Poincaré ball (Eq. 7 and 11 of "Flattening the Parent Bias").

Shapes: N images, C channels, H x W = P pixels, K classes.

Eq. 11 needs a Möbius addition per pixel and class, a P x K x C tensor. Substituting Eq. 7 and
expanding leaves one matrix product. With feature x, offset r, unit normal u and curvature c:

    b = <r, u> / (1 - c|r|²)        v = u + 2cb r        t = 2 min(√c|x|, artanh(1 - margin))
    logit = λ_r |w| / √c · asinh(sinh(t) <x, v> / |x| - 2√c b cosh(t))

With ``feature_map='clip'``, the feature itself is the point in the ball, and only t changes:

    t = 2 artanh(min(√c|x|, 1 - margin))

This module does not use geoopt, whose float32 ``arsinh`` is wrong for large negative input.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mmseg_hyp.errors import InputError
from mmseg_hyp.ops.chunks import batch_chunks
from mmseg_hyp.ops.precision import without_autocast, without_tf32

#: The ways to map a feature into the ball: the exponential map (Eq. 7), or a norm clip alone.
FEATURE_MAPS = ('exponential', 'clip')
#: The lower bound on the divisors |x| and |w|. Features after a ReLU can be all zero.
_MIN_NORM = 1e-12
#: The lower bound on 1 - c|r|², for an offset that rounding has put on the boundary.
_MIN_BOUNDARY_GAP = 1e-12


def check_ball(curvature: float, margin: float) -> None:
    """Raise an error unless the curvature is positive and the margin lies between 0 and 1."""
    if not 0 < curvature < math.inf:
        raise InputError(f'curvature must be positive (1 in the paper), got {curvature}')
    if not 0 < 1 - margin < 1:
        raise InputError(f'margin must lie between 0 and 1 (4e-3 in the paper), got {margin}')


def check_feature_map(feature_map: str) -> None:
    """Raise an error if ``feature_map`` is not one of ``FEATURE_MAPS``."""
    if feature_map not in FEATURE_MAPS:
        raise InputError(f"feature_map must be 'exponential' or 'clip', got {feature_map!r}")


def gyroplane_logits(
    features: Tensor,
    offsets: Tensor,
    normals: Tensor,
    curvature: float = 1.0,
    margin: float | None = None,
    feature_map: str = 'exponential',
) -> Tensor:
    """Map features into the ball (Eq. 7) and score them against each gyroplane (Eq. 11).

    Args:
        features: Euclidean features x, (N, C, ...), with any number of trailing dimensions.
        offsets: A point r on each gyroplane, (K, C), with norm below 1/√c.
        normals: The normal w of each gyroplane, (K, C).
        curvature: The value c. The ball has curvature -c and radius 1/√c.
        margin: Embeddings are shortened to norm (1 - margin)/√c at most. This argument is
            required. The paper uses 4e-3, and ``GyroplaneClassifier`` uses 0.5 by default.
        feature_map: ``'exponential'`` applies Eq. 7. ``'clip'`` uses each feature as a point of
            the ball, and only shortens the features that lie beyond the margin.

    Returns:
        Logits, (N, K, ...). They are float64 if any input is, and otherwise float32, even under
        autocast or with TF32 allowed.

    Example:
        >>> features = torch.tensor([0.3, -0.4]).view(1, 2, 1, 1)
        >>> offsets = torch.tensor([[0.0, 0.0], [0.2, 0.1]])
        >>> normals = torch.tensor([[1.0, 0.0], [0.5, -1.5]])
        >>> gyroplane_logits(features, offsets, normals, margin=4e-3).flatten()
        tensor([1.3137, 3.4127])
    """
    if margin is None:
        raise InputError(
            'gyroplane_logits requires a margin, because the logits depend strongly on it. Pass '
            "margin=4e-3 for the paper's model, or margin=0.5 for the default GyroplaneClassifier"
        )
    check_ball(curvature, margin)
    check_feature_map(feature_map)
    if (
        features.ndim < 2
        or offsets.shape != normals.shape
        or normals.shape[1:] != features.shape[1:2]
    ):
        raise InputError(
            'expected features (N, C, ...), offsets (K, C) and normals (K, C), got '
            f'{tuple(features.shape)}, {tuple(offsets.shape)} and {tuple(normals.shape)}'
        )
    any_float64 = torch.float64 in (features.dtype, offsets.dtype, normals.dtype)
    dtype = torch.float64 if any_float64 else torch.float32
    with without_autocast(features.device):
        directions, shifts, scales = (
            term.to(dtype) for term in class_terms(offsets, normals, curvature)
        )
        # A batch of vectors is taken as the pixels of one image.
        pixels = features.flatten(2) if features.ndim > 2 else features.T.unsqueeze(0)
        # Compilers and exporters fuse the plain operations themselves.
        is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
        if is_traced:
            pixels = pixels.to(dtype)
            products = directions @ pixels
            norms = pixels.square().sum(1, keepdim=True).clamp_min(_MIN_NORM**2).sqrt()
        else:
            products, norms = _ProductsAndNorms.apply(pixels, directions)
        sinh_terms, cosh_terms = _pixel_terms(norms, curvature, margin, feature_map)
        if is_traced or not features.is_cpu:
            logits = (products * sinh_terms + shifts * cosh_terms).asinh() * scales
        else:
            logits = _CpuLogits.apply(
                products, sinh_terms, cosh_terms, shifts, scales, torch.is_grad_enabled()
            )
    if features.ndim == 2:
        return logits[0].T.contiguous()
    return logits.reshape(features.shape[0], normals.shape[0], *features.shape[2:])


def _pixel_terms(
    norms: Tensor, curvature: float, margin: float, feature_map: str
) -> tuple[Tensor, Tensor]:
    """Return sinh(t) / |x| and cosh(t), the terms of the logit that depend only on the pixel."""
    if feature_map == 'clip':
        radii = (math.sqrt(curvature) * norms).clamp_max(1 - margin)
        # The distance to the boundary is clamped separately, since 1 - margin can round to 1.
        gaps = (1 - math.sqrt(curvature) * norms).clamp_min(margin)
        denominators = gaps * (1 + radii)
        return 2 * radii / norms / denominators, (1 + radii.square()) / denominators
    t = (2 * math.sqrt(curvature) * norms).clamp_max(2 * math.atanh(1 - margin))
    return t.sinh() / norms, t.cosh()


def class_terms(
    offsets: Tensor, normals: Tensor, curvature: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Compute the terms of the logit that depend only on the class.

    They are computed in float64, because 1 - c|r|² loses precision near the boundary, and the
    tensors are small.

    Returns:
        The directions v (K, C), the shifts -2√c b (K, 1) and the scales λ_r|w|/√c (K, 1).
    """
    root = math.sqrt(curvature)
    # Scaled by √c, the offsets lie in the unit ball.
    points, normals = root * offsets.double(), normals.double()
    lengths = torch.linalg.vector_norm(normals, dim=1, keepdim=True).clamp_min(_MIN_NORM)
    units = normals / lengths
    gaps = (1 - points.square().sum(1, keepdim=True)).clamp_min(_MIN_BOUNDARY_GAP)
    conformal_factors = 2 / gaps
    weights = (points * units).sum(1, keepdim=True) * conformal_factors
    return units + weights * points, -weights, lengths * conformal_factors / root


def _pixel_chunks(values: Tensor) -> list[tuple[slice, slice, slice]]:
    """Return indices that split (N, C, P) into chunks of pixels."""
    count, channels, pixels = values.shape
    chunks = batch_chunks(count, pixels, channels, values.device)
    return [(images, slice(None), span) for images, span in chunks]


def _class_chunks(values: Tensor) -> list[tuple[slice, slice]]:
    """Return indices that split (N, K, P) into chunks of classes, with room for temporaries."""
    count, classes, pixels = values.shape
    return list(batch_chunks(count, classes, 4 * pixels, values.device))


class _ProductsAndNorms(torch.autograd.Function):
    """Compute <x, v> (N, K, P) and |x| (N, 1, P) from features (N, C, P) and directions (K, C).

    With plain autograd, each of the two would read the features and write a gradient of their size.
    Here the forward and the backward pass each read the features once, and half-precision features
    are converted one chunk of pixels at a time.
    """

    @staticmethod
    def forward(ctx: Any, features: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        count, _, pixels = features.shape
        products = directions.new_empty(count, len(directions), pixels)
        norms = directions.new_empty(count, 1, pixels)
        with without_tf32():
            for index in _pixel_chunks(features):
                chunk = features[index].to(directions.dtype)
                torch.bmm(directions.expand(len(chunk), -1, -1), chunk, out=products[index])
                if chunk.is_cpu and chunk.stride(1) != 1:  # vector_norm is slow on such strides.
                    norms[index] = chunk.square().sum(1, keepdim=True).sqrt_()
                else:
                    torch.linalg.vector_norm(chunk, dim=1, keepdim=True, out=norms[index])
        ctx.save_for_backward(features, directions, norms.clamp_min_(_MIN_NORM))
        return products, norms

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, product_grads: Tensor, norm_grads: Tensor) -> tuple[Tensor, Tensor]:
        features, directions, norms = ctx.saved_tensors
        feature_grads, direction_grads = torch.empty_like(features), torch.zeros_like(directions)
        radial = norm_grads / norms
        same_type = features.dtype == directions.dtype
        with without_autocast(features.device), without_tf32():
            for index in _pixel_chunks(features):
                chunk, chunk_grads = features[index].to(directions.dtype), product_grads[index]
                direction_grads += torch.bmm(chunk_grads, chunk.mT).sum(0)
                target = feature_grads[index]
                grads = torch.mul(chunk, radial[index], out=target if same_type else chunk)
                grads.baddbmm_(directions.T.expand(len(chunk), -1, -1), chunk_grads)
                if not same_type:
                    target.copy_(grads)
        return feature_grads, direction_grads


class _CpuLogits(torch.autograd.Function):
    """Compute asinh(products * sinh_terms + shifts * cosh_terms) * scales in chunks of classes.

    On a CPU this is faster than the plain expression, whose temporaries do not fit in a cache.
    The products are (N, K, P), the sinh and cosh terms (N, 1, P), and the shifts and scales (K, 1).
    The products are the only large tensor that is saved for the backward pass. If gradients are
    disabled, the logits overwrite them.
    """

    @staticmethod
    def forward(
        ctx: Any,
        products: Tensor,
        sinh_terms: Tensor,
        cosh_terms: Tensor,
        shifts: Tensor,
        scales: Tensor,
        training: bool,
    ) -> Tensor:
        logits = torch.empty_like(products) if training else products.detach()
        for n, k in _class_chunks(products):
            inner = (products[n, k] * sinh_terms[n]).addcmul_(shifts[k], cosh_terms[n])
            torch.mul(_asinh(inner)[0], scales[k], out=logits[n, k])
        ctx.save_for_backward(products, sinh_terms, cosh_terms, shifts, scales)
        return logits

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grads: Tensor) -> tuple[Tensor | None, ...]:
        products, sinh_terms, cosh_terms, shifts, scales = ctx.saved_tensors
        product_grads = torch.empty_like(products)
        sinh_grads, cosh_grads = torch.zeros_like(sinh_terms), torch.zeros_like(cosh_terms)
        shift_grads, scale_grads = torch.zeros_like(shifts), torch.zeros_like(scales)
        for n, k in _class_chunks(products):
            chunk, chunk_grads = products[n, k], grads[n, k].contiguous()
            sinhs, coshs, chunk_shifts = sinh_terms[n], cosh_terms[n], shifts[k]
            distances, roots = _asinh((chunk * sinhs).addcmul_(chunk_shifts, coshs))
            scale_grads[k].add_(distances.mul_(chunk_grads).sum((0, 2)).unsqueeze(1))
            inner_grads = torch.div(chunk_grads, roots, out=roots).mul_(scales[k])
            torch.mul(inner_grads, sinhs, out=product_grads[n, k])
            cosh_grads[n].add_((inner_grads * chunk_shifts).sum(1, keepdim=True))
            shift_grads[k].add_((inner_grads * coshs).sum((0, 2)).unsqueeze(1))
            sinh_grads[n].add_(inner_grads.mul_(chunk).sum(1, keepdim=True))
        return product_grads, sinh_grads, cosh_grads, shift_grads, scale_grads, None


def _asinh(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return asinh(a) and √(1 + a²). Unlike ``torch.asinh``, this is vectorised on a CPU."""
    magnitudes = values.abs()
    roots = torch.addcmul(magnitudes.new_ones(()), magnitudes, magnitudes).sqrt_()
    # For a >= 0, asinh(a) = log1p(a + a² / (1 + √(1 + a²))), which avoids cancellation.
    return magnitudes.addcmul_(magnitudes, magnitudes / (roots + 1)).log1p_().copysign_(
        values
    ), roots
