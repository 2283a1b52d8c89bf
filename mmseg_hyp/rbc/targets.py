"""Target distributions from bin indices. The bins become dimension ``dim`` of the result.

An index of -1 has no mass, so a sample with no other index gets a target of zeros.
"""

import torch
from torch import Tensor

from mmseg_hyp.errors import InputError
from mmseg_hyp.rbc import validation
from mmseg_hyp.rbc.distributions import widened


def dirac_target(
    indices: Tensor, count: int, dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """All mass on the true bin, of ``count`` bins."""
    return gaussian_target(indices, count, 0, dim, validate_args=validate_args)


def gaussian_target(
    indices: Tensor, count: int, sigma: float, dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """A Gaussian of ``sigma`` bins around the true bin, cut at the ends and normalised."""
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
    dim: int = -1,
    *,
    validate_args: bool = True,
) -> Tensor:
    """Add one Gaussian (or Dirac, if ``sigma`` is 0) for each label, and normalise the sum.

    Args:
        indices: Each sample's labels lie along ``dim``.
        count: K.
        sigma: In bins.
        weights: Each label's weight, broadcast against ``indices``. By default they are equal.
        dim: Holds the labels on the way in, and the bins on the way out.
        validate_args: Whether to check the tensors' values.

    Example:
        >>> mixture_target(torch.tensor([[0, 2], [1, -1]]), 3)
        tensor([[0.5000, 0.0000, 0.5000],
                [0.0000, 1.0000, 0.0000]])
    """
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
    mass = (indices >= 0) * (1.0 if weights is None else widened(weights))
    bins = torch.arange(count, device=indices.device, dtype=mass.dtype)
    parts = []
    for index, weight in zip(indices.unbind(dim), mass.unbind(dim), strict=True):
        distance = bins - index.unsqueeze(-1)
        bump = (-0.5 * (distance / sigma).square()).exp() if sigma else distance == 0
        parts.append(weight.unsqueeze(-1) * bump)
    target = sum(parts[1:], parts[0])
    total = target.sum(-1, keepdim=True)
    return (target / total.masked_fill(total == 0, 1)).movedim(-1, dim)
