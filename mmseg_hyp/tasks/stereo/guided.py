"""A small cost aggregation that learns from a few scenes, because it starts as a classical matcher.

It has three stages. The first averages the census matches within the image's edges. The second is a
3-D hourglass, which also sees the first stage's left-right check. The third fills in the cells that
still fail that check, and doubles the resolution along all three axes.

Shapes: N pairs, C channels, h x w cells, D steps of 4 px of disparity. Inside this module, the
disparity is the last dimension of a volume, so that rows and columns multiply as matrices.
"""

import itertools
from collections.abc import Sequence

import torch
from mmseg.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from mmseg_hyp.ops.precision import without_autocast
from mmseg_hyp.tasks.stereo.census import CELL, COLOURS, match_cells
from mmseg_hyp.tasks.stereo.layers import conv_bn, with_relu
from mmseg_hyp.tasks.stereo.propagation import Propagation, check_against_right
from mmseg_hyp.tasks.stereo.upsampling import GuidedUpsampling

#: The number of volumes that a ``_Consistency`` returns.
_CHECKS = 6
#: The number of channels of the left image's features.
_GUIDE = 24


@MODELS.register_module()
class GuidedAggregation(nn.Module):
    """Turn the ``CensusFeatures`` of two views into scores and offsets, for a ``ScaledHead``.

    The constant factors in this class only set where training starts.

    Args:
        channels: The number of channels of the largest cost volume.
    """

    def __init__(self, channels: int = 8) -> None:
        super().__init__()
        self.guide = with_relu(
            conv_bn(2, COLOURS, 16, stride=2),
            conv_bn(2, 16, _GUIDE, stride=2),
            conv_bn(2, _GUIDE, _GUIDE),
        )
        self.smoothing = Propagation(_GUIDE, reach=3)
        self.similarity_weights = nn.Parameter(torch.tensor([1, 0.3]))
        self.smoothing_weights = nn.Parameter(torch.tensor([0.2, 0.6, 1.5]))
        self.first_check, self.second_check = _Consistency(reach=30), _Consistency(reach=12)
        self.embedding = nn.Linear(CELL + 6 + _CHECKS, channels)
        self.hourglass = _Hourglass(channels)
        self.coarse = nn.Linear(channels, 1)
        self.details = nn.Linear(_CHECKS + 2, channels)
        self.context = nn.Linear(channels, channels, bias=False)
        self.fine = nn.Linear(channels, 4)
        self.upsampling = GuidedUpsampling(_GUIDE)

    def forward(self, left: Tensor, right: Tensor, shifts: int) -> list[Tensor]:
        """Compute the scores and offsets of each stage.

        Args:
            left: The left features, of shape (N, C, H, W). H and W must be multiples of 16.
            right: The right features, of the same shape.
            shifts: The number of steps D, which must be a multiple of 4.

        Returns:
            Two volumes (N, 2, D, h, w) and one (N, 2, 2D, 2h, 2w), of scores and raw offsets.
        """
        image = left[:, :COLOURS]
        with without_autocast(left.device):
            census, colour = match_cells(left, right, shifts)
        best_census, best_colour = census.amax(4), colour.amax(4)
        contrasts = _contrasts(image)
        guide = self.guide(image.contiguous(memory_format=torch.channels_last))

        of_census, of_colour = self.similarity_weights
        local = of_census * best_census + of_colour * best_colour
        rows, both = self.smoothing(local, torch.ones_like(local[..., :1]), guide, contrasts)
        of_local, of_rows, of_both = 5 * self.smoothing_weights
        first = of_local * local + of_rows * rows + of_both * both

        guide, checks = self.first_check(first, best_census, guide, contrasts)
        cells = torch.arange(first.shape[2], device=first.device).unsqueeze(1)
        inside = (cells >= torch.arange(shifts, device=first.device)).expand_as(first).to(first)
        log_probs = first.log_softmax(3).clamp_min(-10) / 5
        inputs = [*census.unbind(4), best_colour, _lean(colour), both, rows, inside, log_probs]
        volume = _combine(self.embedding, [*inputs, *checks])
        volume = self.hourglass(volume.movedim(4, 1), guide).movedim(1, 4)
        second = 3 * self.coarse(volume).squeeze(4) + 4 * checks[-1] + 0.2 * first

        guide, checks = self.second_check(second, best_census, guide, contrasts)
        details = _combine(self.details, [*checks, _lean(census), _lean(census, finest=True)])
        changes, offsets = self.fine((details + self.context(volume)).relu()).chunk(2, 4)
        third = 2 * changes + (second + 2 * checks[-1]).unsqueeze(4)

        none = torch.zeros_like(first)
        last = self.upsampling(third.flatten(3), offsets.flatten(3), image, guide)
        outputs = ((first, none), (second, none), last)
        return [torch.stack(output, 1).movedim(4, 2) for output in outputs]


def _combine(layer: nn.Linear, volumes: Sequence[Tensor]) -> Tensor:
    """Apply a layer to volumes (N, h, w, D) as its input channels, and return (N, h, w, D, C)."""
    # Stacking them in the last dimension would take longer than the layer.
    return layer(torch.stack(list(volumes)).flatten(1).T).view(*volumes[0].shape, -1)


def _lean(matches: Tensor, finest: bool = False) -> Tensor:
    """Tell how much better the lower two of a step's 4 disparities match, or the two even ones."""
    first, second, third, fourth = matches.unbind(4)
    return first - fourth + (third - second if finest else second - third)


def _contrasts(image: Tensor) -> Tensor:
    """Return each cell's difference in colour from its left and upper neighbours, (N, 2, h, w)."""
    cells = functional.avg_pool2d(image, CELL)
    padded = functional.pad(cells, (1, 0, 1, 0), mode='replicate')
    neighbours = torch.stack([padded[..., 1:, :-1], padded[..., :-1, 1:]], 1)
    return 4 * (neighbours - cells.unsqueeze(1)).abs().mean(2)


class _Consistency(nn.Module):
    """Check scores against the right view, and spread the distributions of the cells that pass."""

    def __init__(self, reach: float) -> None:
        super().__init__()
        self.context = with_relu(
            conv_bn(2, _GUIDE + 3, _GUIDE), conv_bn(2, _GUIDE, _GUIDE, dilation=2)
        )
        self.confidence = nn.Conv2d(_GUIDE, 1, 1)
        self.propagation = Propagation(_GUIDE, reach)

    def forward(
        self, scores: Tensor, similarity: Tensor, guide: Tensor, contrasts: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the new guiding features, and volumes of which the last is the most complete."""
        probs, mutual, farther, nearer = check_against_right(scores.detach().float())
        agreement = mutual.sum(3)
        evidence = torch.stack([agreement, probs.amax(3), (probs * similarity).sum(3)], 1)
        guide = self.context(torch.cat([guide, 2 * evidence.to(guide)], 1))
        weights = (self.confidence(guide).squeeze(1) + 6 * agreement - 4).sigmoid()
        spread = self.propagation(probs, weights.unsqueeze(3), guide, contrasts)
        return guide, [probs, mutual, farther, nearer, *((one + 1e-3).sqrt() for one in spread)]


class _Hourglass(nn.Module):
    """A 3-D encoder and decoder, whose two largest volumes are gated by the image's features."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        widths = [channels * factor for factor in (1, 2, 3, 4)]
        self.norm = nn.BatchNorm3d(channels)
        self.gates = nn.ModuleList(nn.Conv2d(_GUIDE, widths[i], 2**i, 2**i) for i in (0, 1))
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        self.merge = nn.ModuleList()
        for narrow, wide in itertools.pairwise(widths):
            self.down.append(with_relu(conv_bn(3, narrow, wide, stride=2), conv_bn(3, wide, wide)))
            self.up.append(conv_bn(3, wide, narrow, kernel=1))
            self.merge.append(with_relu(conv_bn(3, narrow, narrow)))

    def forward(self, volume: Tensor, guide: Tensor) -> Tensor:
        """Map a volume (N, C, h, w, D) to another of its shape."""
        volume, skips = self.norm(volume).relu(), []
        for level, down in enumerate(self.down):
            if level < len(self.gates):
                volume = volume * self.gates[level](guide).sigmoid().unsqueeze(4)
            skips.append(volume)
            volume = down(volume)
        for up, merge, skip in reversed(list(zip(self.up, self.merge, skips, strict=True))):
            volume = functional.interpolate(up(volume), scale_factor=2)
            for dim in (2, 3, 4):  # an odd side was rounded up on the way down
                volume = volume.narrow(dim, 0, skip.shape[dim])
            volume = merge(skip + volume)
        return volume
