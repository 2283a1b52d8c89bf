"""Convert logits to the probabilities of every level, one chunk of pixels at a time.

Shapes: K classes (or nodes of a level), V nodes of all levels, T pixels in a chunk.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy, level_probabilities, path_scores
from mmseg_hyp.ops.resizing import Resized, chunk_length, slices


@dataclass(frozen=True)
class Logits:
    """The logits of one image, with the hierarchy that they refer to.

    Attributes:
        values: The logits. A flat model gives (K, H, W), and its parents follow from Eq. 1.
        hierarchy: The tree, with its leaves in the order of the class indices.
        per_node: Whether the logits are HSSN's, (V, H, W). Predictions and their confidence then
            come from path scores, and full distributions from the softmax over the leaves.
    """

    values: Resized
    hierarchy: Hierarchy
    per_node: bool = False

    def read(self, logits: Tensor, valid: Tensor | float = 1) -> tuple[list[Tensor], list[Tensor]]:
        """Convert a chunk of the logits to probabilities and scores.

        Args:
            logits: A chunk of ``values``, (K, ...) or (V, ...).
            valid: A mask (...) that multiplies the probabilities, to zero those of ignored pixels.

        Returns:
            The probabilities and the scores of each level, as in :class:`PixelChunk`.
        """
        leaves = logits[: self.hierarchy.sizes[0]]
        # The softmax is written out so that it needs no second copy of the chunk.
        leaves = (leaves - leaves.amax(0)).exp_()
        leaves *= valid / leaves.sum(0)
        probabilities = level_probabilities(leaves, self.hierarchy)
        scores = path_scores(logits, self.hierarchy) if self.per_node else probabilities
        # One NaN makes a pixel's whole softmax NaN, so it is enough to check one class.
        if (leaves[0] + scores[0][0]).sum().isnan():
            raise InputError('the model gave NaN or infinite logits')
        return probabilities, scores


@dataclass(frozen=True)
class PixelChunk:
    """The predictions and labels of T pixels. Each list has one entry per level, leaves first.

    Attributes:
        probabilities: (K, T) probabilities, which are zero for ignored pixels.
        scores: (K, T) scores, whose maximum gives the predicted node and its confidence.
        truth: (T,) indices of the true nodes. Ignored pixels have the index K.
    """

    probabilities: list[Tensor]
    scores: list[Tensor]
    truth: list[Tensor]


@torch.no_grad()
def labelled_chunks(
    logits: Logits, labels: Tensor, ignore_index: int = 255
) -> Iterator[PixelChunk]:
    """Yield the predictions and labels of an image in chunks that fit in a cache.

    Args:
        logits: The logits of the image.
        labels: (H, W) class indices.
        ignore_index: The label of the pixels to ignore.
    """
    tree, device = logits.hierarchy, logits.values.coarse.device
    classes, channels = tree.sizes[0], logits.values.shape[0]
    check_labels(logits, labels, ignore_index)
    ancestors = ancestor_table(tree, device)
    for rows, chunk in logits.values.chunks():
        pixels, chunk_labels = chunk.flatten(1), labels[rows].to(device).flatten()
        for span in slices(len(chunk_labels), chunk_length(channels, device)):
            truth = chunk_labels[span].long()
            ignored = truth == ignore_index
            truth = truth.masked_fill(ignored, classes)
            nodes = [truth, *(row.index_select(0, truth) for row in ancestors[1:])]
            probabilities, scores = logits.read(pixels[:, span], ~ignored)
            yield PixelChunk(probabilities, scores, nodes)


def ancestor_table(tree: Hierarchy, device: torch.device) -> Tensor:
    """Return a look-up table (levels, K + 1) from a leaf to its ancestor on each level.

    The last column is for ignored pixels, and holds the number of nodes on the level.
    """
    rows = zip(tree.ancestors, tree.sizes, strict=True)
    return torch.tensor([(*ancestors, size) for ancestors, size in rows], device=device)


def argmax_with_values(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return the maximum of ``scores`` (K, ...) over the classes, and the first index that has it.

    On a CPU, ``max`` and ``argmax`` over the first dimension are not vectorised, but ``amax`` is.
    The classes that reach the maximum get the weights K, K - 1, ..., 1, so that a second ``amax``
    finds the first of them.
    """
    best = scores.amax(0)
    countdown = torch.arange(len(scores), 0, -1, dtype=scores.dtype, device=scores.device)
    matches = torch.eq(scores, best, out=torch.empty_like(scores))
    matches *= countdown.view((-1,) + (1,) * best.ndim)
    return best, (len(scores) - matches.amax(0)).long()


def check_labels(logits: Logits, labels: Tensor, ignore_index: int) -> None:
    """Raise an error if labels (H, W) differ in size from the logits, or hold an unknown class."""
    classes = logits.hierarchy.sizes[0]
    shape = (sum(logits.hierarchy.sizes) if logits.per_node else classes, *labels.shape)
    if logits.values.shape != shape:
        raise InputError(
            f'expected logits of shape {shape} for this label and hierarchy, got '
            f'{logits.values.shape}'
        )
    # Consecutive pixels mostly share their label, so this leaves few values to check.
    values = labels.flatten().unique_consecutive()
    for value in torch.stack(values.masked_fill(values == ignore_index, 0).aminmax()).tolist():
        if not 0 <= value < classes:
            raise InputError(
                f'label {value} is neither a class (0 to {classes - 1}) nor ignored '
                f"({ignore_index}); map the labels to the model's classes"
            )
