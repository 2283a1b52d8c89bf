"""Build target distributions from bin indices. The bins become dimension ``dim`` of the result.

An index of -1 marks a missing label and adds no mass. A sample without any label gets a target of
zeros.
"""

import torch
from torch import Tensor

from mmseg_hyp.errors import InputError
from mmseg_hyp.rbc import validation
from mmseg_hyp.rbc.distributions import at_least_float32


def dirac_target(
    indices: Tensor, count: int, dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """Build a one-hot target over ``count`` bins for each of the true bins ``indices``."""
    return gaussian_target(indices, count, 0, dim, validate_args=validate_args)


def gaussian_target(
    indices: Tensor, count: int, sigma: float, dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """Build a Gaussian target around each true bin, truncated at the end bins and normalised.

    Args:
        indices: The true bin of each sample, of any shape.
        count: The number of bins, K.
        sigma: The standard deviation, in bins.
        dim: The position of the new dimension of the bins.
        validate_args: Whether to check the tensors' values.

    Returns:
        Probabilities with the shape of ``indices``, and K bins inserted at ``dim``.
    """
    validation.check_index_dtype(indices)
    if not -indices.ndim - 1 <= dim <= indices.ndim:
        raise InputError(
            f'dim must be from {-indices.ndim - 1} to {indices.ndim} for indices of shape '
            f'{tuple(indices.shape)}, got {dim}'
        )
    labels = indices.unsqueeze(dim)
    return mixture_target(labels, count, sigma, dim=dim, validate_args=validate_args)


def mixture_target(
    indices: Tensor,
    count: int,
    sigma: float = 0,
    weights: Tensor | None = None,
    dim: int | None = None,
    *,
    validate_args: bool = True,
) -> Tensor:
    """Build a target from several labels per sample, as a normalised sum of Gaussians.

    Args:
        indices: The true bins. The labels of a sample lie along ``dim``.
        count: The number of bins, K.
        sigma: The standard deviation, in bins. With 0, each label puts its mass on one bin.
        weights: Each label's weight, broadcast against ``indices``. By default they are equal.
        dim: The dimension of the labels in the input, and of the bins in the result. It is the
            last by default, and must be stated for a vector, which holds one sample's labels.
        validate_args: Whether to check the tensors' values.

    Returns:
        Probabilities with the shape of ``indices``, but with K bins along ``dim``.

    Example:
        >>> mixture_target(torch.tensor([[0, 2], [1, -1]]), 3)
        tensor([[0.5000, 0.0000, 0.5000],
                [0.0000, 1.0000, 0.0000]])
    """
    if dim is None and indices.ndim == 1 and len(indices) > 1:
        raise InputError(
            f'indices of shape {tuple(indices.shape)} would be mixed into one target. For one '
            'label per sample, use gaussian_target. For the labels of one sample, pass dim=0'
        )
    dim = -1 if dim is None else dim
    if not sigma >= 0:
        raise InputError(f'sigma cannot be negative, got {sigma}')
    if count < 1 or count % 1:
        raise InputError(f'count must be the number of bins, a positive integer, got {count}')
    validation.check_index_dtype(indices)
    validation.check_dim(indices, 'indices', dim)
    if not indices.shape[dim]:
        raise InputError(f'indices holds no label along dim={dim}: use -1 for a missing label')
    if validate_args:
        validation.check_index_range(indices, count)
    if weights is not None:
        validation.check_weights_shape(weights, indices, dim)
        if validate_args:
            validation.check_weights(weights)
    mass = (indices >= 0) * (1.0 if weights is None else at_least_float32(weights))
    bins = torch.arange(count, device=indices.device, dtype=mass.dtype)
    parts = []
    for index, weight in zip(indices.unbind(dim), mass.unbind(dim), strict=True):
        distance = bins - index.unsqueeze(-1)
        component = (-0.5 * (distance / sigma).square()).exp() if sigma else distance == 0
        parts.append(weight.unsqueeze(-1) * component)
    target = sum(parts[1:], parts[0])
    total = target.sum(-1, keepdim=True)
    return (target / total.masked_fill(total == 0, 1)).movedim(-1, dim)
