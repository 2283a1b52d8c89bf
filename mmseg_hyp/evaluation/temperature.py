"""Fitting one temperature on a sample of logits, and scoring the sample before and after.

Shapes: P sampled pixels or images, K classes or bins.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from mmseg_hyp import rbc
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.chunks import Logits, PixelChunk, labelled_chunks
from mmseg_hyp.evaluation.scores import score_levels
from mmseg_hyp.evaluation.statistics import Counter
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.ops.resizing import Resized, chunk_length, slices

#: The temperature is sought between this and its inverse.
_HOTTEST = 100


@dataclass(frozen=True)
class Sample:
    """Logits (P, K) and the true index of each row.

    Attributes:
        hierarchy: The tree of a segmentation model. With HSSN, the logits are those of all nodes.
        normalisation: How logits become probabilities.
    """

    logits: Tensor
    labels: Tensor
    hierarchy: Hierarchy | None = None
    normalisation: str = 'softmax'

    def _runs(self) -> Iterator[slice]:
        return slices(len(self.labels), chunk_length(self.logits.shape[1], self.logits.device))

    def total_nll(self, temperature: float) -> float:
        leaves = self.logits[:, : self.hierarchy.sizes[0]] if self.hierarchy else self.logits
        total = 0.0
        for run in self._runs():
            log_probs = rbc.log_normalise(
                leaves[run] / temperature, self.normalisation, validate_args=False
            )
            total += (
                rbc.nll(log_probs, self.labels[run], validate_args=False)
                .sum(dtype=torch.float64)
                .item()
            )
        return total

    def chunks(self, temperature: float) -> Iterator[PixelChunk]:
        for run in self._runs():
            logits, labels = (self.logits[run] / temperature).T.contiguous(), self.labels[run]
            if tree := self.hierarchy:
                image = Logits(Resized(logits.unsqueeze(1)), tree, len(logits) > tree.sizes[0])
                yield from labelled_chunks(image, labels.unsqueeze(0), ignore_index=-1)
            else:
                probs = [rbc.normalise(logits, self.normalisation, 0, validate_args=False)]
                yield PixelChunk(probs, probs, [labels])

    def scores(self, temperature: float, unlabelled: Sequence[str] = ()) -> list[dict[str, float]]:
        """For each level: NLL in nats, and ECE and cwECE in percent."""
        tree = self.hierarchy or Hierarchy.flat(map(str, range(self.logits.shape[1])))
        counter, costs = Counter(tree.sizes), torch.zeros(len(tree.sizes), dtype=torch.float64)
        for tile in self.chunks(temperature):
            for level, probs in enumerate(tile.probabilities):
                true = probs.gather(0, tile.truth[level].unsqueeze(0))
                costs[level] -= true.clamp_min(torch.finfo().tiny).log().sum(dtype=torch.float64)
            counter.add(tile)
        levels = score_levels(counter.statistics(), tree, unlabelled).values()
        return [
            {
                'NLL': cost / len(self.labels),
                **{key: own['metrics'][key] for key in ('ECE', 'cwECE')},
            }
            for cost, own in zip(costs.tolist(), levels, strict=True)
        ]


def fit_temperature(samples: Mapping[str, Sample]) -> float:
    """The one temperature that gives all the samples their least negative log-likelihood."""

    def loss(log_temperature: float) -> float:
        return sum(sample.total_nll(math.exp(log_temperature)) for sample in samples.values())

    bound = math.log(_HOTTEST)
    found: Any = minimize_scalar(loss, bounds=(-bound, bound), options={'xatol': 1e-3})
    # The search stops short of a bound where the loss has become flat, so the bounds are tried.
    best = found.fun * (1 + 1e-6)
    if loss(bound) <= best:
        raise InputError(
            f'the temperature reaches its bound of {_HOTTEST}: on this data the model is no '
            "better than chance. Check that the labels have the model's classes, or train longer"
        )
    if loss(-bound) <= best:
        raise InputError(
            f'the temperature reaches its bound of {1 / _HOTTEST}: the model makes no mistake on '
            'this data, or its logits are almost equal. Calibrate on more images that training '
            'has not seen, or train longer'
        )
    return math.exp(found.x)
