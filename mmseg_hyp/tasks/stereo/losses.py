"""Multimodal disparity targets.

Shapes: N pairs, H x W pixels.
"""

import torch
from torch import Tensor
from torch.nn import functional

#: The weight that a multimodal target gives to the disparity of the centre pixel.
CENTRE_WEIGHT = 0.8


def neighbourhood_target(disparities: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Build the target of each pixel from the disparities in a window around it.

    The centre gets ``CENTRE_WEIGHT``, and the known neighbours share the rest equally. If no
    neighbour is known, the centre gets all the weight. If the centre is unknown, the target is all
    zeros.

    Args:
        disparities: The true disparities, of shape (N, H, W), with NaN where they are unknown.
        side: The odd side of the window, in pixels.

    Returns:
        The target's disparities in ascending order, and their weights. Each has the shape (N, H, W,
        side²).
    """
    padded = functional.pad(disparities, [side // 2] * 4, value=torch.nan)
    values = padded.unfold(1, side, 1).unfold(2, side, 1).flatten(3)
    centre = disparities.unsqueeze(3)
    known = values.isfinite() & centre.isfinite()
    neighbours = known.sum(3, keepdim=True) - 1
    weights = known * ((1 - CENTRE_WEIGHT) / neighbours.clamp_min(1)).to(values.dtype)
    centre_index = side**2 // 2
    weights[..., centre_index] = 0
    weights[..., centre_index] = known[..., centre_index] * (1 - weights.sum(3))
    values, order = values.where(known, centre.nan_to_num(0)).sort(3)
    return values, weights.gather(3, order)
