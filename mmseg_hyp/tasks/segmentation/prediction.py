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
from PIL import Image

from mmseg_hyp.evaluation.backoff import back_off
from mmseg_hyp.evaluation.chunks import Logits, argmax_with_values
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.hierarchy.colours import node_colours
from mmseg_hyp.rbc import entropy
from mmseg_hyp.reporting.overlays import indexed, overlay
from mmseg_hyp.reporting.prediction import Prediction

#: The answer where no group is probable enough.
ROOT = 'anything'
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
    def of(
        cls,
        image: np.ndarray,
        logits: Logits,
        palette: Sequence[Sequence[int]],
        threshold: float | None,
    ) -> 'Segmentation':
        shape = (len(logits.hierarchy.levels), *image.shape[:2])
        labels, nodes = (
            torch.empty(shape, dtype=torch.int16),
            torch.empty(shape[1:], dtype=torch.int32),
        )
        confidence, doubt = torch.empty(2, *shape)
        for rows, band in logits.values.chunks():
            probabilities, scores = logits.read(band)
            for level, own in enumerate(probabilities):
                confidence[level, rows], labels[level, rows] = argmax_with_values(scores[level])
                doubt[level, rows] = entropy(own, 0, validate_args=False)
            if threshold is not None:
                nodes[rows] = back_off(probabilities, threshold)
        maps = (labels.numpy(), confidence.numpy(), doubt.numpy())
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
        if self.backoff is not None:  # a group is paler than its classes, and the root is white
            pale = [
                [round(value + (255 - value) * 0.9 * level / len(colours)) for value in colour]
                for level, own in enumerate(colours)
                for colour in own
            ]
            maps['backoff'] = (self.backoff, tuple(self.node_names), [*pale, [255, 255, 255]])
        for name, (labels, names, own) in maps.items():
            pictures[f'{name}_labels.png'] = indexed(labels, own)
            pictures[f'{name}_overlay.jpg'] = overlay(self.image, labels, names, own)
        for level, size in enumerate(() if self.why_no_confidence else self.hierarchy.sizes):
            pictures[f'L{level}_confidence.png'] = _grey(self.confidence[level], 1)
            pictures[f'L{level}_entropy.png'] = _grey(self.entropy[level], math.log(max(size, 2)))
        return pictures

    def save(self, folder: str | os.PathLike[str], **fields: Any) -> None:
        """An earlier prediction there may have had more levels, or back-off. Those maps go."""
        for path in Path(folder).expanduser().glob('*_*.*'):
            if _FILES.fullmatch(path.name):
                path.unlink()
        super().save(folder, **fields)

    def summary(self) -> dict[str, Any]:
        names = {f'L{level}': list(own) for level, own in enumerate(self.hierarchy.levels)}
        if self.backoff is not None:
            names['backoff'] = self.node_names
        summary: dict[str, Any] = {'names': names, 'threshold': self.threshold}
        if self.why_no_confidence:
            summary['note'] = f'no confidence or entropy, because {self.why_no_confidence}'
        return summary


def _grey(values: np.ndarray, white: float) -> Image.Image:
    return Image.fromarray((values * (255 / white) + 0.5).astype(np.uint8))
