"""From logits to every level's probabilities, a cache-sized run of pixels at a time.

Shapes: K classes (or nodes of a level), V nodes of all levels, T pixels of a tile.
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
    """One image's logits, with what is needed to read them.

    Attributes:
        values: (K, H, W) from a flat model, whose parents follow from Eq. 1.
        hierarchy: The tree, with its leaves in the order of the class indices.
        per_node: The values are HSSN's, (V, H, W). Labels and their confidence then come from
            path scores, and whole distributions from the softmax over the leaves.
    """

    values: Resized
    hierarchy: Hierarchy
    per_node: bool = False

    def read(self, part: Tensor, keep: Tensor | float = 1) -> tuple[list[Tensor], list[Tensor]]:
        """Each level's probabilities (times ``keep``) and scores, from some of the values."""
        leaves = part[: self.hierarchy.sizes[0]]
        leaves = (leaves - leaves.amax(0)).exp_()  # written out, a softmax needs no second copy
        leaves *= keep / leaves.sum(0)
        probabilities = level_probabilities(leaves, self.hierarchy)
        scores = path_scores(part, self.hierarchy) if self.per_node else probabilities
        # A softmax with one NaN is NaN throughout, so one row tells.
        if (leaves[0] + scores[0][0]).sum().isnan():
            raise InputError('the model gave NaN or infinite logits')
        return probabilities, scores


@dataclass(frozen=True)
class PixelChunk:
    """Each list has one entry for each level, leaves first.

    Attributes:
        probabilities: (K, T), zero where void.
        scores: (K, T), which choose the label and give its confidence.
        truth: (T,) true nodes; K where void.
    """

    probabilities: list[Tensor]
    scores: list[Tensor]
    truth: list[Tensor]


@torch.no_grad()
def labelled_chunks(
    logits: Logits, labels: Tensor, ignore_index: int = 255
) -> Iterator[PixelChunk]:
    """Go through an image whose labels (H, W) are class indices or ``ignore_index``."""
    tree, device = logits.hierarchy, logits.values.coarse.device
    classes, channels = tree.sizes[0], logits.values.shape[0]
    check_labels(logits, labels, ignore_index)
    ancestors = ancestor_table(tree, device)
    for rows, band in logits.values.chunks():
        pixels, truths = band.flatten(1), labels[rows].to(device).flatten()
        for run in slices(len(truths), chunk_length(channels, device)):
            truth = truths[run].long()
            void = truth == ignore_index
            truth = truth.masked_fill(void, classes)
            nodes = [truth, *(row.index_select(0, truth) for row in ancestors[1:])]
            yield PixelChunk(*logits.read(pixels[:, run], ~void), nodes)


def ancestor_table(tree: Hierarchy, device: torch.device) -> Tensor:
    """Row ``level`` maps a leaf to its node, and void (K) to one past the level's last node."""
    rows = zip(tree.ancestors, tree.sizes, strict=True)
    return torch.tensor([(*above, size) for above, size in rows], device=device)


def argmax_with_values(scores: Tensor) -> tuple[Tensor, Tensor]:
    """The greatest of scores (K, ...) and its index, the first in a tie.

    ``max`` and ``argmax`` down the first dimension are not vectorised on a CPU. This is.
    """
    best = scores.amax(0)
    countdown = torch.arange(len(scores), 0, -1, dtype=scores.dtype, device=scores.device)
    marks = torch.eq(scores, best, out=torch.empty_like(scores))
    marks *= countdown.view(-1, *[1] * best.ndim)
    return best, (len(scores) - marks.amax(0)).long()


def check_labels(logits: Logits, labels: Tensor, ignore_index: int) -> None:
    """Refuse labels (H, W) of another size than the logits, or that are not their classes."""
    classes = logits.hierarchy.sizes[0]
    shape = (sum(logits.hierarchy.sizes) if logits.per_node else classes, *labels.shape)
    if logits.values.shape != shape:
        raise InputError(
            f'expected logits of shape {shape} for this label and hierarchy, got '
            f'{logits.values.shape}'
        )
    runs = labels.flatten().unique_consecutive()  # few, as labels come in runs
    for value in torch.stack(runs.masked_fill(runs == ignore_index, 0).aminmax()).tolist():
        if not 0 <= value < classes:
            raise InputError(
                f'label {value} is neither a class (0 to {classes - 1}) nor ignored '
                f"({ignore_index}); map the labels to the model's classes"
            )
