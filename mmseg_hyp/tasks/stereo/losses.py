"""Distances between a pixel's bins, each with an offset, and its neighbourhood's disparities.

Shapes: K bins and M disparities of the target, always last.
"""

import torch
from torch import Tensor
from torch.nn import functional

#: The share of a multimodal target that lies on the pixel's own disparity.
CENTRE_WEIGHT = 0.8


def neighbourhood_target(disparities: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Each pixel's target, from disparities (N, H, W) that are NaN where unknown.

    The known neighbours in a square of odd ``side`` share what the centre leaves. Without any, the
    centre has it all, and an unknown centre has a target of zeros.

    Returns:
        The target's disparities in rising order, and their weights: each (N, H, W, side²).
    """
    padded = functional.pad(disparities, [side // 2] * 4, value=torch.nan)
    values = padded.unfold(1, side, 1).unfold(2, side, 1).flatten(3)
    centre = disparities.unsqueeze(3)
    known = values.isfinite() & centre.isfinite()
    others = known.sum(3, keepdim=True) - 1
    weights = known * ((1 - CENTRE_WEIGHT) / others.clamp_min(1)).to(values.dtype)
    weights[..., side**2 // 2] = 0
    weights[..., side**2 // 2] = known[..., side**2 // 2] * (1 - weights.sum(3))
    values, order = values.where(known, centre.nan_to_num(0)).sort(3)
    return values, weights.gather(3, order)


def cdf_distance(
    probs: Tensor, positions: Tensor, values: Tensor, weights: Tensor, squared: bool = False
) -> Tensor:
    """The integral of |P - Q| (W1) or of its square (Cramér's), in bins, for each pixel.

    The plain way sorts the K + M points together. But both lists are in order already, and a
    value's bin tells its place among the positions. Summed by parts, the integral is each point's
    position times the fall in the integrand there.

    Args:
        probs: (..., K) probabilities.
        positions: (..., K) where each bin's mass lies; that of bin k is between k and k + 1.
        values: (..., M) in rising order, in bins.
        weights: (..., M), which sum to 1.
        squared: Cramér's distance, in place of W1.
    """
    size = torch.square if squared else torch.abs
    own_bins = values.long().clamp_(0, probs.shape[-1] - 1)
    places = own_bins + (positions.gather(-1, own_bins) <= values)  # the bins before each value
    passed = probs.new_zeros(*probs.shape[:-1], probs.shape[-1] + 1)
    passed = passed.scatter_add_(-1, places, weights).cumsum_(-1)[..., :-1]

    cdf = probs.cumsum(-1)
    after_bins = cdf - passed
    after_values = cdf.gather(-1, (places - 1).clamp_min(0)) * (places > 0) - weights.cumsum(-1)
    origin = values[..., -1:]  # any will do, and a near one keeps the terms from cancelling
    at_bins = (positions - origin) * (size(after_bins - probs) - size(after_bins))
    at_values = (values - origin) * (size(after_values + weights) - size(after_values))
    return at_bins.sum(-1) + at_values.sum(-1)
