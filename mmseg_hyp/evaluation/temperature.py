"""Fitting a temperature on a sample of logits.

Shapes: P sampled pixels or images, K classes or bins.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mmseg_hyp import rbc
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.chunks import Logits, PixelChunk, check_labels, labelled_chunks
from mmseg_hyp.evaluation.scores import score_levels
from mmseg_hyp.evaluation.statistics import Counter
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.hierarchy.group_labels import GroupLabels, member_table
from mmseg_hyp.ops.chunks import chunk_length, slices
from mmseg_hyp.ops.reservoir import Reservoir
from mmseg_hyp.ops.resizing import Resized
from mmseg_hyp.ops.temperature import best_temperature

#: Logits in a sample, at most. That is 128 MB, or 1.3 million pixels under Cityscapes' tree.
SAMPLED_LOGITS = 1 << 25


@dataclass(frozen=True)
class LogitSample:
    """Logits (P, K) and the true index of each row.

    Attributes:
        hierarchy: The tree of a segmentation model. With HSSN, the logits are those of all nodes.
        normalisation: How logits become probabilities.
        groups: The labels that stand for groups of the hierarchy.
        images: (P,) the number of each row's image. Without it, each row is an image.
        spreads: The ``logit_spread`` of each image, by its number, if that is known.
        edges: (K + 1,) the edges of a regression's bins, for prediction sets.
        values: (P,) its true values, in the units of the edges. One beyond the bins is a miss of
            every set. With the label -1, it stays out of the temperature's fit.
    """

    logits: Tensor
    labels: Tensor
    hierarchy: Hierarchy | None = None
    normalisation: str = 'softmax'
    groups: GroupLabels = ()
    images: Tensor | None = None
    spreads: Tensor | None = None
    edges: Tensor | None = None
    values: Tensor | None = None

    @staticmethod
    def drawn_from(reservoir: Reservoir) -> tuple[Tensor, Tensor]:
        """Return the logits and the labels that a reservoir holds, or refuse unusable ones."""
        if not reservoir.rows():
            raise InputError('the dataset has no labels')
        logits, labels = reservoir.rows()[:2]
        if not logits.isfinite().all():
            raise InputError('the model gave NaN or infinite logits')
        return logits, labels

    @property
    def image_count(self) -> int:
        """The number of images that have a row in the sample."""
        return len(self.labels if self.images is None else self.images.unique())

    def within_bins(self) -> 'LogitSample':
        """Return the rows of a regression whose label is a bin."""
        kept = self.labels >= 0
        if self.values is None or kept.all():
            return self
        if not kept.any():
            raise InputError("every label lies beyond the model's range")
        images = None if self.images is None else self.images[kept]
        logits, labels, values = self.logits[kept], self.labels[kept], self.values[kept]
        return replace(self, logits=logits, labels=labels, images=images, values=values)

    def covering_thresholds(self, temperature: float) -> Tensor:
        """Return (P,) the largest threshold at which each row's prediction set holds its value."""
        if self.values is None or self.edges is None:
            raise ValueError('prediction sets need a sample with edges and values')
        parts = []
        for rows in self._row_slices():
            logits = self.logits[rows] / temperature
            probs = rbc.normalise(logits, self.normalisation, validate_args=False)
            parts.append(
                rbc.covering_threshold(probs, self.values[rows], self.edges, validate_args=False)
            )
        return torch.cat(parts)

    def by_image(self, limit: int) -> Iterator['LogitSample']:
        """Yield each image's rows. More than ``limit`` images are dealt out to that many parts."""
        images = torch.arange(len(self.labels)) if self.images is None else self.images
        parts = images.unique(return_inverse=True)[1] % limit
        for rows in parts.argsort(stable=True).split(parts.bincount().tolist()):
            yield replace(self, logits=self.logits[rows], labels=self.labels[rows], images=None)

    def _row_slices(self) -> Iterator[slice]:
        return slices(len(self.labels), chunk_length(self.logits.shape[1], self.logits.device))

    def total_nll(self, temperature: float) -> float:
        """Return the negative log-likelihood of the labels, summed over the rows."""
        leaves = self.logits[:, : self.hierarchy.sizes[0]] if self.hierarchy else self.logits
        total = 0.0
        for rows in self._row_slices():
            log_probs = rbc.log_normalise(
                leaves[rows] / temperature, self.normalisation, validate_args=False
            )
            if self.groups:  # The likelihood of a group is the sum over its classes.
                members = member_table(leaves.shape[1], leaves.device, self.groups)
                costs = -(log_probs + members.T[self.labels[rows]]).logsumexp(1)
            else:
                costs = rbc.nll(log_probs, self.labels[rows], validate_args=False)
            total += costs.sum(dtype=torch.float64).item()
        return total

    def chunks(self, temperature: float) -> Iterator[PixelChunk]:
        """Yield the probabilities at a temperature, with the labels."""
        for rows in self._row_slices():
            logits, labels = (self.logits[rows] / temperature).T.contiguous(), self.labels[rows]
            if tree := self.hierarchy:
                image = Logits(Resized(logits.unsqueeze(1)), tree, len(logits) > tree.sizes[0])
                yield from labelled_chunks(image, labels.unsqueeze(0), -1, self.groups)
            else:
                probs = [rbc.normalise(logits, self.normalisation, 0, validate_args=False)]
                yield PixelChunk(probs, probs, [labels])

    def scores(
        self, temperature: float, unlabelled: Sequence[str] = ()
    ) -> dict[int, dict[str, float]]:
        """Return the NLL in nats, and ECE and cwECE in percent, for each level that has labels."""
        tree = self.hierarchy or Hierarchy.flat(map(str, range(self.logits.shape[1])))
        counter = Counter(tree.sizes)
        for chunk in self.chunks(temperature):
            counter.add(chunk)
        levels = score_levels(counter.statistics(), tree, unlabelled, groups=self.groups)
        return {
            int(name.removeprefix('L')): {
                key: at['metrics'][key] for key in ('NLL', 'ECE', 'cwECE')
            }
            for name, at in levels.items()
        }


class PixelSampler:
    """Draw a bounded, uniform sample of labelled pixels from any number of images.

    Attributes:
        spreads: Where the caller may append the ``logit_spread`` of each batch. The sample has
            them if there is exactly one for each image.
    """

    def __init__(self, hierarchy: Hierarchy, ignore_index: int, groups: GroupLabels) -> None:
        self.hierarchy, self.ignore_index, self.groups = hierarchy, ignore_index, groups
        self.reservoir = Reservoir(SAMPLED_LOGITS // sum(hierarchy.sizes))
        self.spreads: list[Tensor] = []
        self._image_count = 0

    def add(self, logits: Logits, labels: Tensor, separate: bool = False) -> None:
        """Offer one image's pixels, with labels (H, W). With ``separate``, each is an image."""
        check_labels(logits, labels, self.ignore_index, self.groups)
        for rows, chunk in logits.values.chunks():
            truth = labels[rows].flatten().long()
            images = torch.full((len(truth),), self._image_count)
            if separate:
                images += torch.arange(len(truth))
                self._image_count += len(truth)
            is_labelled = truth != self.ignore_index
            self.reservoir.offer(chunk.flatten(1).T, truth, images, where=is_labelled)
        self._image_count += 1

    def sample(self) -> LogitSample:
        """Return the sample of all pixels that were offered."""
        logits, labels = LogitSample.drawn_from(self.reservoir)
        images = self.reservoir.rows()[2]
        has_spreads = sum(map(len, self.spreads)) == self._image_count
        spreads = torch.cat(self.spreads).cpu() if has_spreads else None
        return LogitSample(logits, labels, self.hierarchy, 'softmax', self.groups, images, spreads)


def fit_temperature(samples: Mapping[str, LogitSample]) -> float:
    """Find the one temperature that gives all the samples their least negative log-likelihood."""
    return best_temperature(
        lambda temperature: sum(sample.total_nll(temperature) for sample in samples.values())
    )
