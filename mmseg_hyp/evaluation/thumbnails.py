"""Small copies of a prediction, for the pictures of the paper's Fig. 4."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mmseg_hyp.evaluation.chunks import Logits, argmax_with_values
from mmseg_hyp.hierarchy.group_labels import GroupLabels, node_table, table_columns

#: The maximum height and width of a thumbnail, in pixels.
_LONG_SIDE = 640


@dataclass(frozen=True)
class Thumbnail:
    """The prediction of one level for one image, at every n-th pixel. All arrays are (h, w).

    Attributes:
        truth: The index of the true node, or -1 for an ignored pixel.
        predicted: The index of the predicted node.
        confidence: The probability of the predicted node.
    """

    truth: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray


@torch.no_grad()
def make_thumbnails(
    logits: Logits, labels: Tensor, ignore_index: int = 255, groups: GroupLabels = ()
) -> list[Thumbnail]:
    """Subsample an image's prediction and its labels (H, W), and return one thumbnail per level."""
    step = math.ceil(max(labels.shape) / _LONG_SIDE)
    table = node_table(logits.hierarchy, torch.device('cpu'), groups)
    nodes = table[:, table_columns(labels[::step, ::step].cpu(), table, ignore_index)].numpy()
    confidences: list[list[Tensor]] = [[] for _ in logits.hierarchy.levels]
    predictions: list[list[Tensor]] = [[] for _ in logits.hierarchy.levels]
    for rows in logits.values.row_slices():
        first_row = math.ceil(rows.start / step) * step
        if first_row >= rows.stop:
            continue
        chunk = logits.values.chunk(slice(first_row, rows.stop))[:, ::step, ::step]
        _, level_scores = logits.read(chunk)
        for level, scores in enumerate(level_scores):
            confidence, predicted = argmax_with_values(scores)
            confidences[level].append(confidence)
            predictions[level].append(predicted)

    thumbnails = []
    for level, size in enumerate(logits.hierarchy.sizes):
        truth = np.where(nodes[level] == size, -1, nodes[level])
        thumbnails.append(
            Thumbnail(
                truth=truth.astype(np.int32),
                predicted=torch.cat(predictions[level]).cpu().numpy().astype(np.int32),
                confidence=torch.cat(confidences[level]).cpu().numpy(),
            )
        )
    return thumbnails
