"""Spreading matches over surfaces, and checking them against the right view.

Shapes: N pairs, C channels, h x w cells, D disparities. One step of disparity is one cell.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmseg_hyp.ops.precision import without_autocast

#: Affinities stop falling at this distance, before they become slow subnormal numbers.
_FARTHEST = 30
#: Keeps an average finite where no cell within reach has any weight.
_LEAST_WEIGHT = 1e-3
#: The score of a match outside the left view, which the right view never prefers.
_OUTSIDE = -1e4


class Propagation(nn.Module):
    """Average a volume along rows and columns, with weights that fall at the image's edges.

    This is a domain transform (Gastal and Oliveira) with learned distances between neighbouring
    cells. It is computed by matrix products, so it has no loop over the image.

    Args:
        channels: The number of channels of the guiding features.
        reach: The number of cells over which a weight first falls to 1/e in a plain region.
    """

    def __init__(self, channels: int, reach: float) -> None:
        super().__init__()
        self.distances = nn.Conv2d(channels, 4, 3, padding=1)
        nn.init.normal_(self.distances.weight, std=0.01)
        self.reach = reach

    def forward(
        self, volume: Tensor, weights: Tensor, guide: Tensor, contrasts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Compute weighted averages of a volume.

        Args:
            volume: The values, (N, h, w, D).
            weights: The weight of each cell, (N, h, w, 1).
            guide: The features from which the distances are predicted, (N, C, h, w).
            contrasts: Each cell's difference in colour from the one to its left and the one above
                it, (N, 2, h, w).

        Returns:
            The averages along the rows, and those along both rows and columns, each (N, h, w, D).
        """
        plain, gains = self.distances(guide).float().chunk(2, 1)
        with without_autocast(volume.device):
            steps = functional.softplus(plain - math.log(self.reach))
            steps = steps + contrasts * gains.clamp(-5, 3).exp()
            in_rows, in_columns = _affinities(steps[:, 0]), _affinities(steps[:, 1].mT)

            def along_columns(values: Tensor) -> Tensor:
                return (in_columns @ values.transpose(1, 2)).transpose(1, 2)

            weighted = torch.cat([volume * weights, weights], 3)
            rows = in_rows @ weighted
            both = in_rows @ along_columns(weighted) + along_columns(rows)
        return _averages(rows), _averages(both)


def _affinities(steps: Tensor) -> Tensor:
    """Map the distances (..., n) between neighbours to weights (..., n, n) between all cells."""
    positions = steps.cumsum(-1)
    distances = (positions.unsqueeze(-1) - positions.unsqueeze(-2)).abs()
    return distances.clamp_max(_FARTHEST).neg_().exp_()


def _averages(sums: Tensor) -> Tensor:
    return sums[..., :-1] / (sums[..., -1:] + _LEAST_WEIGHT)


def check_against_right(scores: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Apply a soft left-right check to the scores (N, h, w, D) of the left view.

    Returns:
        Four probabilities of that shape: that the left cell takes this match; that the right cell
        takes it too; that the right cell has such a mutual match that is farther, which this one
        would hide; and that it has one that is nearer, which occludes this one.
    """
    probs = scores.softmax(3)
    mutual = _shear(probs, 1) * _shear(scores, 1, _OUTSIDE).softmax(3)
    up_to = mutual.cumsum(3)
    farther, nearer = up_to - mutual, up_to[..., -1:] - up_to
    return probs, _shear(mutual, -1), _shear(farther, -1), _shear(nearer, -1)


def _shear(volume: Tensor, direction: int, outside: float = 0) -> Tensor:
    """Index a volume by the right view's cells (direction 1), or again by the left's (-1)."""
    width, shifts = volume.shape[2:]
    cells, steps = (torch.arange(count, device=volume.device) for count in (width, shifts))
    columns = cells.unsqueeze(1) + direction * steps
    inside = (columns >= 0) & (columns < width)
    return volume.gather(2, columns.where(inside, 0).expand_as(volume)).where(inside, outside)
