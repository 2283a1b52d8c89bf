"""Multimodal disparity targets, and the distance of a predicted distribution from them.

Shapes: N pairs, H x W pixels, P drawn pixels, K bins, and M disparities in a target. K and M are
always the last dimension.
"""

import torch
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.ops.resizing import Resize

#: The weight that a multimodal target gives to the disparity of the centre pixel.
CENTRE_WEIGHT = 0.8


def draw_pixels(valid: Tensor, count: int) -> Tensor:
    """Return the flat indices (N, P) of up to ``count`` random pixels, the valid ones first."""
    keys = torch.rand(valid.shape, device=valid.device).add_(valid).flatten(1)
    return keys.topk(min(count, keys.shape[1]), sorted=False).indices


def at_pixels(maps: Tensor, pixels: Tensor, resize: Resize) -> Tensor:
    """Return what ``resize`` makes of maps (N, C, h, w) at flat indices (N, P), as (N, C, 1, P)."""
    (height, width), (left, _, top, _) = resize.size, resize.padding
    rows, columns = pixels // resize.result[1] + top, pixels % resize.result[1] + left
    grid = torch.stack([(2 * columns + 1) / width, (2 * rows + 1) / height], 2).unsqueeze(1) - 1
    return functional.grid_sample(maps, grid.to(maps), padding_mode='border', align_corners=False)


def neighbourhood_target(
    disparities: Tensor, side: int, pixels: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Build the target of each pixel from the disparities in a window around it.

    The centre gets ``CENTRE_WEIGHT``, and the known neighbours share the rest equally. If no
    neighbour is known, the centre gets all the weight. If the centre is unknown, the target is all
    zeros.

    Args:
        disparities: The true disparities, of shape (N, H, W), with NaN where they are unknown.
        side: The odd side of the window, in pixels.
        pixels: The flat indices (N, P) of the pixels that need a target. H x W is then 1 x P.

    Returns:
        The target's disparities in ascending order, and their weights. Each has the shape (N, H, W,
        side²).
    """
    padded = functional.pad(disparities, [side // 2] * 4, value=torch.nan)
    windows = padded.unfold(1, side, 1).unfold(2, side, 1)
    if pixels is not None:
        pairs, width = torch.arange(len(pixels), device=pixels.device), disparities.shape[2]
        windows = windows[pairs.unsqueeze(1), pixels // width, pixels % width].unsqueeze(1)
    values, centre_index = windows.flatten(3), side**2 // 2
    centre = values[..., centre_index, None]
    known = values.isfinite() & centre.isfinite()
    neighbours = known.sum(3, keepdim=True) - 1
    weights = known * ((1 - CENTRE_WEIGHT) / neighbours.clamp_min(1)).to(values.dtype)
    weights[..., centre_index] = 0
    weights[..., centre_index] = known[..., centre_index] * (1 - weights.sum(3))
    values, order = values.where(known, centre.nan_to_num(0)).sort(3)
    return values, weights.gather(3, order)


def cdf_distance(
    probs: Tensor, positions: Tensor, values: Tensor, weights: Tensor, squared: bool = False
) -> Tensor:
    """Compute the W1 or Cramér distance between each pixel's prediction and its target.

    For the cumulative distributions P and Q, W1 is the integral of |P - Q|, and the Cramér distance
    is the integral of its square. The usual method sorts the K + M points together. That is not
    needed here, because both lists are already sorted, and the bin of a value gives its place among
    the positions. After summation by parts, the integral is the sum of each point's position times
    the decrease of the integrand at that point.

    Args:
        probs: The predicted probabilities, of shape (..., K).
        positions: The position of each probability in bins, of shape (..., K). That of bin k lies
            between k and k + 1.
        values: The target's disparities in bins and in ascending order, of shape (..., M).
        weights: The target's weights, of shape (..., M), which sum to 1.
        squared: Whether to compute the Cramér distance instead of W1.

    Returns:
        The distances in bins, of shape (...).
    """
    penalty = torch.square if squared else torch.abs
    value_bins = values.long().clamp_(0, probs.shape[-1] - 1)
    bins_before = value_bins + (positions.gather(-1, value_bins) <= values)
    target_cdf = probs.new_zeros(*probs.shape[:-1], probs.shape[-1] + 1)
    target_cdf = target_cdf.scatter_add_(-1, bins_before, weights).cumsum_(-1)[..., :-1]

    cdf = probs.cumsum(-1)
    # These are the values of P - Q just after each predicted position and each target value.
    after_bins = cdf - target_cdf
    after_values = cdf.gather(-1, (bins_before - 1).clamp_min(0)) * (
        bins_before > 0
    ) - weights.cumsum(-1)
    # Any origin gives the same sum, but a nearby one avoids cancellation between large terms.
    origin = values[..., -1:]
    at_bins = (positions - origin) * (penalty(after_bins - probs) - penalty(after_bins))
    at_values = (values - origin) * (penalty(after_values + weights) - penalty(after_values))
    return at_bins.sum(-1) + at_values.sum(-1)
