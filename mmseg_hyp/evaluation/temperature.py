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
from mmseg_hyp.ops.reservoir import Reservoir
from mmseg_hyp.ops.resizing import Resized, chunk_length, slices

#: Logits in a sample, at most. That is 128 MB, or 1.3 million pixels under Cityscapes' tree.
SAMPLED_LOGITS = 1 << 25
#: The temperature is sought between this and its inverse.
_HOTTEST = 100


@dataclass(frozen=True)
class LogitSample:
    """Logits (P, K) and the true index of each row.

    Attributes:
        hierarchy: The tree of a segmentation model. With HSSN, the logits are those of all nodes.
        normalisation: How logits become probabilities.
    """

    logits: Tensor
    labels: Tensor
    hierarchy: Hierarchy | None = None
    normalisation: str = 'softmax'

    @staticmethod
    def drawn_from(reservoir: Reservoir) -> tuple[Tensor, Tensor]:
        """Return the logits and the labels that a reservoir holds, or refuse unusable ones."""
        if not reservoir.rows():
            raise InputError('the dataset has no labels')
        logits, labels = reservoir.rows()
        if not logits.isfinite().all():
            raise InputError('the model gave NaN or infinite logits')
        return logits, labels

    def _row_slices(self) -> Iterator[slice]:
        return slices(len(self.labels), chunk_length(self.logits.shape[1], self.logits.device))

    def total_nll(self, temperature: float) -> float:
        leaves = self.logits[:, : self.hierarchy.sizes[0]] if self.hierarchy else self.logits
        total = 0.0
        for rows in self._row_slices():
            log_probs = rbc.log_normalise(
                leaves[rows] / temperature, self.normalisation, validate_args=False
            )
            total += (
                rbc.nll(log_probs, self.labels[rows], validate_args=False)
                .sum(dtype=torch.float64)
                .item()
            )
        return total

    def chunks(self, temperature: float) -> Iterator[PixelChunk]:
        for rows in self._row_slices():
            logits, labels = (self.logits[rows] / temperature).T.contiguous(), self.labels[rows]
            if tree := self.hierarchy:
                image = Logits(Resized(logits.unsqueeze(1)), tree, len(logits) > tree.sizes[0])
                yield from labelled_chunks(image, labels.unsqueeze(0), ignore_index=-1)
            else:
                probs = [rbc.normalise(logits, self.normalisation, 0, validate_args=False)]
                yield PixelChunk(probs, probs, [labels])

    def scores(self, temperature: float, unlabelled: Sequence[str] = ()) -> list[dict[str, float]]:
        """Return the NLL in nats, and ECE and cwECE in percent, for each level."""
        tree = self.hierarchy or Hierarchy.flat(map(str, range(self.logits.shape[1])))
        counter, costs = Counter(tree.sizes), torch.zeros(len(tree.sizes), dtype=torch.float64)
        for chunk in self.chunks(temperature):
            for level, probs in enumerate(chunk.probabilities):
                true = probs.gather(0, chunk.truth[level].unsqueeze(0))
                costs[level] -= true.clamp_min(torch.finfo().tiny).log().sum(dtype=torch.float64)
            counter.add(chunk)
        levels = score_levels(counter.statistics(), tree, unlabelled).values()
        return [
            {
                'NLL': cost / len(self.labels),
                **{key: level['metrics'][key] for key in ('ECE', 'cwECE')},
            }
            for cost, level in zip(costs.tolist(), levels, strict=True)
        ]


def fit_temperature(samples: Mapping[str, LogitSample]) -> float:
    """Find the one temperature that gives all the samples their least negative log-likelihood."""

    def loss(log_temperature: float) -> float:
        return sum(sample.total_nll(math.exp(log_temperature)) for sample in samples.values())

    bound = math.log(_HOTTEST)
    found: Any = minimize_scalar(loss, bounds=(-bound, bound), options={'xatol': 1e-3})
    # The search stops short of a bound where the loss has become flat, so the bounds are tried.
    best = found.fun * (1 + 1e-6)
    if loss(bound) <= best:
        raise InputError(
            f'the temperature reaches its bound of {_HOTTEST}: on this data the model is no '
            'better than chance. Check that the labels are of the kind it learned, or train longer'
        )
    if loss(-bound) <= best:
        raise InputError(
            f'the temperature reaches its bound of {1 / _HOTTEST}: the model makes no mistake on '
            'this data, or its logits are almost equal. Calibrate on more images that training '
            'has not seen, or train longer'
        )
    return math.exp(found.x)
