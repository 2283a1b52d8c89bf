"""The training loss of :class:`BinnedRegression`, on a scale where bin k spans k to k + 1.

Shapes: K bins and M labels per sample. Both lie along the dimension ``dim``.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mmseg_hyp.errors import InputError
from mmseg_hyp.rbc.distributions import apply_hinge, check_hinge, log_normalise, normalise
from mmseg_hyp.rbc.losses import cdf_distance
from mmseg_hyp.rbc.summaries import wrap

LOSSES = ('cross_entropy', 'w1', 'cramer')
#: How far below its peak a Gaussian's exponent may fall. A CPU is slow on numbers that underflow.
_LOWEST_EXPONENT = -50.0


@dataclass(frozen=True)
class Objective:
    """A loss and its target. :class:`BinnedRegression` describes the settings."""

    kind: str
    sigma: float
    hinge: float = 0
    hinge_target: bool = False
    snap: bool = False
    circular: bool = False

    def __post_init__(self) -> None:
        check_hinge(self.hinge)
        if self.kind not in LOSSES:
            raise InputError(f'the loss kind must be one of {", ".join(LOSSES)}, got {self.kind!r}')
        if self.hinge and self.kind != 'w1':
            raise InputError(f'only w1 has a hinge: set hinge=0 for {self.kind}')
        if not 0 <= self.sigma < math.inf:
            raise InputError(f'sigma is a width in bins, and cannot be negative; got {self.sigma}')

    def losses(
        self,
        logits: Tensor,
        places: Tensor,
        shares: Tensor | None,
        offsets: Tensor | None,
        normalisation: str,
        dim: int,
    ) -> Tensor:
        """Return the loss of each sample. That of a sample without a label is finite but arbitrary.

        Args:
            logits: The logits of the K bins.
            places: The M labels, from 0 to below K.
            shares: The weights of the labels, which sum to 1 or to 0. ``None`` if M is 1.
            offsets: Each bin's offset from its centre, in bins.
            normalisation: How logits become probabilities.
            dim: The dimension of the bins, counted from the end.
        """
        if self.kind == 'cross_entropy':
            log_probs = log_normalise(logits, normalisation, dim, validate_args=False)
            if self.sigma:
                losses = -(self.target(places, shares, logits.shape[dim], dim) * log_probs).sum(dim)
            else:
                losses = -_weighted_sum(log_probs.gather(dim, places.long()), shares, dim)
            if offsets is None:
                return losses
            misses = offsets.gather(dim, places.long()) - (places.frac() - 0.5)
            return losses + _weighted_sum(misses.abs(), shares, dim)

        probs = normalise(logits, normalisation, dim, validate_args=False)
        probs = apply_hinge(probs, self.hinge, dim, validate_args=False)
        if offsets is not None:
            return self._between_points(probs, offsets, places, shares, dim)
        target = self.target(places, shares, logits.shape[dim], dim)
        if self.hinge_target:
            target = apply_hinge(target, self.hinge, dim, validate_args=False)
        flows = (probs - target).cumsum(dim)
        if self.circular:
            # Mass may also flow across the seam. That adds a constant to every flow.
            is_w1 = self.kind == 'w1'
            flows = flows - (flows.median(dim, True).values if is_w1 else flows.mean(dim, True))
        return (flows.abs() if self.kind == 'w1' else flows.square()).sum(dim)

    def target(self, places: Tensor, shares: Tensor | None, count: int, dim: int) -> Tensor:
        """Return the normalised sum of a Gaussian around each label, over ``count`` bins."""
        if not self.sigma:
            shape = list(places.shape)
            shape[dim] = count
            shares = torch.ones_like(places) if shares is None else shares
            return shares.new_zeros(shape).scatter_add(dim, places.long(), shares)
        centres = _centres(count, places, dim)
        if self.snap:
            places = places.floor() + 0.5

        factor = -0.5 / self.sigma**2

        def gaussian(place: Tensor) -> Tensor:
            gaps = wrap(centres - place, count) if self.circular else centres - place
            # The label's own bin is at most half a bin away.
            exponents = gaps.mul_(gaps).mul_(factor).clamp_min_(factor / 4 + _LOWEST_EXPONENT)
            # In the paper's mixture, a label loses the weight that lies beyond the end bins.
            return exponents.exp_() if self.snap and shares is not None else exponents.softmax(dim)

        if shares is None:
            return gaussian(places)
        parts = zip(places.split(1, dim), shares.split(1, dim), strict=True)
        first, *others = (gaussian(place) * share for place, share in parts)
        target = sum(others, first)
        total = target.sum(dim, keepdim=True)
        return target / total.masked_fill(total == 0, 1)

    def _between_points(
        self, probs: Tensor, offsets: Tensor, places: Tensor, shares: Tensor | None, dim: int
    ) -> Tensor:
        """Return the distance between the shifted bins and the exact labels."""
        positions = _centres(probs.shape[dim], probs, dim) + offsets
        if shares is None and self.kind == 'w1':
            return (probs * (positions - places).abs()).sum(dim)
        places, order = places.sort(dim)
        shares = torch.ones_like(places) if shares is None else shares.gather(dim, order)
        probs, positions, places, shares = (
            part.movedim(dim, -1) for part in (probs, positions, places, shares.to(probs.dtype))
        )
        return cdf_distance(probs, positions, places, shares, squared=self.kind == 'cramer')


def _centres(count: int, like: Tensor, dim: int) -> Tensor:
    centres = torch.arange(0.5, count, dtype=like.dtype, device=like.device)
    return centres if dim == -1 else centres.view(-1, *[1] * (-1 - dim))


def _weighted_sum(terms: Tensor, shares: Tensor | None, dim: int) -> Tensor:
    return terms.squeeze(dim) if shares is None else (terms * shares).sum(dim)
