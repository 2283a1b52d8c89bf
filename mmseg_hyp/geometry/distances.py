"""Distances in the Poincaré ball, for analyses. Shapes: P or Q features of C channels, K planes."""

import math

import torch
from torch import Tensor

from mmseg_hyp.geometry.gyroplane import class_terms, gyroplane_logits


def ball_norms(lengths: Tensor, curvature: float, margin: float) -> Tensor:
    """The norms of the embeddings (Eq. 7) of features with these ``lengths``."""
    root = math.sqrt(curvature)
    return (root * lengths).tanh().clamp_max(1 - margin) / root


def embed(features: Tensor, curvature: float, margin: float) -> Tensor:
    """Features (P, C) as points of the ball."""
    lengths = features.norm(dim=1, keepdim=True)
    return features * ball_norms(lengths, curvature, margin) / lengths.clamp_min(1e-12)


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
    features: Tensor, offsets: Tensor, normals: Tensor, curvature: float, margin: float
) -> Tensor:
    """Eq. 10, from the embeddings of features (P, C) to each gyroplane: (P, K)."""
    logits = gyroplane_logits(features.T[None, ..., None], offsets, normals, curvature, margin)
    scales = class_terms(offsets, normals, curvature)[2]
    return (logits[0, ..., 0] / scales).abs().T / math.sqrt(curvature)
