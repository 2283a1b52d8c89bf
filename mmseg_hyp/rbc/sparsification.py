"""Sparsification curves, which measure how well an uncertainty ranks the errors."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from mmseg_hyp.errors import InputError

#: The percentages of the samples that are removed, as in the authors' code.
REMOVED = range(99)
HISTOGRAM_BINS = 1 << 16
#: An upper bound on asinh(log-odds) for any float32 value within the range of a ranking.
_LARGEST_KEY = 5.5
#: Errors are summed as integer multiples of this, so that the sum does not depend on their order.
_ERROR_UNIT = 2.0**-20


def sparsification_curves(
    errors: Tensor | ArrayLike, uncertainty: Tensor | ArrayLike
) -> tuple[Tensor, Tensor]:
    """Compute the sparsification curve and its oracle.

    Point i is the mean absolute error after removing the floor(i N / 100) most uncertain of the N
    samples. The oracle removes the samples with the largest errors instead. Among equally uncertain
    samples, the earlier one is removed first.

    Args:
        errors: The errors, of any shape. Their sign is ignored.
        uncertainty: The uncertainties, of the same shape.

    Returns:
        The curve and the oracle, each (99,) and relative to the mean of all errors. If every error
        is 0, both are 0.
    """
    magnitudes = torch.as_tensor(errors, dtype=torch.float64).detach().abs()
    uncertainties = torch.as_tensor(uncertainty, dtype=torch.float64, device=magnitudes.device)
    if magnitudes.shape != uncertainties.shape or not magnitudes.numel():
        raise InputError(
            'errors and uncertainty need the same shape and at least one sample, got '
            f'{tuple(magnitudes.shape)} and {tuple(uncertainties.shape)}'
        )
    if not magnitudes.isfinite().all() or uncertainties.isnan().any():
        raise InputError('errors must be finite and uncertainty not NaN: mask unlabelled samples')
    magnitudes, total = magnitudes.flatten(), magnitudes.numel()
    kept = total - torch.tensor(REMOVED, device=magnitudes.device) * total // 100

    def curve(ranking: Tensor) -> Tensor:
        remaining = magnitudes[ranking.argsort(descending=True, stable=True).flip(0)].cumsum(0)
        means = remaining[kept - 1] / kept
        return means / means[0].clamp_min(torch.finfo(means.dtype).tiny)

    return curve(uncertainties.flatten()), curve(magnitudes)


def ause(errors: Tensor | ArrayLike, uncertainty: Tensor | ArrayLike) -> float:
    """Compute the area between the two :func:`sparsification_curves`, times 100.

    Lower is better. A perfect ranking scores 0, and one that is worse than chance can exceed 100.

    Example:
        >>> ause([1, 3], [0.1, 0.9]), ause([1, 3], [0.9, 0.1])
        (0.0, 49.0)
    """
    curve, oracle = sparsification_curves(errors, uncertainty)
    return float((curve - oracle).sum())


def ranking_bounds(count: int) -> dict[str, tuple[float, float]]:
    """Return the range of each of the paper's measures of uncertainty, for ``count`` bins."""
    return {'entropy': (0, math.log(count)), 'variance': (0, count**2 / 4), 'max': (1, count)}


def rank_bins(ranking: Tensor, bounds: tuple[float, float] | None = None) -> Tensor:
    """Return the bin of :class:`RankedErrors` that each ranking value falls into.

    With ``bounds``, the bins are narrowest at both of them. Without, they cover every float32
    number, and values from 0.001 to 1,000 are told apart if they differ by 0.25%.
    """
    low, high = bounds or (0, None)
    log_odds = (ranking - low if bounds else ranking.abs()).clamp_(1e-38, 1e38).log_()
    if high is not None:
        log_odds -= (high - ranking).clamp_(1e-38, 1e38).log_()
    # The bins are uniform in asinh(log_odds), which is written out here.
    keys = (log_odds.abs() + (log_odds.square() + 1).sqrt_()).log_().copysign_(log_odds)
    if not bounds:  # Each sign gets half of the bins.
        keys = keys.add_(_LARGEST_KEY).mul_(ranking.sign() / 2)
    bins = keys.add_(_LARGEST_KEY).mul_(HISTOGRAM_BINS / 2 / _LARGEST_KEY).long()
    return bins.clamp_(0, HISTOGRAM_BINS - 1)


@dataclass(frozen=True)
class RankedErrors:
    """A histogram of errors by a ranking value, giving a sparsification curve in constant memory.

    The bins are narrowest at both ends of the ranking's range, where the values of confident and of
    untrained models concentrate. The curve assumes that the samples in a bin have equal errors.

    Attributes:
        table: (2, bins) int64. The rows hold the number of samples and the sum of their errors.
    """

    table: np.ndarray

    def __add__(self, other: 'RankedErrors') -> 'RankedErrors':
        return RankedErrors(self.table + other.table)

    @classmethod
    def of(cls, errors: Tensor, ranking: Tensor, low: float, high: float) -> 'RankedErrors':
        """Count absolute ``errors`` (N,) by their ``ranking``, which lies in [low, high]."""
        bins = rank_bins(ranking, (low, high))
        units = (errors / _ERROR_UNIT).round_().long()
        table = bins.new_zeros(2, HISTOGRAM_BINS)
        table.scatter_add_(1, bins.expand(2, -1), torch.stack([torch.ones_like(units), units]))
        return cls(table.cpu().numpy())

    @property
    def samples(self) -> int:
        """The number of samples."""
        return int(self.table[0].sum())

    @property
    def mean(self) -> float:
        """The mean absolute error of all samples."""
        return float(self.table[1].sum()) * _ERROR_UNIT / self.samples

    def curve(self) -> np.ndarray:
        """Return the curve (99,) that :func:`sparsification_curves` defines."""
        samples, errors = np.concatenate([[[0], [0]], self.table], 1).cumsum(1)
        kept = samples[-1] - np.arange(len(REMOVED)) * int(samples[-1]) // 100
        means = np.interp(kept, samples, errors) / kept
        return means / means[0] if means[0] else means

    def ause(self, oracle: 'RankedErrors') -> float:
        """Return the :func:`ause`, given the same errors ranked by themselves."""
        return float((self.curve() - oracle.curve()).sum())
