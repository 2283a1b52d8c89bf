"""95% intervals of scores, from a bootstrap over blocks of images.

Shapes: G blocks, R resamples.

A score is a function of counts that add up over images. A resample draws G blocks with replacement,
so its counts are a weighted sum of the blocks'. The draws depend only on G. Two models that are
scored on the same blocks therefore get the same resamples, and can be compared in pairs.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from mmseg_hyp.errors import InputError

RESAMPLES = 200
#: With fewer blocks or images than these, an interval would be too narrow too often.
FEWEST_BLOCKS = 8
FEWEST_IMAGES = 20
#: The counts of this many resamples are held at a time.
_CHUNK = 25
#: The bias of a sum of absolute gaps, such as ECE, is largest if the true gaps are 0. A resample
#: then has sqrt(2) times the noise of the images, so resamples show only sqrt(2) - 1 of that bias.
_BIAS_FACTOR = 1 / (math.sqrt(2) - 1)

Interval = tuple[float, float]


@dataclass(frozen=True)
class Variance:
    """The estimated variance of a score from one source, with the estimate's degrees of freedom."""

    value: float
    degrees: float


def margin(variances: Iterable[Variance]) -> float:
    """Return half the width of Student's 95% interval, for independent sources of variance.

    Their degrees of freedom are combined by the Welch-Satterthwaite equation.

    Example:
        >>> round(margin([Variance(4.0, 9)]), 3)
        4.524
    """
    from scipy.special import stdtrit  # slow to import

    parts = [part for part in variances if part.value > 0]
    if not parts:
        return 0.0
    total = sum(part.value for part in parts)
    degrees = 1 / sum((part.value / total) ** 2 / part.degrees for part in parts)
    return float(stdtrit(degrees, 0.975)) * math.sqrt(total)


def interval_around(
    value: float, deviations: np.ndarray, blocks: float, others: Iterable[Variance] = ()
) -> Interval:
    """Return Student's 95% interval from the resamples' variance, extended against their bias.

    Args:
        value: A score, or a difference of two.
        deviations: Its value (R,) in each resample, minus ``value``.
        blocks: The effective number of blocks.
        others: Its variance from sources other than the images.
    """
    over_images = Variance(float(deviations.var()) * blocks / (blocks - 1), blocks - 1)
    half_width, bias = margin([over_images, *others]), _BIAS_FACTOR * float(deviations.mean())
    return value - half_width - max(bias, 0), value + half_width - min(bias, 0)


def effective_blocks(sizes: np.ndarray) -> float:
    """Return how many blocks of one size are worth as much as blocks of these sizes (Kish)."""
    return float(sizes.sum() ** 2 / max(np.square(sizes).sum(), 1))


def why_too_few(sizes: np.ndarray) -> str | None:
    """Explain why blocks with these numbers of images give no intervals, if they do not."""
    images, blocks = int(sizes.sum()), round(effective_blocks(sizes))
    if images < FEWEST_IMAGES:
        return f'they need {FEWEST_IMAGES} images'
    if blocks < FEWEST_BLOCKS:
        return (
            f'they need {FEWEST_BLOCKS} independent blocks of frames, and these {images} frames '
            f'amount to {blocks}'
        )
    return None


def resampling_weights(blocks: int) -> np.ndarray:
    """Return how often each resample draws each block, as (R, G).

    The bootstrap is balanced: over all resamples, each block is drawn equally often.
    """
    # Unlike those of a Generator, these draws are the same in every release of NumPy.
    draws = np.random.RandomState(0).permutation(RESAMPLES * blocks).reshape(RESAMPLES, -1) % blocks
    return np.array([np.bincount(row, minlength=blocks) for row in draws], dtype=float)


@dataclass(frozen=True)
class Bootstrap:
    """How scores vary between the resamples of some images.

    Attributes:
        deviations: For each score, its value (R,) in each resample minus that on the images.
        blocks: The effective number of blocks.
    """

    deviations: dict[str, np.ndarray]
    blocks: float

    @classmethod
    def of(
        cls,
        counts: np.ndarray,
        sizes: np.ndarray,
        score: Callable[[np.ndarray], Mapping[str, float]],
    ) -> 'Bootstrap':
        """Resample blocks. A score that is undefined in any resample is left out.

        Args:
            counts: The summed counts of each block, (G, ...).
            sizes: The number of images in each block, (G,).
            score: Computes the scores from a sum of counts. Where a score is undefined, it leaves
                that out or gives NaN. Where all are, it may raise ``InputError``.
        """

        def defined_scores(total: np.ndarray) -> Mapping[str, float]:
            try:
                return score(total)
            except InputError:
                return {}

        weights = resampling_weights(len(counts))
        resamples = [
            defined_scores(total)
            for start in range(0, RESAMPLES, _CHUNK)
            for total in np.tensordot(weights[start : start + _CHUNK], counts, 1)
        ]
        deviations = {
            key: np.array([scores.get(key, math.nan) for scores in resamples], dtype=float) - value
            for key, value in defined_scores(counts.sum(0)).items()
        }
        finite = {key: values for key, values in deviations.items() if np.isfinite(values).all()}
        return cls(finite, effective_blocks(sizes))

    def interval(self, key: str, score: float, *others: Variance) -> Interval:
        """Return the interval around a score. It passes 0 or 100 only if a resample does.

        Args:
            key: The score's name.
            score: Its value.
            *others: Its variance from sources other than the images.
        """
        low, high = interval_around(score, self.deviations[key], self.blocks, others)
        # The rounding of a deviation must not take a resample past a limit that it reaches.
        values = (score + self.deviations[key]).round(4)
        if min(score, values.min()) >= 0:
            low = max(low, 0.0)
        if max(score, values.max()) <= 100:
            high = min(high, 100.0)
        return low, high

    def intervals(self, scores: Mapping[str, float]) -> dict[str, Interval]:
        """Return the interval of each score that has one."""
        return {
            key: self.interval(key, float(score))
            for key, score in scores.items()
            if key in self.deviations
        }
