"""Choosing a setting whose risk on new images stays below a limit, with a given confidence.

This is Learn then Test (Angelopoulos et al.) with fixed-sequence testing: the settings are tested
from the safest on, until the first one fails. The risk is a ratio of sums over images, such as
wrong pixels to labelled pixels. Its bound is asymptotic, and takes the images to be independent
draws from the distribution of the later ones. Nothing here is specific to a task.

Shapes: N images, S settings.
"""

import math

import numpy as np
from scipy.special import stdtrit

from mmseg_hyp.errors import InputError

#: Fewer images than this say too little about their spread for an asymptotic bound.
_FEWEST_IMAGES = 10
#: :meth:`RiskEstimate.images_needed` looks no further.
_MOST_IMAGES = 10**6
#: The share of the allowed failures that the bound's quantile spends. The rest is a margin for what
#: the approximation misses: heavy tails, and other parameters that are fitted on the same images.
_SPENT_SHARE = 0.5


def check_confidence(confidence: float, name: str = 'confidence') -> None:
    """Refuse a confidence that is neither a percentage from 50 to below 100, nor 0 for none."""
    if not (confidence == 0 or 50 <= confidence < 100):
        raise InputError(
            f'{name} is in percent, from 50 to below 100, or 0 for a fit without a guarantee; '
            f'got {confidence}'
        )


def fewest_images(confidence: float) -> int:
    """Return the number of images below which no bound at ``confidence`` percent is given.

    A new image is worse than all of N with probability 1 / (N + 1), and a sample says nothing
    about such images. That probability has to be below the share of fits that may fail.

    Example:
        >>> fewest_images(90), fewest_images(99)
        (10, 100)
    """
    return max(_FEWEST_IMAGES, math.ceil(round(100 / (100 - confidence), 6)))


class RiskEstimate:
    """The risk of each setting on a sample of images, with its spread between the images.

    Args:
        losses: (N, S) each image's total loss under each setting, with the safest setting first.
        weights: (N,) each image's positive size, such as its number of labelled pixels.

    Attributes:
        risk: (S,) the sum of the losses divided by the sum of the weights.
    """

    def __init__(self, losses: np.ndarray, weights: np.ndarray) -> None:
        self.images = len(weights)
        self.risk = losses.sum(0) / weights.sum()
        # By the delta method, the error of a ratio is that of the mean of these.
        residuals = (losses - self.risk * weights[:, None]) / weights.mean()
        self._deviation = residuals.std(0, ddof=1)
        tiny = np.finfo(float).tiny
        skewness = (residuals**3).mean(0) / (self._deviation**3).clip(tiny)
        # A small sample that lacks the rare bad images hides its skewness just when that matters.
        # A loss cannot be negative, so it is taken to be at least as skewed as a gamma variable.
        gamma_skewness = (2 * self._deviation / self.risk.clip(1e-12)).clip(max=self.images**0.5)
        self._skewness = np.maximum(skewness, gamma_skewness)

    def upper_bound(self, confidence: float, images: int | None = None) -> np.ndarray:
        """Return (S,) the risk on new images that is not exceeded, with ``confidence`` percent.

        This is Student's bound for a mean, with the first Edgeworth term for skewness.

        Args:
            confidence: In percent.
            images: The size of a sample with the same moments. By default, this sample's.
        """
        images = images or self.images
        quantile = stdtrit(images - 1, 1 - _SPENT_SHARE * (1 - confidence / 100))
        quantile = quantile + self._skewness * (2 * quantile**2 + 1) / (6 * math.sqrt(images))
        return self.risk + quantile * self._deviation / math.sqrt(images)

    def passing(self, limit: float, confidence: float, images: int | None = None) -> int:
        """Return how many settings, from the safest on, have an upper bound within ``limit``."""
        return int(np.logical_and.accumulate(self.upper_bound(confidence, images) <= limit).sum())

    def images_needed(self, limit: float, confidence: float, settings: int) -> int | None:
        """Estimate how many images like these let ``settings`` settings pass, if any number do."""
        images = self.images
        while self.passing(limit, confidence, images) < settings:
            images = math.ceil(1.05 * images)
            if images > _MOST_IMAGES:
                return None
        return images
