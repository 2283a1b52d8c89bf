"""Scores of how well a measure of uncertainty ranks some pixels, the positives, above the others.

The pixels are not sorted, but counted in narrow bins of the measure. Within a bin they count as
being in random order, and each score is its expected value over those orders.

Shapes: B bins, from the most certain to the least.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import digamma
from torch import Tensor

#: The layout of a float32.
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
#: The share of the positives that has to be found, for FPR95.
_RECALL = 0.95


@dataclass(frozen=True)
class LogBins:
    """Bins whose width grows with the value, so that they need no knowledge of the values' scale.

    The bin of a float is read from its leading bits. That takes no logarithm, and gives the same
    bin on every device. Values beyond either end fall into the bin at that end.

    Attributes:
        lowest: The bins start at 2 ** lowest.
        highest: They end at 2 ** highest.
        bits: Each doubling of the value spans 2 ** bits equally wide bins.
        signed: Whether the same bins are mirrored for negative values.

    Example:
        >>> LogBins(0, 2, bits=1)(torch.tensor([0, 1.4, 1.5, 2, 3, 100])).tolist()
        [0, 0, 1, 2, 3, 3]
    """

    lowest: int
    highest: int
    bits: int
    signed: bool = False

    def __len__(self) -> int:
        return (self.highest - self.lowest) << (self.bits + self.signed)

    def __call__(self, values: Tensor) -> Tensor:
        """Return the bin of each value, as int32. A higher value never has a lower bin."""
        values, count = values.float(), (self.highest - self.lowest) << self.bits
        magnitudes = values.abs() if self.signed else values
        bins = magnitudes.view(torch.int32) >> (_MANTISSA_BITS - self.bits)
        bins.sub_((self.lowest + _EXPONENT_BIAS) << self.bits).clamp_(0, count - 1)
        return torch.where(values < 0, count - 1 - bins, count + bins) if self.signed else bins


def detection_scores(negatives: np.ndarray, positives: np.ndarray) -> tuple[float, ...] | None:
    """Return AUROC, the average precision and the FPR at 95% TPR, in percent.

    Args:
        negatives: (B,) the number of pixels in each bin that should not be flagged.
        positives: (B,) the number of those that should.

    Returns:
        The three scores, or ``None`` if all pixels are of one kind.

    Example:
        >>> auroc, precision, _ = detection_scores(np.array([1, 0, 1, 0]), np.array([0, 1, 0, 1]))
        >>> auroc, round(precision, 2)
        (75.0, 83.33)
    """
    if not (negatives.any() and positives.any()):
        return None
    # The least certain pixels are flagged first.
    pixels, hits, pixels_before, hits_before = _occupied(negatives[::-1], positives[::-1])
    false, false_before = pixels - hits, pixels_before - hits_before
    total, false_total = hits.sum(), false.sum()

    auroc = (false * (hits_before + hits / 2)).sum() / (total * false_total)

    # If the j-th pixel of a bin is a positive, then (j - 1) * others of the earlier ones are too.
    others = (hits - 1) / (pixels - 1).clip(1)
    precisions = _sum_of_ratios(hits_before + 1 - others, others, pixels_before, pixels)
    precision = (hits / pixels * precisions).sum() / total

    last = np.searchsorted(hits_before + hits, _RECALL * total)
    share = (_RECALL * total - hits_before[last]) / hits[last]
    false_rate = (false_before[last] + share * false[last]) / false_total
    return tuple(100 * float(score) for score in (auroc, precision, false_rate))


def risk_coverage_area(hits: np.ndarray, errors: np.ndarray) -> float:
    """Return AURC in percent: the error rate of the n most certain pixels, averaged over all n."""
    pixels, wrong, pixels_before, wrong_before = _occupied(hits, errors)
    risks = _sum_of_ratios(wrong_before, wrong / pixels, pixels_before, pixels)
    return 100 * float(risks.sum() / pixels.sum())


def _occupied(negatives: np.ndarray, positives: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the pixels and the positives of each bin that has any, and those of all before it."""
    pixels = negatives + positives
    pixels, positives = pixels[pixels > 0].astype(float), positives[pixels > 0].astype(float)
    return pixels, positives, pixels.cumsum() - pixels, positives.cumsum() - positives


def _sum_of_ratios(
    start: np.ndarray, slope: np.ndarray, before: np.ndarray, count: np.ndarray
) -> np.ndarray:
    """Return the sum of (start + slope * j) / (before + j) over j from 1 to ``count``."""
    harmonic = digamma(before + count + 1) - digamma(before + 1)
    return slope * count + (start - slope * before) * harmonic
