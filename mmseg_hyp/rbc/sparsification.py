"""How well an uncertainty ranks errors."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from mmseg_hyp.errors import InputError

#: The percentages of the samples that are removed, as in the authors' code.
REMOVED = range(99)
_CELLS = 1 << 16
#: asinh of the log-odds of any float32 within its range stays below this.
_LARGEST_KEY = 5.5
#: Errors are summed as whole multiples of this, so their order makes no difference.
_ERROR_UNIT = 2.0**-20


def sparsification_curves(
    errors: Tensor | ArrayLike, uncertainty: Tensor | ArrayLike
) -> tuple[Tensor, Tensor]:
    """Return the curve and its oracle, each (99,) and relative to the mean of all errors.

    Point i is the mean absolute error after removing the floor(i N / 100) most uncertain of the N
    samples, or for the oracle those with the largest errors. Of equally uncertain samples, the
    earlier goes first. If every error is 0, so are both curves.

    Args:
        errors: Any shape; the sign is dropped.
        uncertainty: The same shape.
    """
    sizes = torch.as_tensor(errors, dtype=torch.float64).detach().abs()
    doubts = torch.as_tensor(uncertainty, dtype=torch.float64, device=sizes.device)
    if sizes.shape != doubts.shape or not sizes.numel():
        raise InputError(
            'errors and uncertainty need the same shape and at least one sample, got '
            f'{tuple(sizes.shape)} and {tuple(doubts.shape)}'
        )
    if not sizes.isfinite().all() or doubts.isnan().any():
        raise InputError('errors must be finite and uncertainty not NaN: mask unlabelled samples')
    sizes, total = sizes.flatten(), sizes.numel()
    kept = total - torch.tensor(REMOVED, device=sizes.device) * total // 100

    def curve(ranking: Tensor) -> Tensor:
        remaining = sizes[ranking.argsort(descending=True, stable=True).flip(0)].cumsum(0)
        means = remaining[kept - 1] / kept
        return means / means[0].clamp_min(torch.finfo(means.dtype).tiny)

    return curve(doubts.flatten()), curve(sizes)


def ause(errors: Tensor | ArrayLike, uncertainty: Tensor | ArrayLike) -> float:
    """The area between the two :func:`sparsification_curves`, times 100. Lower is better.

    A perfect ranking scores 0. One that is worse than chance can pass 100.

    Example:
        >>> ause([1, 3], [0.1, 0.9]), ause([1, 3], [0.9, 0.1])
        (0.0, 49.0)
    """
    curve, oracle = sparsification_curves(errors, uncertainty)
    return float((curve - oracle).sum())


@dataclass(frozen=True)
class RankedErrors:
    """A sparsification curve in constant memory: samples and their errors, in cells of a ranking.

    Cells are narrowest at the two ends of the ranking's range, where confident models and
    untrained ones crowd their values. The samples within a cell are removed evenly.

    Attributes:
        table: (2, cells) int64: the number of samples, and the sum of their errors.
    """

    table: np.ndarray

    def __add__(self, other: 'RankedErrors') -> 'RankedErrors':
        return RankedErrors(self.table + other.table)

    @classmethod
    def of(cls, errors: Tensor, ranking: Tensor, low: float, high: float) -> 'RankedErrors':
        """Count absolute ``errors`` (N,) by their ``ranking``, which lies in [low, high]."""
        odds = (ranking - low).clamp_min_(1e-38).log_() - (high - ranking).clamp_min_(1e-38).log_()
        keys = (odds.abs() + (odds.square() + 1).sqrt_()).log_().copysign_(odds)
        cells = keys.add_(_LARGEST_KEY).mul_(_CELLS / 2 / _LARGEST_KEY).long()
        units = (errors / _ERROR_UNIT).round_().long()
        table = cells.new_zeros(2, _CELLS)
        table.scatter_add_(1, cells.expand(2, -1), torch.stack([torch.ones_like(units), units]))
        return cls(table.cpu().numpy())

    @property
    def samples(self) -> int:
        return int(self.table[0].sum())

    @property
    def mean(self) -> float:
        return float(self.table[1].sum()) * _ERROR_UNIT / self.samples

    def curve(self) -> np.ndarray:
        """As in :func:`sparsification_curves`."""
        samples, errors = np.pad(self.table.cumsum(1), [(0, 0), (1, 0)])
        kept = self.samples - np.array(REMOVED) * self.samples // 100
        means = np.interp(kept, samples, errors) / kept
        return means / means[0] if means[0] else means
