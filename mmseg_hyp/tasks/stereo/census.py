"""Matching two views by their census transforms and their colours, with nothing to learn.

A cell is a square of 4 x 4 pixels of the left view. Each cell is compared with the right view at
every whole disparity, so the matches are as fine as the pixels although the volume is coarse.

Shapes: N pairs, C channels, H x W pixels, h x w cells, D steps of 4 px of disparity.
"""

import torch
from mmseg.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from mmseg_hyp.ops.chunks import chunk_length

#: The side of a cell, and the disparities in one step of a volume, in pixels.
CELL = 4
#: The features start with this many channels of colour.
COLOURS = 3
_RADIUS = 2
#: The rows and columns of the pixels that each pixel is compared with: two rings of eight.
_NEIGHBOURS = [
    (ring * y, ring * x) for ring in (1, _RADIUS) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x
]
#: A difference of about one grey level, in normalised units, gives half of a full census bit.
_NOISE = 0.02
#: Added to a cell's squared norm, so that cells with nothing but noise do not correlate.
_FLAT_CELL = 8


@MODELS.register_module()
class CensusFeatures(nn.Module):
    """Describe each pixel by its colour, and by which of its neighbours are brighter.

    The second part is a soft census transform. It hardly changes with exposure or lighting.
    """

    def forward(self, images: Tensor) -> Tensor:
        """Map normalised images (N, 3, H, W) to their colours and census, (N, 19, H, W)."""
        grey = images.mean(1, keepdim=True)
        height, width = grey.shape[2:]
        padded = functional.pad(grey, [_RADIUS] * 4, mode='replicate')
        neighbours = [
            padded.narrow(2, _RADIUS + y, height).narrow(3, _RADIUS + x, width)
            for y, x in _NEIGHBOURS
        ]
        differences = torch.cat(neighbours, 1).sub_(grey)
        return torch.cat([images, differences.div_(differences.abs().add_(_NOISE))], 1)


def match_cells(left: Tensor, right: Tensor, shifts: int) -> tuple[Tensor, Tensor]:
    """Compare each cell of the left view with the right view at each disparity.

    Args:
        left: The left view's ``CensusFeatures``, (N, C, H, W). H and W are multiples of 4.
        right: The right view's, of the same shape.
        shifts: The number of steps D.

    Returns:
        Twice the correlation of the census, and a similarity of the colours that is at most 1.
        Each has the shape (N, h, w, D, 4), where ``[..., d, i]`` is the disparity 4d + i. Both are
        0 where the match would lie outside the right view.
    """
    if torch.compiler.is_compiling():
        return _match_rows(left, right, shifts)
    batch_size, _, _, width = left.shape
    rows = CELL * chunk_length(batch_size * width * width // CELL, left.device)
    chunks = zip(left.split(rows, 2), right.split(rows, 2), strict=True)
    census, colour = zip(*(_match_rows(*views, shifts) for views in chunks), strict=True)
    return torch.cat(census, 1), torch.cat(colour, 1)


def _match_rows(left: Tensor, right: Tensor, shifts: int) -> tuple[Tensor, Tensor]:
    starts = torch.arange(0, left.shape[3], CELL, device=left.device)
    columns = starts.unsqueeze(1) - torch.arange(CELL * shifts, device=left.device)
    inside, columns = columns >= 0, columns.clamp_min(0)

    dot, of_left, of_right = _products(left[:, COLOURS:], right[:, COLOURS:], columns)
    census = 2 * dot * ((of_left + _FLAT_CELL) * (of_right + _FLAT_CELL)).rsqrt()
    dot, of_left, of_right = _products(left[:, :COLOURS], right[:, :COLOURS], columns)
    colour = 1 - (4 * (of_left + of_right - 2 * dot).clamp_min(0)).log1p() / 3
    steps = (shifts, CELL)
    return (census * inside).unflatten(3, steps), (colour * inside).unflatten(3, steps)


def _products(left: Tensor, right: Tensor, columns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the dot products of cells with the squares at ``columns``, and both squared norms.

    One matrix product for each row of cells compares it with every square of the right view, which
    is much faster than one pass over the features for each disparity.
    """
    width = left.shape[3]
    left, right = (
        view.unflatten(2, (-1, CELL)).permute(0, 2, 4, 1, 3).flatten(3) for view in (left, right)
    )
    cells = left.unflatten(2, (-1, CELL)).flatten(3)
    right = functional.pad(right, (0, 0, 0, CELL - 1))
    squares = torch.cat([right.narrow(2, start, width) for start in range(CELL)], 3)
    columns = columns.expand(cells.shape[0], cells.shape[1], -1, -1)
    dot = (cells @ squares.transpose(2, 3)).gather(3, columns)
    of_left, of_right = (torch.linalg.vector_norm(v, dim=3).square() for v in (cells, squares))
    return dot, of_left.unsqueeze(3), of_right.gather(2, columns.flatten(2)).view_as(dot)
