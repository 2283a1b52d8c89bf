"""A stereo model as a graph that can be exported, and the comparison of its outputs with ``infer``.

Shapes: N pairs of H x W pixels, and K bins.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmseg_hyp import rbc
from mmseg_hyp.engine.inference import TrainedModel
from mmseg_hyp.task import OnnxModel
from mmseg_hyp.tasks.stereo.distributions import to_distribution
from mmseg_hyp.tasks.stereo.prediction import Disparity

_MAPS = ('disparity', 'entropy', 'deviation')
_SET_MAPS = ('lower', 'upper', 'set_size', 'set')
#: At this size PSMNet's widest pooling gives several cells. A side of 1 would be traced as fixed.
_TRACED_SIZE = (547, 803)
#: Rounding can change the order of two probabilities that are this close, as a share of either.
_TIE = 1e-2


class StereoGraph(nn.Module):
    """Left and right images (N, 3, H, W) to the maps (N, H, W) of ``_MAPS``.

    A calibrated model also gives those of ``_SET_MAPS``, of which the last is a mask (N, H, W, K).

    Args:
        model: A ``StereoEstimator``.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, left: Tensor, right: Tensor) -> tuple[Tensor, ...]:
        head = self.model.head
        outputs, resize = self.model.outputs(torch.stack([left, right], 1))
        scores, offsets = head.predict_whole(outputs, resize)
        probs, positions = to_distribution(scores, offsets, head.normalisation)
        maps = (
            head.bin_width * positions.gather(3, probs.argmax(3, keepdim=True)).squeeze(3),
            rbc.entropy(probs, validate_args=False),
            head.bin_width * rbc.variance(probs, validate_args=False).sqrt(),
        )
        if self.model.set_threshold is None:
            return maps
        edges = head.bins.edges
        members = rbc.prediction_set(probs, edges, self.model.set_threshold, validate_args=False)
        return *maps, *rbc.set_bounds(members, edges), rbc.set_size(members, edges), members


def onnx_model(model: TrainedModel) -> OnnxModel:
    return OnnxModel(
        StereoGraph(model.model),
        _MAPS + _SET_MAPS if model.sets else _MAPS,
        {'bin_edges': model.model.head.bins.edges.tolist()},
        input_names=('left', 'right'),
        traced_size=_TRACED_SIZE,
    )


def right_view(left: np.ndarray) -> np.ndarray:
    """Make a partner for an image (H, W, 3), with another disparity in each of four bands."""
    bands = zip(np.array_split(left, 4), (3, 14, 6, 11), strict=True)
    right = np.concatenate([np.roll(band, -disparity, 1) for band, disparity in bands])
    noise = np.random.default_rng(1).integers(-3, 4, right.shape)
    return (right + noise).clip(0, 255).astype(np.uint8)


def onnx_error(outputs: Mapping[str, np.ndarray], expected: Disparity) -> float:
    """Return the largest difference of any output, as a share of that output's range.

    Of two tied bins, either may be the mode. A bin at the threshold may be in the set or not.
    """
    if outputs['disparity'].shape != expected.disparity.shape:
        return math.inf
    distributions = expected.distributions
    limit, bins = distributions.max_disparity, distributions.scores.shape[0]
    errors = [
        np.abs(outputs['entropy'] - expected.entropy).max() / math.log(bins),
        np.abs(outputs['deviation'] - expected.deviation).max() / limit,
    ]
    for rows in distributions.scores.row_slices():
        chunk = {name: torch.from_numpy(values[rows]) for name, values in outputs.items()}
        errors += [float(part.max()) / limit for part in _differences(chunk, distributions, rows)]
    return float(np.max(errors))


def _differences(chunk: Mapping[str, Tensor], distributions: Any, rows: slice) -> Iterator[Tensor]:
    """Yield maps of differences in pixels. A bin that is wrongly in or out counts infinitely."""
    probs, positions = distributions.chunk(rows)
    top = probs.amax(2, keepdim=True)
    may_be_top = probs >= (1 - _TIE) * top
    distances = (positions - chunk['disparity'].unsqueeze(2)).abs()
    yield distances.where(may_be_top, torch.inf).amin(2)
    if distributions.threshold is None:
        return
    members, edges = chunk['set'], distributions.edges
    least = distributions.threshold * top
    may_be_in = may_be_top | (probs >= (1 - _TIE) * least)
    is_wrong = (members & ~may_be_in) | (~members & (probs > (1 + _TIE) * least))
    yield torch.where(is_wrong.any(2) | ~(members & may_be_top).any(2), torch.inf, 0)
    maps = *rbc.set_bounds(members, edges), rbc.set_size(members, edges)
    for name, values in zip(_SET_MAPS, maps, strict=False):
        yield (chunk[name] - values).abs()
