"""A temperature that depends on the image, for calibration under shift.

On images unlike its training's, a network tells the regions apart less, so its logits vary less
over the image. The temperature is a power of that spread, whose exponent is fitted on clear images
and corrupted copies of them.

Shapes: N images, K logits, P sampled pixels.
"""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.temperature import LogitSample

#: With fewer images, neither the usual spread nor the cost on clear images can be told.
FEWEST_IMAGES = 10
#: The ECE, in percent, that the clear images of a fit may lose.
LARGEST_COST = 0.5
_LARGEST_EXPONENT = 4
#: An exponent below this changes too little to be worth keeping.
_SMALLEST_EXPONENT = 0.05
#: Keeps the spread of constant logits positive.
_SMALLEST_VARIANCE = 1e-12


def logit_spread(logits: Tensor) -> Tensor:
    """Return (N,) the standard deviation of logits (N, K, ...) over each image, averaged over K.

    Each pixel's mean logit is taken off first, because a softmax ignores it.

    Example:
        >>> logit_spread(torch.tensor([[[4.0, 1], [0, 5]]]))
        tensor([2.])
    """
    values = logits.to(torch.promote_types(logits.dtype, torch.float32)).unsqueeze(-1).flatten(2)
    values = values - values.mean(1, keepdim=True)
    variance = (values - values.mean(2, keepdim=True)).square().mean(2)
    return variance.clamp_min(_SMALLEST_VARIANCE).sqrt().mean(1)


@dataclass(frozen=True)
class ImageTemperature:
    """Divides an image's logits, which have their plain temperature, by (usual / spread)^exponent.

    Attributes:
        usual: The geometric mean of the clear images' spreads.
        exponent: How steeply the temperature rises as the spread falls.
        lowest: The lowest spread of the fit, to which lower ones are raised.
        highest: The highest, to which higher ones are lowered.
    """

    usual: float
    exponent: float
    lowest: float
    highest: float

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Read the fields as a file stored them."""
        values = [settings.get(field.name) for field in dataclasses.fields(cls)]
        if not all(isinstance(value, int | float) and 0 < value < math.inf for value in values):
            raise InputError('the temperature by image is damaged: calibrate again')
        return cls(*values)  # type: ignore[arg-type]

    def at(self, spreads: Tensor) -> Tensor:
        """Return the temperatures (N,) of images with these spreads."""
        return (self.usual / spreads.clamp(self.lowest, self.highest)) ** self.exponent

    def __call__(self, logits: Tensor) -> Tensor:
        """Divide logits (N, K, ...) by each image's temperature."""
        temperatures = self.at(logit_spread(logits)).to(logits.dtype)
        return logits / temperatures.reshape(-1, *[1] * (logits.ndim - 1))

    def as_hook(self, module: Any, inputs: Any, logits: Tensor) -> Tensor:
        """Do the same as the forward hook of a classifier."""
        return self(logits)

    def applied_to(self, sample: LogitSample, temperature: float) -> LogitSample:
        """Return a sample that has this temperature, and still lacks the plain ``temperature``."""
        assert sample.spreads is not None
        temperatures = self.at(sample.spreads / temperature)[sample.images]
        return dataclasses.replace(sample, logits=sample.logits / temperatures.unsqueeze(1))


def fit_image_temperature(
    clear: LogitSample, corrupted: LogitSample, temperature: float
) -> ImageTemperature | None:
    """Find the exponent with the least NLL on two samples, which weigh the same.

    Args:
        clear: Pixels of clear images, with the images' spreads.
        corrupted: The same for corrupted copies.
        temperature: The plain temperature, which was fitted on ``clear``.

    Returns:
        ``None`` if the images are too few, if the spread does not tell the harder images, or if
        the clear images would lose ``LARGEST_COST`` of ECE.
    """
    if clear.spreads is None or corrupted.spreads is None or clear.image_count < FEWEST_IMAGES:
        return None
    spreads = torch.cat([clear.spreads, corrupted.spreads]) / temperature
    usual = clear.spreads.log().mean().exp().item() / temperature

    def candidate(exponent: float) -> ImageTemperature:
        return ImageTemperature(usual, float(exponent), spreads.min().item(), spreads.max().item())

    def loss(exponent: float) -> float:
        samples = (candidate(exponent).applied_to(one, temperature) for one in (clear, corrupted))
        return sum(sample.total_nll(temperature) / len(sample.labels) for sample in samples)

    found: Any = minimize_scalar(loss, bounds=(0, _LARGEST_EXPONENT), options={'xatol': 0.01})
    if found.x < _SMALLEST_EXPONENT or found.fun >= loss(0):
        return None
    fitted = candidate(found.x)
    before, after = (
        next(iter(sample.scores(temperature).values()))['ECE']
        for sample in (clear, fitted.applied_to(clear, temperature))
    )
    return fitted if after - before < LARGEST_COST else None
