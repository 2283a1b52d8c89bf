"""Losses between distributions over bins. Each returns one value per sample, unreduced.

A sample without a label costs 0.
"""

import torch
from torch import Tensor

from mmseg_hyp.rbc import validation
from mmseg_hyp.rbc.distributions import apply_hinge, widened


def wasserstein(
    probs: Tensor, target: Tensor, dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """W1 (Eq. 3), in bins, even where bins differ in width."""
    _check_pair(probs, target, dim, validate_args)
    return _cdf_gap(probs, target, dim).abs().sum(dim)


def hinge_wasserstein(
    probs: Tensor, target: Tensor, hinge: float, dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """W1 after the hinge (Eq. 10), in bins: mass below ``hinge`` costs nothing, wherever it is.

    Args:
        probs: Predicted probabilities, not logits.
        target: A distribution over the same bins.
        hinge: From 0, which gives plain W1, to below 1. The paper suggests 1/K.
        dim: The dimension of the bins.
        validate_args: Whether to check the tensors' values.
    """
    _check_pair(probs, target, dim, validate_args)
    hinged = apply_hinge(probs, hinge, dim, validate_args=False)
    return wasserstein(hinged, target, dim, validate_args=False)


def point_wasserstein(
    probs: Tensor,
    positions: Tensor,
    values: Tensor,
    hinge: float = 0,
    dim: int = -1,
    *,
    validate_args: bool = True,
) -> Tensor:
    """W1 to one exact value (Eq. 4), in that value's units.

    Args:
        probs: Predicted probabilities.
        positions: Where each bin's mass lies: (K,), or shaped like ``probs`` for bins with
            predicted offsets, which then get a gradient.
        values: The truth, one for each sample. A non-finite one costs 0.
        hinge: As in :func:`hinge_wasserstein`.
        dim: The dimension of the bins.
        validate_args: Whether to check the tensors' values.

    Example:
        >>> positions = torch.tensor([0.0, 2.0]) + torch.tensor([0.5, -0.25])
        >>> point_wasserstein(torch.tensor([0.2, 0.8]), positions, torch.tensor(1.5))
        tensor(0.4000)
    """
    validation.check_dim(probs, 'probs', dim)
    validation.check_positions_shape(probs, positions, dim)
    values = validation.one_per_sample(values, 'values', probs, dim)
    if validate_args:
        validation.check_probabilities(probs, 'probs', dim)
    probs = apply_hinge(probs, hinge, dim, validate_args=False).movedim(dim, -1)
    positions = positions if positions.ndim == 1 else positions.movedim(dim, -1)
    known = values.isfinite()
    distances = (widened(positions) - values.where(known, 0).unsqueeze(-1)).abs()
    return (probs * distances).sum(-1) * known


def crps(probs: Tensor, target: Tensor, dim: int = -1, *, validate_args: bool = True) -> Tensor:
    """The continuous ranked probability score (Eq. 13), in bins; as a loss, Cramér's distance.

    It is proper: given one label drawn from the true distribution, its expectation is least for
    that distribution. W1's is least for a spike at the median.
    """
    _check_pair(probs, target, dim, validate_args)
    return _cdf_gap(probs, target, dim).square().sum(dim)


def cross_entropy(
    log_probs: Tensor, target: Tensor, dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """Cross-entropy in nats, from ``log_normalise``'s output. It suits a smoothed target."""
    validation.check_dim(log_probs, 'log_probs', dim)
    validation.check_target_shape(log_probs, target, dim)
    if validate_args:
        validation.check_log_probabilities(log_probs, dim)
        validation.check_probabilities(target, 'target', dim, allow_zeros=True)
    return -(target * widened(log_probs).masked_fill(target == 0, 0)).sum(dim)


def nll(log_probs: Tensor, indices: Tensor, dim: int = -1, *, validate_args: bool = True) -> Tensor:
    """The negative log-likelihood of the true bin. An index of -1 costs 0."""
    validation.check_dim(log_probs, 'log_probs', dim)
    validation.check_index_dtype(indices)
    indices = validation.one_per_sample(indices, 'indices', log_probs, dim).long()
    if validate_args:
        validation.check_log_probabilities(log_probs, dim)
        validation.check_index_range(indices, log_probs.shape[dim])
    log_probs = widened(log_probs).movedim(dim, -1)
    samples = torch.broadcast_shapes(log_probs.shape[:-1], indices.shape)
    bins = indices.clamp_min(0).expand(samples).unsqueeze(-1)
    picked = log_probs.expand(*samples, -1).gather(-1, bins).squeeze(-1)
    return torch.where(indices < 0, 0, -picked)


def _cdf_gap(probs: Tensor, target: Tensor, dim: int) -> Tensor:
    """The difference of the cumulative distributions, or zeros for a sample without a label."""
    unlabelled = target.sum(dim, keepdim=True) == 0
    return (widened(probs) - widened(target)).cumsum(dim).masked_fill(unlabelled, 0)


def _check_pair(probs: Tensor, target: Tensor, dim: int, validate_args: bool) -> None:
    validation.check_dim(probs, 'probs', dim)
    validation.check_target_shape(probs, target, dim)
    if validate_args:
        validation.check_probabilities(probs, 'probs', dim)
        validation.check_probabilities(target, 'target', dim, allow_zeros=True)
