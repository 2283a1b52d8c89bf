"""Losses between distributions over bins. Each returns one value per sample, unreduced."""

import torch
from torch import Tensor

from mmseg_hyp.errors import InputError
from mmseg_hyp.rbc.distributions import apply_hinge, widened


def wasserstein(probs: Tensor, target: Tensor, dim: int = -1) -> Tensor:
    """W1 (Eq. 3), in bins, even where bins differ in width."""
    return _cdf_gap(probs, target, dim).abs().sum(dim)


def hinge_wasserstein(probs: Tensor, target: Tensor, hinge: float, dim: int = -1) -> Tensor:
    """W1 after the hinge (Eq. 10), in bins: mass below ``hinge`` costs nothing, wherever it is.

    Args:
        probs: Predicted probabilities, not logits.
        target: A distribution over the same bins.
        hinge: From 0, which gives plain W1, to below 1. The paper suggests 1/K.
        dim: The dimension of the bins.
    """
    return wasserstein(apply_hinge(probs, hinge, dim), target, dim)


def point_wasserstein(
    probs: Tensor, positions: Tensor, values: Tensor, hinge: float = 0, dim: int = -1
) -> Tensor:
    """W1 to one exact value (Eq. 4), in that value's units.

    Args:
        probs: Predicted probabilities.
        positions: Where each bin's mass lies: (K,), or shaped like ``probs`` for bins with
            predicted offsets, which then get a gradient.
        values: The truth, one for each sample. A non-finite one costs 0.
        hinge: As in :func:`hinge_wasserstein`.
        dim: The dimension of the bins.

    Example:
        >>> positions = torch.tensor([0.0, 2.0]) + torch.tensor([0.5, -0.25])
        >>> point_wasserstein(torch.tensor([0.2, 0.8]), positions, torch.tensor(1.5))
        tensor(0.4000)
    """
    probs = apply_hinge(probs, hinge, dim).movedim(dim, -1)
    positions = positions if positions.ndim == 1 else positions.movedim(dim, -1)
    known = values.isfinite()
    distances = (widened(positions) - values.where(known, 0).unsqueeze(-1)).abs()
    return (probs * distances).sum(-1) * known


def crps(probs: Tensor, target: Tensor, dim: int = -1) -> Tensor:
    """The continuous ranked probability score (Eq. 13), in bins; as a loss, Cramér's distance.

    It is proper: given one label drawn from the true distribution, its expectation is least for
    that distribution. W1's is least for a spike at the median.
    """
    return _cdf_gap(probs, target, dim).square().sum(dim)


def cross_entropy(log_probs: Tensor, target: Tensor, dim: int = -1) -> Tensor:
    """Cross-entropy in nats, from ``log_normalise``'s output. It suits a smoothed target."""
    _check_bins(log_probs, target, dim)
    return -(target * widened(log_probs).masked_fill(target == 0, 0)).sum(dim)


def nll(log_probs: Tensor, indices: Tensor, dim: int = -1) -> Tensor:
    """The negative log-likelihood of the true bin. An index of -1 costs 0."""
    picked = widened(log_probs).gather(dim, indices.clamp_min(0).unsqueeze(dim)).squeeze(dim)
    return torch.where(indices < 0, 0, -picked)


def _cdf_gap(probs: Tensor, target: Tensor, dim: int) -> Tensor:
    _check_bins(probs, target, dim)
    return (widened(probs) - target).cumsum(dim)


def _check_bins(probs: Tensor, target: Tensor, dim: int) -> None:
    """Broadcasting would take labels, or a target along another dimension, without a word."""
    aligned = target.ndim == probs.ndim if dim >= 0 else target.ndim >= -dim
    if not aligned or target.shape[dim] != probs.shape[dim]:
        raise InputError(
            f'target must be a distribution over the {probs.shape[dim]} bins along dimension '
            f'{dim} of {tuple(probs.shape)}, got shape {tuple(target.shape)}: see dirac_target'
        )
