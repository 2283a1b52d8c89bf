"""Target distributions from bin indices. The bins become dimension ``dim`` of the result.

An index of -1 has no mass, so a sample with no other index gets a target of zeros.
"""

import torch
from torch import Tensor

from mmseg_hyp.errors import InputError


def dirac_target(indices: Tensor, count: int, dim: int = -1) -> Tensor:
    """All mass on the true bin, of ``count`` bins."""
    return gaussian_target(indices, count, 0, dim)


def gaussian_target(indices: Tensor, count: int, sigma: float, dim: int = -1) -> Tensor:
    """A Gaussian of ``sigma`` bins around the true bin, cut at the ends and normalised."""
    return mixture_target(indices.unsqueeze(dim), count, sigma, dim=dim)


def mixture_target(
    indices: Tensor, count: int, sigma: float = 0, weights: Tensor | None = None, dim: int = -1
) -> Tensor:
    """Add one Gaussian (or Dirac, if ``sigma`` is 0) for each label, and normalise the sum.

    Args:
        indices: Each sample's labels lie along ``dim``.
        count: K.
        sigma: In bins.
        weights: Each label's weight, broadcast against ``indices``. By default they are equal.
        dim: Holds the labels on the way in, and the bins on the way out.

    Example:
        >>> mixture_target(torch.tensor([[0, 2], [1, -1]]), 3)
        tensor([[0.5000, 0.0000, 0.5000],
                [0.0000, 1.0000, 0.0000]])
    """
    if not sigma >= 0:
        raise InputError(f'sigma cannot be negative, got {sigma}')
    if indices.is_floating_point():
        raise InputError('targets take bin indices: get them from bin_indices(values, edges)')
    mass = (indices >= 0) * (1.0 if weights is None else weights)
    bins = torch.arange(count, device=indices.device, dtype=mass.dtype)
    parts = []
    for index, weight in zip(indices.unbind(dim), mass.unbind(dim), strict=True):
        distance = bins - index.unsqueeze(-1)
        bump = (-0.5 * (distance / sigma).square()).exp() if sigma else distance == 0
        parts.append(weight.unsqueeze(-1) * bump)
    target = sum(parts[1:], parts[0])
    total = target.sum(-1, keepdim=True)
    return (target / total.masked_fill(total == 0, 1)).movedim(-1, dim)
