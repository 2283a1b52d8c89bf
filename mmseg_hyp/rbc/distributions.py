"""From logits to probabilities over bins, the hinge, and measures of uncertainty.

Half-precision input is computed, and returned, in float32.
"""

import torch
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.errors import InputError
from mmseg_hyp.rbc.validation import check_dim, check_logits, check_probabilities

NORMALISATIONS = ('softplus', 'softmax')
#: Spread over the bins before dividing by the sum of softplus, which can underflow to 0.
_SOFTPLUS_FLOOR = 1e-7
#: Less mass above the hinge counts as none. It is rounding error, as for a uniform distribution
#: at a hinge of 1/K, and dividing by it would give an enormous gradient.
_LEAST_EXCESS = 1e-6


def widened(tensor: Tensor) -> Tensor:
    """``tensor`` in float32 or better."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def check_normalisation(method: str) -> None:
    if method not in NORMALISATIONS:
        raise InputError(f'normalisation must be {" or ".join(NORMALISATIONS)}, got {method!r}')


def check_hinge(hinge: float) -> None:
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
    """These functions also take targets, in which a sample without a label is all zeros."""
    check_dim(probs, 'probs', dim)
    if validate_args:
        check_probabilities(probs, 'probs', dim, allow_zeros=True)


def normalise(
    logits: Tensor, method: str = 'softplus', dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """Probabilities, by softplus over its sum or by softmax (Eq. 5).

    Under W1, softmax starves a bin of gradient once its probability is small (Eq. 7).
    """
    _check_logits(logits, method, dim, validate_args)
    if method == 'softmax':
        return widened(logits).softmax(dim)
    mass = functional.softplus(widened(logits)) + _SOFTPLUS_FLOOR / logits.shape[dim]
    return mass / mass.sum(dim, keepdim=True)


def log_normalise(
    logits: Tensor, method: str = 'softplus', dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """The logarithm of :func:`normalise`, finite however far apart the logits are."""
    _check_logits(logits, method, dim, validate_args)
    if method == 'softmax':
        return widened(logits).log_softmax(dim)
    return normalise(logits, method, dim, validate_args=False).log()


def apply_hinge(
    probs: Tensor, hinge: float, dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """Take ``hinge`` off every bin, and normalise what is left (Eq. 8, 9).

    A sample with no bin above the hinge is returned as it is, so that it still has a gradient.
    """
    check_hinge(hinge)
    _check_probs(probs, dim, validate_args)
    probs = widened(probs)
    if not hinge:
        return probs
    excess = (probs - hinge).relu()
    total = excess.sum(dim, keepdim=True)
    none = total < _LEAST_EXCESS
    return torch.where(none, probs, excess / total.masked_fill(none, 1))


def below_hinge(
    probs: Tensor, hinge: float, dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """Whether a sample has no bin above the hinge."""
    check_hinge(hinge)
    _check_probs(probs, dim, validate_args)
    return (widened(probs.detach()) - hinge).relu().sum(dim) < _LEAST_EXCESS


def entropy(probs: Tensor, dim: int = -1, *, validate_args: bool = True) -> Tensor:
    """Shannon entropy in nats (Eq. 12). Bin widths play no part."""
    _check_probs(probs, dim, validate_args)
    probs = widened(probs)
    return -(probs * probs.clamp_min(torch.finfo(probs.dtype).tiny).log()).sum(dim)


def variance(probs: Tensor, dim: int = -1, *, validate_args: bool = True) -> Tensor:
    """The variance of the bin index (Eq. 14)."""
    _check_probs(probs, dim, validate_args)
    probs = widened(probs).movedim(dim, -1)
    bins = torch.arange(probs.shape[-1], device=probs.device)
    # Eq. 14's difference of two large sums would cancel.
    return (probs * (bins - (probs * bins).sum(-1, keepdim=True)).square()).sum(-1)


def inverse_maximum(probs: Tensor, dim: int = -1, *, validate_args: bool = True) -> Tensor:
    """One over the largest probability (Eq. 15)."""
    _check_probs(probs, dim, validate_args)
    return 1 / widened(probs).amax(dim)


#: Each measure of uncertainty, by the name that scores carry.
UNCERTAINTIES = {'entropy': entropy, 'variance': variance, 'max': inverse_maximum}
