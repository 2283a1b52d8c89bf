"""Small copies of a prediction, for the pictures of the paper's Fig. 4."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mmseg_hyp.hierarchy import Hierarchy, level_probabilities, path_scores

_LONG_SIDE = 640


@dataclass(frozen=True)
class Glimpse:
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
def take_glimpses(
    logits: Tensor, labels: Tensor, hierarchy: Hierarchy, ignore_index: int, per_node: bool
) -> list[Glimpse]:
    """Return a glimpse of every level, from the arguments of ``image_statistics``."""
    step = math.ceil(max(labels.shape) / _LONG_SIDE)
    logits, leaves = logits[:, ::step, ::step].float(), labels[::step, ::step].cpu().numpy()
    void = leaves == ignore_index
    if per_node:
        scores = path_scores(logits, hierarchy)
    else:
        scores = level_probabilities(logits.softmax(0), hierarchy)
    glimpses = []
    for ancestors, level in zip(hierarchy.ancestors, scores, strict=True):
        confidence, predicted = (part.cpu().numpy() for part in level.max(0))
        truth = np.where(void, -1, np.take(ancestors, np.where(void, 0, leaves)))
        glimpses.append(Glimpse(truth.astype(np.int32), predicted.astype(np.int32), confidence))
    return glimpses
