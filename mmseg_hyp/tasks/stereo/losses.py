"""The pixels that a stereo loss is computed on, and their multimodal targets.

Shapes: N pairs, H x W pixels, P drawn pixels.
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
    rows, columns = rows.to(maps), columns.to(maps)
    grid = torch.stack([(2 * columns + 1) / width, (2 * rows + 1) / height], 2).unsqueeze(1) - 1
    return functional.grid_sample(maps, grid, padding_mode='border', align_corners=False)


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
        The target's disparities and their weights, each of shape (N, H, W, side²).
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
    return values.where(known, centre.nan_to_num(0)), weights
