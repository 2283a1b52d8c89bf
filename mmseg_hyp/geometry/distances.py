"""Distances in the Poincaré ball, for analyses. Shapes: P or Q features of C channels, K planes."""

import math

import torch
from torch import Tensor

from mmseg_hyp.geometry.gyroplane import check_feature_map, class_terms, gyroplane_logits


def ball_norms(
    lengths: Tensor, curvature: float, margin: float, feature_map: str = 'exponential'
) -> Tensor:
    """The norms of the embeddings of features with these ``lengths``."""
    check_feature_map(feature_map)
    root = math.sqrt(curvature)
    radii = root * lengths
    if feature_map == 'exponential':
        radii = radii.tanh()
    return radii.clamp_max(1 - margin) / root


def saturation_length(curvature: float, margin: float, feature_map: str = 'exponential') -> float:
    """The length from which all features are embedded with the same, largest norm."""
    check_feature_map(feature_map)
    if feature_map == 'exponential':
        return math.atanh(1 - margin) / math.sqrt(curvature)
    return (1 - margin) / math.sqrt(curvature)


def embed(
    features: Tensor, curvature: float, margin: float, feature_map: str = 'exponential'
) -> Tensor:
    """Features (P, C) as points of the ball."""
    lengths = features.norm(dim=1, keepdim=True)
    norms = ball_norms(lengths, curvature, margin, feature_map)
    return features * norms / lengths.clamp_min(1e-12)


def ball_distances(first: Tensor, second: Tensor, curvature: float) -> Tensor:
    """Eq. 8 for any curvature, between points (P, C) and (Q, C): (P, Q).

    Example:
        >>> ball_distances(torch.tensor([[0.0, 0.0]]), torch.tensor([[0.0, 0.5]]), 1.0)
        tensor([[1.0986]])
    """
    rooms = [1 - curvature * points.square().sum(1) for points in (first, second)]
    ratios = curvature * torch.cdist(first, second).square() / torch.outer(*rooms)
    return (1 + 2 * ratios).acosh() / math.sqrt(curvature)


def gyroplane_distances(
    features: Tensor,
    offsets: Tensor,
    normals: Tensor,
    curvature: float,
    margin: float,
    feature_map: str = 'exponential',
) -> Tensor:
    """Eq. 10, from the embeddings of features (P, C) to each gyroplane: (P, K)."""
    image = features.T[None, ..., None]
    logits = gyroplane_logits(image, offsets, normals, curvature, margin, feature_map)
    scales = class_terms(offsets, normals, curvature)[2]
    return (logits[0, ..., 0] / scales).abs().T / math.sqrt(curvature)
