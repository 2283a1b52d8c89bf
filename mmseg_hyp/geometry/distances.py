"""Distances in the Poincaré ball, for the analyses of a trained model.

Shapes: P or Q points, C channels, K gyroplanes. The arguments ``curvature``, ``margin`` and
``feature_map`` are those of ``gyroplane_logits``.
"""

import math

import torch
from torch import Tensor

from mmseg_hyp.geometry.gyroplane import check_feature_map, class_terms, gyroplane_logits


def ball_norms(
    lengths: Tensor, curvature: float, margin: float, feature_map: str = 'exponential'
) -> Tensor:
    """Convert the Euclidean lengths of features, of any shape, to the norms of their embeddings."""
    check_feature_map(feature_map)
    root = math.sqrt(curvature)
    radii = root * lengths
    if feature_map == 'exponential':
        radii = radii.tanh()
    return radii.clamp_max(1 - margin) / root


def saturation_length(curvature: float, margin: float, feature_map: str = 'exponential') -> float:
    """Return the feature length beyond which every embedding has the maximum norm."""
    check_feature_map(feature_map)
    if feature_map == 'exponential':
        return math.atanh(1 - margin) / math.sqrt(curvature)
    return (1 - margin) / math.sqrt(curvature)


def embed(
    features: Tensor, curvature: float, margin: float, feature_map: str = 'exponential'
) -> Tensor:
    """Map Euclidean features (P, C) to points (P, C) in the ball."""
    lengths = features.norm(dim=1, keepdim=True)
    norms = ball_norms(lengths, curvature, margin, feature_map)
    return features * norms / lengths.clamp_min(1e-12)


def ball_distances(first: Tensor, second: Tensor, curvature: float) -> Tensor:
    """Compute the hyperbolic distance between all pairs of points (Eq. 8, for any curvature).

    Args:
        first: Points in the ball, (P, C).
        second: Points in the ball, (Q, C).
        curvature: The value c for a ball of radius 1/√c.

    Returns:
        The distances, (P, Q).

    Example:
        >>> ball_distances(torch.tensor([[0.0, 0.0]]), torch.tensor([[0.0, 0.5]]), 1.0)
        tensor([[1.0986]])
    """
    first_gaps = 1 - curvature * first.square().sum(1)
    second_gaps = 1 - curvature * second.square().sum(1)
    ratios = curvature * torch.cdist(first, second).square() / torch.outer(first_gaps, second_gaps)
    return (1 + 2 * ratios).acosh() / math.sqrt(curvature)


def gyroplane_distances(
    features: Tensor,
    offsets: Tensor,
    normals: Tensor,
    curvature: float,
    margin: float,
    feature_map: str = 'exponential',
) -> Tensor:
    """Return the distances (P, K) from the embedded features (P, C) to each gyroplane (Eq. 10)."""
    image = features.T[None, ..., None]
    logits = gyroplane_logits(image, offsets, normals, curvature, margin, feature_map)
    scales = class_terms(offsets, normals, curvature)[2]
    return (logits[0, ..., 0] / scales).abs().T / math.sqrt(curvature)
