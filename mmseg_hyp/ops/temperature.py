"""The search for a temperature."""

import math
from collections.abc import Callable
from typing import Any

from mmseg_hyp.errors import InputError

#: The temperature is sought between this and its inverse.
_HOTTEST = 100


def best_temperature(cost: Callable[[float], float]) -> float:
    """Find the temperature of least ``cost``, or refuse one that lies at a bound of the search."""
    from scipy.optimize import minimize_scalar  # slow to import, and training does not need it

    def loss(log_temperature: float) -> float:
        return cost(math.exp(log_temperature))

    bound = math.log(_HOTTEST)
    found: Any = minimize_scalar(loss, bounds=(-bound, bound), options={'xatol': 1e-3})
    # The search stops short of a bound where the loss has become flat, so the bounds are tried.
    best = found.fun * (1 + 1e-6)
    if loss(bound) <= best:
        raise InputError(
            f'the temperature reaches its bound of {_HOTTEST}: on this data the model is no '
            'better than chance. Check that the labels are of the kind it learned, or train longer'
        )
    if loss(-bound) <= best:
        raise InputError(
            f'the temperature reaches its bound of {1 / _HOTTEST}: the model makes no mistake on '
            'this data, or its logits are almost equal. Calibrate on more images that training '
            'has not seen, or train longer'
        )
    return math.exp(found.x)
