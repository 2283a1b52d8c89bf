"""What a flat model's classifier sees, by true class, and the space in which it sees it.

Shapes: P or Q pixels, C channels, K classes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.chunks import check_labels
from mmseg_hyp.geometry.distances import (
    ball_distances,
    ball_norms,
    embed,
    gyroplane_distances,
    saturation_length,
)
from mmseg_hyp.hierarchy import name_key
from mmseg_hyp.models.classifier import GyroplaneClassifier
from mmseg_hyp.ops.reservoir import Reservoir
from mmseg_hyp.tasks.segmentation.models.coarse import last_head
from mmseg_hyp.tasks.segmentation.models.stock_heads import require_classifier
from mmseg_hyp.tasks.segmentation.samples import labels_of, logits_of
from mmseg_hyp.workflows.inference_run import InferenceRun

#: Sampled pixels in all, and their least number for a class.
_PIXELS, _FEWEST = 8192, 32


class Euclidean:
    """The space of a 1x1 convolution. Its methods take features (P, C)."""

    name, cap = 'Euclidean', math.inf

    def __init__(self, classifier: Any) -> None:
        self.classifier = classifier

    def norms(self, lengths: Tensor) -> Tensor:
        return lengths

    def distances(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.cdist(first, second)

    def to_planes(self, features: Tensor) -> Tensor:
        weights, bias = self.classifier.weight.flatten(1).to(features), self.classifier.bias
        return functional.linear(features, weights, bias.to(features)).abs() / weights.norm(dim=1)


class Ball:
    """The space of gyroplanes. ``cap`` is the length from which features share one norm."""

    name = 'hyperbolic'

    def __init__(self, classifier: GyroplaneClassifier) -> None:
        self.classifier = classifier
        self.ball = (classifier.curvature, classifier.margin, classifier.feature_map)
        self.cap = saturation_length(*self.ball)

    def norms(self, lengths: Tensor) -> Tensor:
        return ball_norms(lengths, *self.ball)

    def distances(self, first: Tensor, second: Tensor) -> Tensor:
        return ball_distances(embed(first, *self.ball), embed(second, *self.ball), self.ball[0])

    def to_planes(self, features: Tensor) -> Tensor:
        offsets, normals = self.classifier.offsets.data.cpu(), self.classifier.normals.data.cpu()
        return gyroplane_distances(features, offsets, normals, *self.ball)


@dataclass(frozen=True)
class ClassFeatures:
    """One class's pixels: their number, mean norm, percentage at the cap, and a sample (P, C)."""

    index: int
    pixels: int
    sample: Tensor
    norm: float
    at_cap: float


def flat_classifier(run: InferenceRun) -> Any:
    head = last_head(run.model)
    if head is None or hasattr(head, 'hierarchy') or head.out_channels == 1:
        raise InputError('this study is for flat segmentation models with a logit for each class')
    return require_classifier(head, 'be studied')


def collect(run: InferenceRun) -> tuple[Euclidean | Ball, dict[str, ClassFeatures]]:
    """Go through the data at the classifier's resolution, leaving out absent classes."""
    classifier, tree = flat_classifier(run), run.spec.hierarchy
    space = (
        Ball(classifier) if isinstance(classifier, GyroplaneClassifier) else Euclidean(classifier)
    )
    reservoirs = [Reservoir(max(_PIXELS // tree.sizes[0], _FEWEST)) for _ in tree.classes]
    sums = torch.zeros(tree.sizes[0], 2, dtype=torch.float64)
    seen: list[Tensor] = []
    with classifier.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0])):
        for sample in run.predictions():
            if 'coarse_logits' not in sample:
                raise InputError('this study needs whole images: set model.test_cfg.mode=whole')
            check_labels(logits_of(sample, tree), labels_of(sample), run.void)
            features, labels = _aligned(seen.pop(0), sample)
            lengths = features.norm(dim=1).double()
            measures = torch.stack([space.norms(lengths), 100.0 * (lengths >= space.cap)], 1)
            for index in set(labels.unique().tolist()) - {run.void}:
                reservoirs[index].offer(features, where=labels == index)
                sums[index] += measures[labels == index].sum(0).cpu()
    classes = {
        name: ClassFeatures(
            index, own.offered, own.rows()[0], *(sums[index] / own.offered).tolist()
        )
        for index, (name, own) in enumerate(zip(tree.classes, reservoirs, strict=True))
        if own.offered
    }
    if len(classes) < 2:
        raise InputError('this study needs labels of at least two classes')
    return space, classes


def _aligned(features: Tensor, sample: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """Features (P, C) without those of any padding, and the label at the centre of each."""
    step = sample['coarse_logits'].steps[0]
    sides = zip(features.shape[1:], step.result, step.size, strict=True)
    height, width = (math.ceil(side * kept / padded) for side, kept, padded in sides)
    labels = labels_of(sample)[None, None].float()
    labels = functional.interpolate(labels, (height, width), mode='nearest-exact')
    return features[:, :height, :width].flatten(1).T, labels.flatten().long()


def chosen(classes: dict[str, ClassFeatures], names: Sequence[str], count: int) -> list[str]:
    """The classes that are named, in the dataset's spelling; or else the ``count`` largest."""
    spellings = {name_key(name): name for name in classes}
    if unknown := [name for name in names if name_key(name) not in spellings]:
        raise InputError(f'no pixel is {unknown[0]!r}: choose from {", ".join(classes)}')
    largest = sorted(classes, key=lambda name: -classes[name].pixels)[:count]
    return [spellings[name_key(name)] for name in names] or largest
