"""Doubling the height and width of a volume without blurring it across the image's edges.

Shapes: N pairs, C channels, K bins, H x W pixels, h x w cells of 4 x 4 pixels.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmseg_hyp.tasks.stereo.census import CELL, COLOURS

#: A cell has four quarters, and each of them draws on the 3 x 3 cells around it.
_QUARTERS, _AROUND = 4, 9


class GuidedUpsampling(nn.Module):
    """Give each quarter of a cell the scores of the nearby cells that have a similar colour.

    Args:
        channels: The number of channels of the guiding features.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.preferences = nn.Conv2d(channels, _QUARTERS * _AROUND, 1)
        nn.init.zeros_(self.preferences.weight)
        # Training starts from weights that fall with the distance between a quarter and a cell.
        quarters, cells = (
            torch.cartesian_prod(line, line)
            for line in (torch.tensor([-0.25, 0.25]), torch.tensor([-1.0, 0, 1]))
        )
        squared_distances = (quarters.unsqueeze(1) - cells).square().sum(2)
        self.preferences.bias = nn.Parameter(-2 * squared_distances.flatten())
        self.colour_weight = nn.Sequential(nn.Conv2d(channels, 1, 1), nn.Softplus())

    def forward(
        self, scores: Tensor, offsets: Tensor, image: Tensor, guide: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Upsample the scores by the image, and the offsets bilinearly.

        Args:
            scores: The scores, (N, h, w, K).
            offsets: The raw offsets, of the same shape.
            image: The normalised left view, (N, 3, H, W).
            guide: Its features, (N, C, h, w).

        Returns:
            The scores and the offsets, each (N, 2h, 2w, K).
        """
        quarters = functional.pixel_unshuffle(functional.avg_pool2d(image, CELL // 2), 2)
        quarters = quarters.movedim(1, 3).unflatten(3, (COLOURS, _QUARTERS)).transpose(3, 4)
        cells = _around(quarters.mean(3))
        differences = (quarters.unsqueeze(4) - cells.unsqueeze(3)).abs().sum(5)
        colour_weight = 2 * self.colour_weight(guide).movedim(1, 3).unsqueeze(4)
        preferences = self.preferences(guide).movedim(1, 3).unflatten(3, (_QUARTERS, _AROUND))
        weights = (preferences - colour_weight * (differences + 0.1).log()).softmax(4)
        scores = (weights @ _around(scores)).unflatten(3, (2, 2)).transpose(2, 3)
        offsets = functional.interpolate(offsets.movedim(3, 1), scale_factor=2, mode='bilinear')
        return scores.flatten(3, 4).flatten(1, 2), offsets.movedim(1, 3)


def _around(cells: Tensor) -> Tensor:
    """Gather the 3 x 3 cells around each of (N, h, w, C), as (N, h, w, 9, C)."""
    batch_size, height, width, channels = cells.shape
    steps = torch.arange(-1, 2, device=cells.device)
    rows, columns = (
        (torch.arange(side, device=cells.device).unsqueeze(1) + steps).clamp(0, side - 1)
        for side in (height, width)
    )
    indices = rows[:, None, :, None] * width + columns.unsqueeze(1)
    gathered = cells.flatten(1, 2).index_select(1, indices.flatten())
    return gathered.view(batch_size, height, width, _AROUND, channels)
