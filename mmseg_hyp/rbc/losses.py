"""Losses between distributions over bins.

Each function returns one value per sample, without reduction. The loss of a sample without a label
is 0. The argument ``dim`` is the dimension of the bins, and ``validate_args`` says whether to check
the tensors' values.
"""

import torch
from torch import Tensor

from mmseg_hyp.rbc import validation
from mmseg_hyp.rbc.distributions import apply_hinge, at_least_float32


def wasserstein(
    probs: Tensor, target: Tensor, dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """Compute the Wasserstein-1 distance between probabilities and a target of their shape (Eq. 3).

    The distance is measured in bins, even if the bins differ in width.
    """
    _check_pair(probs, target, dim, validate_args)
    return _cdf_difference(probs, target, dim).abs().sum(dim)


def hinge_wasserstein(
    probs: Tensor, target: Tensor, hinge: float, dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """Compute the Wasserstein-1 distance after applying the hinge to the prediction (Eq. 10).

    Probability mass below ``hinge`` costs nothing, whichever bin it is in.

    Args:
        probs: Predicted probabilities, not logits.
        target: A distribution over the same bins.
        hinge: A probability in [0, 1). With 0, this is :func:`wasserstein`. The paper suggests 1/K.
        dim: The dimension of the bins.
        validate_args: Whether to check the tensors' values.

    Returns:
        The distance of each sample, in bins.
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
    """Compute the Wasserstein-1 distance from a distribution to one exact value (Eq. 4).

    Args:
        probs: Predicted probabilities.
        positions: The position of each bin's mass, (K,). For bins with predicted offsets, it has
            the shape of ``probs`` and receives a gradient.
        values: The true value of each sample. The loss of a non-finite value is 0.
        hinge: The hinge, as in :func:`hinge_wasserstein`.
        dim: The dimension of the bins.
        validate_args: Whether to check the tensors' values.

    Returns:
        The distance of each sample, in the units of ``values``.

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
    valid = values.isfinite()
    distances = (at_least_float32(positions) - values.where(valid, 0).unsqueeze(-1)).abs()
    return (probs * distances).sum(-1) * valid


def crps(probs: Tensor, target: Tensor, dim: int = -1, *, validate_args: bool = True) -> Tensor:
    """Compute the continuous ranked probability score (Eq. 13), or Cramér distance, in bins.

    This is a proper scoring rule: for a label drawn from the true distribution, predicting that
    distribution minimises the expected score. In contrast, the expected Wasserstein-1 distance is
    minimised by putting all mass on the median.
    """
    _check_pair(probs, target, dim, validate_args)
    return _cdf_difference(probs, target, dim).square().sum(dim)


def cdf_distance(
    probs: Tensor, positions: Tensor, values: Tensor, weights: Tensor, squared: bool = False
) -> Tensor:
    """Compute the W1 or Cramér distance between each sample's prediction and its target.

    For the cumulative distributions P and Q, W1 is the integral of |P - Q|, and the Cramér distance
    is the integral of its square. The usual method sorts the K + M points together. That is not
    needed here, because both lists are already sorted, and the bin of a value gives its place among
    the positions. After summation by parts, the integral is the sum of each point's position times
    the decrease of the integrand at that point.

    Args:
        probs: The predicted probabilities, of shape (..., K).
        positions: The position of each probability in bins, of shape (..., K). That of bin k lies
            between k and k + 1.
        values: The target's values in bins and in ascending order, of shape (..., M).
        weights: The target's weights, of shape (..., M), which sum to 1.
        squared: Whether to compute the Cramér distance instead of W1.

    Returns:
        The distances in bins, of shape (...).
    """
    penalty = torch.square if squared else torch.abs
    value_bins = values.long().clamp_(0, probs.shape[-1] - 1)
    bins_before = value_bins + (positions.gather(-1, value_bins) <= values)
    target_cdf = probs.new_zeros(*probs.shape[:-1], probs.shape[-1] + 1)
    target_cdf = target_cdf.scatter_add_(-1, bins_before, weights).cumsum_(-1)[..., :-1]

    cdf = probs.cumsum(-1)
    # These are the values of P - Q just after each predicted position and each target value.
    after_bins = cdf - target_cdf
    after_values = cdf.gather(-1, (bins_before - 1).clamp_min(0)) * (
        bins_before > 0
    ) - weights.cumsum(-1)
    # Any origin gives the same sum, but a nearby one avoids cancellation between large terms.
    origin = values[..., -1:]
    at_bins = (positions - origin) * (penalty(after_bins - probs) - penalty(after_bins))
    at_values = (values - origin) * (penalty(after_values + weights) - penalty(after_values))
    return at_bins.sum(-1) + at_values.sum(-1)


def cross_entropy(
    log_probs: Tensor, target: Tensor, dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """Compute the cross-entropy in nats from log-probabilities, for a target that may be smooth."""
    validation.check_dim(log_probs, 'log_probs', dim)
    validation.check_target_shape(log_probs, target, dim)
    if validate_args:
        validation.check_log_probabilities(log_probs, dim)
        validation.check_probabilities(target, 'target', dim, allow_zeros=True)
    return -(target * at_least_float32(log_probs).masked_fill(target == 0, 0)).sum(dim)


def nll(log_probs: Tensor, indices: Tensor, dim: int = -1, *, validate_args: bool = True) -> Tensor:
    """Compute the negative log-likelihood of the true bins ``indices``. An index of -1 gives 0."""
    validation.check_dim(log_probs, 'log_probs', dim)
    validation.check_index_dtype(indices)
    indices = validation.one_per_sample(indices, 'indices', log_probs, dim).long()
    if validate_args:
        validation.check_log_probabilities(log_probs, dim)
        validation.check_index_range(indices, log_probs.shape[dim])
    log_probs = at_least_float32(log_probs).movedim(dim, -1)
    samples = torch.broadcast_shapes(log_probs.shape[:-1], indices.shape)
    bins = indices.clamp_min(0).expand(samples).unsqueeze(-1)
    picked = log_probs.expand(*samples, -1).gather(-1, bins).squeeze(-1)
    return torch.where(indices < 0, 0, -picked)


def _cdf_difference(probs: Tensor, target: Tensor, dim: int) -> Tensor:
    """Subtract the cumulative distributions, and return zeros for a sample without a label."""
    unlabelled = target.sum(dim, keepdim=True) == 0
    return (
        (at_least_float32(probs) - at_least_float32(target)).cumsum(dim).masked_fill(unlabelled, 0)
    )


def _check_pair(probs: Tensor, target: Tensor, dim: int, validate_args: bool) -> None:
    validation.check_dim(probs, 'probs', dim)
    validation.check_target_shape(probs, target, dim)
    if validate_args:
        validation.check_probabilities(probs, 'probs', dim)
        validation.check_probabilities(target, 'target', dim, allow_zeros=True)
