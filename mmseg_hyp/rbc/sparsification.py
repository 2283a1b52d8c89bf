"""How well an uncertainty ranks errors."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from mmseg_hyp.errors import InputError

#: The percentages of the samples that are removed, as in the authors' code.
REMOVED = range(99)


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
