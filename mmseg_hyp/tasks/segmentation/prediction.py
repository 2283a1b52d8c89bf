"""A segmentation model's prediction, on every level."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmseg.structures import SegDataSample
from PIL import Image

from mmseg_hyp import rbc
from mmseg_hyp.data.image_format import as_picture
from mmseg_hyp.engine.inference import TrainedModel
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.backoff import ROOT, back_off
from mmseg_hyp.evaluation.chunks import Logits, argmax_with_values
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.hierarchy.colours import node_colours
from mmseg_hyp.reporting.overlays import indexed, overlay
from mmseg_hyp.reporting.prediction import Prediction
from mmseg_hyp.tasks.segmentation.datasets.loading import pipeline_order
from mmseg_hyp.tasks.segmentation.models.coarse import last_head
from mmseg_hyp.tasks.segmentation.models.stock_heads import why_no_probabilities
from mmseg_hyp.tasks.segmentation.samples import get_logits

_FILES = re.compile(r'(L\d+|backoff)_((labels|confidence|entropy)\.png|overlay\.jpg)')


@dataclass(frozen=True)
class Segmentation(Prediction):
    """``labels``, ``confidence`` and ``entropy`` are (levels, H, W), with the classes first.

    Attributes:
        image: RGB, (H, W, 3).
        hierarchy: ``hierarchy.levels[level][label]`` is a label's name.
        palette: Each class's colour.
        labels: int16.
        confidence: The label's probability.
        entropy: In nats.
        threshold: What back-off asked for, if anything.
        backoff: (H, W): the deepest node that reaches it, as an index into ``node_names``.
        why_no_confidence: The reason, if the confidence and the entropy are NaN.
    """

    image: np.ndarray
    hierarchy: Hierarchy
    palette: Sequence[Sequence[int]]
    labels: np.ndarray
    confidence: np.ndarray
    entropy: np.ndarray
    threshold: float | None
    backoff: np.ndarray | None
    why_no_confidence: str | None = None

    @classmethod
    def from_logits(
        cls,
        image: np.ndarray,
        logits: Logits,
        palette: Sequence[Sequence[int]],
        threshold: float | None,
    ) -> 'Segmentation':
        """Decode an image's logits, a chunk of rows at a time."""
        shape = (len(logits.hierarchy.levels), *image.shape[:2])
        labels = torch.empty(shape, dtype=torch.int16)
        confidence, entropy = torch.empty(shape), torch.empty(shape)
        nodes = torch.empty(shape[1:], dtype=torch.int32)
        for rows, chunk in logits.values.chunks():
            probabilities, scores = logits.read(chunk)
            for level, level_probabilities in enumerate(probabilities):
                confidence[level, rows], labels[level, rows] = argmax_with_values(scores[level])
                entropy[level, rows] = rbc.entropy(level_probabilities, 0, validate_args=False)
            if threshold is not None:
                nodes[rows] = back_off(probabilities, threshold)
        maps = (labels.numpy(), confidence.numpy(), entropy.numpy())
        backoff = None if threshold is None else nodes.numpy()
        return cls(image, logits.hierarchy, palette, *maps, threshold, backoff)

    def without_confidence(self, reason: str) -> 'Segmentation':
        """The same labels, for a model whose scores are no probabilities."""
        unknown = np.full_like(self.confidence, np.nan)
        return replace(self, confidence=unknown, entropy=unknown, why_no_confidence=reason)

    @property
    def node_names(self) -> list[str]:
        """Every level's names in turn, and then the root's."""
        return [*(name for level in self.hierarchy.levels for name in level), ROOT]

    def pictures(self) -> dict[str, Image.Image]:
        colours, pictures = node_colours(self.hierarchy, self.palette), {}
        maps = {
            f'L{level}': (self.labels[level], names, colours[level])
            for level, names in enumerate(self.hierarchy.levels)
        }
        if self.backoff is not None:
            maps['backoff'] = (self.backoff, tuple(self.node_names), _backoff_colours(colours))
        for name, (labels, names, label_colours) in maps.items():
            pictures[f'{name}_labels.png'] = indexed(labels, label_colours)
            pictures[f'{name}_overlay.jpg'] = overlay(self.image, labels, names, label_colours)
        for level, size in enumerate(() if self.why_no_confidence else self.hierarchy.sizes):
            pictures[f'L{level}_confidence.png'] = _grey(self.confidence[level], 1)
            pictures[f'L{level}_entropy.png'] = _grey(self.entropy[level], math.log(max(size, 2)))
        return pictures

    def save(self, folder: str | os.PathLike[str], **fields: Any) -> None:
        """Write the files, and delete those of an earlier prediction that had more of them."""
        for path in Path(folder).expanduser().glob('*_*.*'):
            if _FILES.fullmatch(path.name):
                path.unlink()
        super().save(folder, **fields)

    def summary(self) -> dict[str, Any]:
        names = {f'L{level}': list(nodes) for level, nodes in enumerate(self.hierarchy.levels)}
        if self.backoff is not None:
            names['backoff'] = self.node_names
        summary: dict[str, Any] = {'names': names, 'threshold': self.threshold}
        if self.why_no_confidence:
            summary['note'] = f'no confidence or entropy, because {self.why_no_confidence}'
        return summary


def predict(model: TrainedModel, pixels: np.ndarray) -> Segmentation:
    """Segment an image (H, W, C) that the model's image format has converted."""
    why_no_confidence = why_no_probabilities(last_head(model.model))
    if why_no_confidence and model.threshold is not None:
        raise InputError(f'there can be no threshold, because {why_no_confidence}')
    logits = predict_logits(model, pixels)
    result = Segmentation.from_logits(
        as_picture(pixels), logits, model.spec.palette, model.threshold
    )
    return result.without_confidence(why_no_confidence) if why_no_confidence else result


def predict_logits(model: TrainedModel, pixels: np.ndarray) -> Logits:
    """Return the logits of such an image, at its own size."""
    results: dict[str, Any] = {'img': pixels, 'img_shape': pixels.shape[:2]}
    for step in model.steps:
        results = step(results)
    shapes = {'ori_shape': pixels.shape[:2], 'img_shape': results['img'].shape[:2]}
    inputs = torch.from_numpy(pipeline_order(results['img'])).permute(2, 0, 1)
    batch = {'inputs': [inputs], 'data_samples': [SegDataSample(metainfo=shapes)]}
    return get_logits(model.predict_batch(batch)[0].to_dict(), model.hierarchy)


def _backoff_colours(colours: Sequence[Sequence[Sequence[int]]]) -> list[list[int]]:
    """Return a colour for every node. A group is paler than its classes, and the root is white."""
    nodes = []
    for level, level_colours in enumerate(colours):
        paleness = 0.9 * level / len(colours)
        for colour in level_colours:
            nodes.append([round(value + (255 - value) * paleness) for value in colour])
    return [*nodes, [255, 255, 255]]


def _grey(values: np.ndarray, white: float) -> Image.Image:
    return Image.fromarray((values * (255 / white) + 0.5).astype(np.uint8))
