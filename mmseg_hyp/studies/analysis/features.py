"""Collect the input features of a flat model's classifier by true class, and measure distances.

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
from mmseg_hyp.models.cosine import CosineClassifier
from mmseg_hyp.ops.reservoir import Reservoir
from mmseg_hyp.ops.tiling import Stitched
from mmseg_hyp.tasks.segmentation.models.coarse import last_head
from mmseg_hyp.tasks.segmentation.models.stock_heads import require_classifier
from mmseg_hyp.tasks.segmentation.samples import get_labels, get_logits
from mmseg_hyp.workflows.inference_run import InferenceRun

#: The number of pixels to sample, which is divided equally among the classes.
_SAMPLED_PIXELS = 8192
_MIN_PIXELS_PER_CLASS = 32


class Euclidean:
    """The Euclidean feature space of a 1x1 convolution."""

    name, cap = 'Euclidean', math.inf

    def __init__(self, classifier: Any) -> None:
        self.classifier = classifier

    def norms(self, lengths: Tensor) -> Tensor:
        """Return the embedding norms of features with the given lengths."""
        return lengths

    def distances(self, first: Tensor, second: Tensor) -> Tensor:
        """Return the distances (P, Q) between features (P, C) and (Q, C)."""
        return torch.cdist(first, second)

    def to_planes(self, features: Tensor) -> Tensor:
        """Return the distances (P, K) from features (P, C) to the plane of each class."""
        weights, bias = self.classifier.weight.flatten(1).to(features), self.classifier.bias
        return functional.linear(features, weights, bias.to(features)).abs() / weights.norm(dim=1)


class Ball:
    """The Poincaré ball of a gyroplane classifier, with the same methods as :class:`Euclidean`.

    Attributes:
        cap: The feature length beyond which every embedding has the maximum norm.
    """

    name = 'hyperbolic'

    def __init__(self, classifier: GyroplaneClassifier) -> None:
        self.classifier = classifier
        self.ball = (classifier.curvature, classifier.margin, classifier.feature_map)
        self.cap = saturation_length(*self.ball)

    def norms(self, lengths: Tensor) -> Tensor:
        return ball_norms(lengths, *self.ball)

    def distances(self, first: Tensor, second: Tensor) -> Tensor:
        first, second = embed(first, *self.ball), embed(second, *self.ball)
        return ball_distances(first, second, self.classifier.curvature)

    def to_planes(self, features: Tensor) -> Tensor:
        offsets, normals = self.classifier.offsets.data.cpu(), self.classifier.normals.data.cpu()
        return gyroplane_distances(features, offsets, normals, *self.ball)


class Sphere:
    """The unit sphere of a cosine classifier, with the same methods. Distances are angles."""

    name, cap = 'cosine', 0.0

    def __init__(self, classifier: CosineClassifier) -> None:
        self.classifier = classifier

    def norms(self, lengths: Tensor) -> Tensor:
        return torch.ones_like(lengths)

    def distances(self, first: Tensor, second: Tensor) -> Tensor:
        return _cosines(first, second).acos()

    def to_planes(self, features: Tensor) -> Tensor:
        return _cosines(features, self.classifier.directions.data.to(features)).abs().asin()


def _cosines(first: Tensor, second: Tensor) -> Tensor:
    return (functional.normalize(first) @ functional.normalize(second).T).clamp(-1, 1)


type Space = Euclidean | Ball | Sphere


def space_of(classifier: Any) -> Space:
    """Return the space in which a classifier layer sees its features."""
    if isinstance(classifier, GyroplaneClassifier):
        return Ball(classifier)
    return Sphere(classifier) if isinstance(classifier, CosineClassifier) else Euclidean(classifier)


@dataclass(frozen=True)
class ClassFeatures:
    """The features of the pixels of one class.

    Attributes:
        index: The class index.
        pixels: The number of pixels, at the classifier's resolution.
        sample: A random sample of their features, (P, C).
        norm: The mean norm of their embeddings.
        at_cap: The percentage of their embeddings that have the maximum norm.
    """

    index: int
    pixels: int
    sample: Tensor
    norm: float
    at_cap: float


def flat_classifier(run: InferenceRun) -> Any:
    """Return the classifier layer, or raise an error if the model is not a flat segmenter."""
    head = last_head(run.model)
    if head is None or hasattr(head, 'hierarchy') or head.out_channels == 1:
        raise InputError('this study is for flat segmentation models with a logit for each class')
    return require_classifier(head, 'be studied')


class FeatureCollector:
    """Keeps a sample of each class's features, and the sums of their embeddings' norms."""

    def __init__(self, space: Space, classes: Sequence[str], ignore_index: int) -> None:
        self.space, self.names, self.ignore_index = space, classes, ignore_index
        capacity = max(_SAMPLED_PIXELS // len(classes), _MIN_PIXELS_PER_CLASS)
        self._reservoirs = [Reservoir(capacity) for _ in classes]
        self._sums = torch.zeros(len(classes), 2, dtype=torch.float64)

    def add(self, features: Tensor, labels: Tensor) -> None:
        """Add features (P, C) with their true classes (P,)."""
        lengths = features.norm(dim=1).double()
        measures = torch.stack([self.space.norms(lengths), 100.0 * (lengths >= self.space.cap)], 1)
        for index in set(labels.unique().tolist()) - {self.ignore_index}:
            self._reservoirs[index].offer(features, where=labels == index)
            self._sums[index] += measures[labels == index].sum(0).cpu()

    def classes(self) -> dict[str, ClassFeatures]:
        """Return the features of each class that has occurred, by its name."""
        classes = {}
        for index, (name, reservoir) in enumerate(zip(self.names, self._reservoirs, strict=True)):
            if reservoir.offered:
                norm, at_cap = (self._sums[index] / reservoir.offered).tolist()
                classes[name] = ClassFeatures(
                    index, reservoir.offered, reservoir.rows()[0], norm, at_cap
                )
        if len(classes) < 2:
            raise InputError('this study needs labels of at least two classes')
        return classes


def collect(run: InferenceRun) -> tuple[Space, dict[str, ClassFeatures]]:
    """Run the model on the dataset, and collect the features at the classifier's resolution.

    Returns:
        The classifier's feature space, and the features of each class that occurs, by its name.
    """
    classifier, tree = flat_classifier(run), run.spec.hierarchy
    collector = FeatureCollector(space_of(classifier), tree.classes, run.ignore_index)
    captured: list[Tensor] = []
    with classifier.register_forward_pre_hook(lambda _, inputs: captured.extend(inputs[0])):
        for sample in run.predictions():
            if 'coarse_logits' not in sample:
                raise InputError('this study needs whole images: set model.test_cfg.mode=whole')
            if isinstance(sample['coarse_logits'], Stitched):
                raise InputError(
                    'this study needs whole images, but these are cut into tiles: give a larger '
                    'tile with --resolution, or --resolution full'
                )
            check_labels(get_logits(sample, tree), get_labels(sample), run.ignore_index)
            collector.add(*_align_with_labels(captured.pop(0), sample))
    return collector.space, collector.classes()


def _align_with_labels(features: Tensor, sample: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """Return the features (P, C) outside the padding, and the label (P,) at the centre of each."""
    step = sample['coarse_logits'].steps[0]
    height = math.ceil(features.shape[1] * step.result[0] / step.size[0])
    width = math.ceil(features.shape[2] * step.result[1] / step.size[1])
    labels = get_labels(sample)[None, None].float()
    labels = functional.interpolate(labels, (height, width), mode='nearest-exact')
    return features[:, :height, :width].flatten(1).T, labels.flatten().long()


def chosen(classes: dict[str, ClassFeatures], names: Sequence[str], count: int) -> list[str]:
    """Return ``names`` in the dataset's spelling, or by default the ``count`` largest classes."""
    spellings = {name_key(name): name for name in classes}
    if unknown := [name for name in names if name_key(name) not in spellings]:
        raise InputError(f'no pixel is {unknown[0]!r}: choose from {", ".join(classes)}')
    largest = sorted(classes, key=lambda name: -classes[name].pixels)[:count]
    return [spellings[name_key(name)] for name in names] or largest
