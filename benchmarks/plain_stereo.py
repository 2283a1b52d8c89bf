"""The usual stereo implementation: the baseline of the timings, and the reference of the tests.

It runs the same layers, but builds the cost volume and every volume of the image's size.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.tasks.stereo.aggregation import PSMAggregation
from mmseg_hyp.tasks.stereo.head import DisparityHead, Output


class PlainAggregation(PSMAggregation):
    def match(self, left: Tensor, right: Tensor, shifts: int) -> Tensor:
        count, channels, height, width = left.shape
        volume = left.new_zeros(count, 2 * channels, shifts, height, width)
        for shift in range(min(shifts, width)):
            volume[:, :channels, shift, :, shift:] = left[..., shift:]
            volume[:, channels:, shift, :, shift:] = right[..., : width - shift]
        return self.dres0[0](volume)


def distributions(head: DisparityHead, output: Output, size: Sequence[int]) -> Output:
    """Probabilities and disparities, each (N, K, H, W)."""
    bins = head.max_disparity // head.bin_width
    scores, raw = (
        functional.interpolate(part.unsqueeze(1), (bins, *size), mode='trilinear').squeeze(1)
        for part in output
    )
    if head.normalisation == 'softmax':
        probs = scores.softmax(1)
    else:
        mass = functional.softplus(scores) + 1e-7 / bins
        probs = mass / mass.sum(1, keepdim=True)
    offsets = 0.5 + 0.5 * (1.5 * raw.tanh()).clamp(-1, 1)
    return probs, head.bin_width * (torch.arange(bins).to(raw).view(-1, 1, 1) + offsets)


def loss(head: DisparityHead, outputs: Sequence[Output], truth: Tensor) -> Tensor:
    valid = (truth > 0) & (truth < head.max_disparity)
    costs, hinge, kind = [], head.bins.objective.hinge, head.bins.objective.kind
    for output, weight in zip(outputs, head.output_weights, strict=True):
        probs, positions = distributions(head, output, truth.shape[1:])
        if hinge:
            excess = (probs - hinge).relu()
            total = excess.sum(1, keepdim=True)
            probs = torch.where(total > 1e-6, excess / total.clamp_min(1e-6), probs)
        if kind == 'cross_entropy':
            labels = truth.where(valid, 0).unsqueeze(1)
            bins = (labels / head.bin_width).long()
            misses = (positions.gather(1, bins) - labels).abs() / head.bin_width
            cost = (misses - probs.gather(1, bins).log()).squeeze(1)
        elif head.neighbourhood == 1 and kind == 'w1':
            cost = (probs * (positions - truth.nan_to_num(0).unsqueeze(1)).abs()).sum(1)
        else:
            cost = _sorted_distance(head, probs, positions, truth.where(valid, 0))
        costs.append(weight * cost[valid].mean())
    return torch.stack(costs).sum()


def _sorted_distance(
    head: DisparityHead, probs: Tensor, positions: Tensor, truth: Tensor
) -> Tensor:
    side = head.neighbourhood
    values = functional.unfold(truth.unsqueeze(1), side, padding=side // 2)
    values = values.unflatten(2, truth.shape[1:])
    weights = (values > 0).to(values)
    weights[:, side**2 // 2] = 0
    weights *= 0.2 / weights.sum(1, keepdim=True).clamp_min(1)
    weights[:, side**2 // 2] = 1 - weights.sum(1)
    points, order = torch.cat([positions, values], 1).sort(1)
    gaps = torch.cat([probs, -weights], 1).gather(1, order).cumsum(1)[:, :-1].abs()
    power = 2 if head.bins.objective.kind == 'cramer' else 1
    return (gaps**power * points.diff(dim=1)).sum(1)
