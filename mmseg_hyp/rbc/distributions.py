"""Probabilities over bins: normalisation, the hinge, and measures of uncertainty.

Half-precision inputs are computed and returned in float32. In every function, ``dim`` is the
dimension of the bins, and ``validate_args`` says whether to check the tensors' values.
"""

import torch
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.errors import InputError
from mmseg_hyp.rbc.validation import check_dim, check_logits, check_probabilities

NORMALISATIONS = ('softplus', 'softmax')
#: This mass is spread over the bins before normalising, as the sum of softplus can underflow to 0.
_SOFTPLUS_FLOOR = 1e-7
#: A smaller mass above the hinge is treated as zero. It is a rounding error, as for a uniform
#: distribution at a hinge of 1/K, and dividing by it would give an enormous gradient.
_MIN_EXCESS = 1e-6


def at_least_float32(tensor: Tensor) -> Tensor:
    """Convert ``tensor`` to float32, unless it already has a higher precision."""
    if tensor.dtype == torch.float32:
        return tensor
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def check_normalisation(method: str) -> None:
    """Raise an error if ``method`` is not one of ``NORMALISATIONS``."""
    if method not in NORMALISATIONS:
        raise InputError(f'normalisation must be {" or ".join(NORMALISATIONS)}, got {method!r}')


def check_hinge(hinge: float) -> None:
    """Raise an error unless ``hinge`` lies in [0, 1)."""
    if not 0 <= hinge < 1:
        raise InputError(
            f'hinge is a probability, at least 0 and below 1 (about 1 / bins is usual), got {hinge}'
        )


def _check_logits(logits: Tensor, method: str, dim: int, validate_args: bool) -> None:
    check_normalisation(method)
    check_dim(logits, 'logits', dim)
    if validate_args:
        check_logits(logits, dim)


def _check_probs(probs: Tensor, dim: int, validate_args: bool) -> None:
    """Check probabilities, and allow the all-zero target of a sample without a label."""
    check_dim(probs, 'probs', dim)
    if validate_args:
        check_probabilities(probs, 'probs', dim, allow_zeros=True)


def normalise(
    logits: Tensor, method: str = 'softplus', dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """Convert logits to probabilities (Eq. 5).

    Args:
        logits: Logits over K bins.
        method: ``'softplus'`` divides the softplus of the logits by its sum. With ``'softmax'``,
            the gradient of the Wasserstein loss vanishes for bins of small probability (Eq. 7).
        dim: The dimension of the bins.
        validate_args: Whether to check that the logits are not already probabilities.

    Returns:
        Probabilities with the shape of ``logits``.
    """
    _check_logits(logits, method, dim, validate_args)
    if method == 'softmax':
        return at_least_float32(logits).softmax(dim)
    mass = functional.softplus(at_least_float32(logits)) + _SOFTPLUS_FLOOR / logits.shape[dim]
    return mass / mass.sum(dim, keepdim=True)


def log_normalise(
    logits: Tensor, method: str = 'softplus', dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """Return the logarithm of :func:`normalise`. It is finite however far apart the logits are."""
    _check_logits(logits, method, dim, validate_args)
    if method == 'softmax':
        return at_least_float32(logits).log_softmax(dim)
    return normalise(logits, method, dim, validate_args=False).log()


def apply_hinge(
    probs: Tensor, hinge: float, dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """Subtract ``hinge`` from every probability, clip at 0, and normalise again (Eq. 8, 9).

    A sample with no bin above the hinge is returned unchanged, so that it still has a gradient.
    """
    check_hinge(hinge)
    _check_probs(probs, dim, validate_args)
    probs = at_least_float32(probs)
    if not hinge:
        return probs
    excess = (probs - hinge).relu()
    total = excess.sum(dim, keepdim=True)
    all_below = total < _MIN_EXCESS
    return torch.where(all_below, probs, excess / total.masked_fill(all_below, 1))


def below_hinge(
    probs: Tensor, hinge: float, dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """Return a mask of the samples that have no bin above the hinge."""
    check_hinge(hinge)
    _check_probs(probs, dim, validate_args)
    return (at_least_float32(probs.detach()) - hinge).relu().sum(dim) < _MIN_EXCESS


def entropy(probs: Tensor, dim: int = -1, *, validate_args: bool = True) -> Tensor:
    """Compute the Shannon entropy of each sample in nats, regardless of bin widths (Eq. 12)."""
    _check_probs(probs, dim, validate_args)
    probs = at_least_float32(probs)
    return -(probs * probs.clamp_min(torch.finfo(probs.dtype).tiny).log()).sum(dim)


def variance(probs: Tensor, dim: int = -1, *, validate_args: bool = True) -> Tensor:
    """Compute the variance of the bin index for each sample, in squared bins (Eq. 14)."""
    _check_probs(probs, dim, validate_args)
    probs = at_least_float32(probs).movedim(dim, -1)
    bins = torch.arange(probs.shape[-1], device=probs.device)
    # The mean is subtracted first, because Eq. 14's difference of two large sums loses precision.
    return (probs * (bins - (probs * bins).sum(-1, keepdim=True)).square()).sum(-1)


def inverse_maximum(probs: Tensor, dim: int = -1, *, validate_args: bool = True) -> Tensor:
    """Compute the reciprocal of each sample's largest probability (Eq. 15)."""
    _check_probs(probs, dim, validate_args)
    return 1 / at_least_float32(probs).amax(dim)


#: The measures of uncertainty, by the name that they have in the keys of scores.
UNCERTAINTIES = {'entropy': entropy, 'variance': variance, 'max': inverse_maximum}
