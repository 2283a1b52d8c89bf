"""Small copies of a prediction, for the pictures of the paper's Fig. 4."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mmseg_hyp.evaluation.chunks import Logits, argmax_with_values

_LONG_SIDE = 640


@dataclass(frozen=True)
class Thumbnail:
    """One level of one image, at every n-th pixel. All arrays are (h, w).

    Attributes:
        truth: The true node, or -1 for void.
        predicted: The predicted node.
        confidence: Its probability.
    """

    truth: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray


@torch.no_grad()
def make_thumbnails(logits: Logits, labels: Tensor, ignore_index: int = 255) -> list[Thumbnail]:
    """Return a thumbnail of every level."""
    step = math.ceil(max(labels.shape) / _LONG_SIDE)
    leaves = labels[::step, ::step].cpu().numpy()
    void = leaves == ignore_index
    bands = []
    for rows in logits.values.row_slices():
        if (first := rows.start + -rows.start % step) < rows.stop:
            band = logits.values.chunk(slice(first, rows.stop))[:, ::step, ::step]
            bands.append([argmax_with_values(scores) for scores in logits.read(band)[1]])
    thumbnails = []
    for ancestors, *parts in zip(logits.hierarchy.ancestors, *bands, strict=True):
        confidence, predicted = (torch.cat(own).cpu().numpy() for own in zip(*parts, strict=True))
        truth = np.where(void, -1, np.take(ancestors, np.where(void, 0, leaves)))
        thumbnails.append(Thumbnail(truth.astype(np.int32), predicted.astype(np.int32), confidence))
    return thumbnails
