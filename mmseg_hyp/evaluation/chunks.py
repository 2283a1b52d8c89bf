"""Convert logits to the probabilities of every level, one chunk of pixels at a time.

Shapes: K classes (or nodes of a level), V nodes of all levels, T pixels in a chunk.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy, level_probabilities, path_scores
from mmseg_hyp.hierarchy.group_labels import (
    GroupLabels,
    check_label_values,
    node_table,
    table_columns,
)
from mmseg_hyp.models.arguments import BatchFormat
from mmseg_hyp.ops.chunks import chunk_length, slices
from mmseg_hyp.ops.resizing import Resize, Resized

NOT_FINITE = 'the model gave NaN or infinite logits'
LABEL_ADVICE = "map the labels to the model's classes"


@dataclass(frozen=True)
class Logits:
    """The logits of one image, with the hierarchy that they refer to.

    Attributes:
        values: The logits. A flat model gives (K, H, W), and its parents follow from Eq. 1.
        hierarchy: The tree, with its leaves in the order of the class indices.
        per_node: Whether the logits are HSSN's, (V, H, W). Predictions and their confidence then
            come from path scores, and full distributions from the softmax over the leaves.
        norms: The norm of each pixel's embedding, (1, H, W), if it was recorded.
    """

    values: Resized
    hierarchy: Hierarchy
    per_node: bool = False
    norms: Resized | None = None

    @property
    def channels(self) -> int:
        """The number of channels that ``values`` has to have."""
        return sum(self.hierarchy.sizes) if self.per_node else self.hierarchy.sizes[0]

    @torch.no_grad()
    def read(
        self, logits: Tensor, valid: Tensor | float = 1, check_values: bool = True
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Convert a chunk of the logits to probabilities and scores.

        Args:
            logits: A chunk of ``values``, (K, ...) or (V, ...). A resized one is overwritten.
            valid: A mask (...) that multiplies the probabilities, to zero those of ignored pixels.
            check_values: Whether to raise an error for NaN, which waits for a GPU.

        Returns:
            The probabilities and the scores of each level, as in :class:`PixelChunk`.
        """
        node_scores = path_scores(logits, self.hierarchy) if self.per_node else None
        leaves = logits[: self.hierarchy.sizes[0]]
        if leaves.is_cpu:  # torch's softmax takes three times as long there.
            memory = self.values.coarse.untyped_storage().data_ptr()
            is_copy = logits.untyped_storage().data_ptr() != memory
            leaves = torch.sub(leaves, leaves.amax(0), out=leaves if is_copy else None).exp_()
            leaves *= valid / leaves.sum(0)
        else:
            leaves = leaves.softmax(0).mul_(valid)
        probabilities = level_probabilities(leaves, self.hierarchy)
        scores = node_scores or probabilities
        # One NaN makes a pixel's whole softmax NaN, so it is enough to check one class.
        if check_values and (leaves[0] + scores[0][0]).sum().isnan():
            raise InputError(NOT_FINITE)
        return probabilities, scores


@dataclass(frozen=True)
class PixelChunk:
    """The predictions and labels of T pixels. Each list has one entry per level, leaves first.

    Attributes:
        probabilities: (K, T) probabilities, which are zero for ignored pixels.
        scores: (K, T) scores, whose maximum gives the predicted node and its confidence.
        truth: (T,) indices of the true nodes. Ignored pixels have the index K, and so have the
            pixels whose label is a group on a higher level.
        grouped_by: The hierarchy, if some labels may be groups.
    """

    probabilities: list[Tensor]
    scores: list[Tensor]
    truth: list[Tensor]
    grouped_by: Hierarchy | None = None


@torch.no_grad()
def labelled_chunks(
    logits: Logits,
    labels: Tensor,
    ignore_index: int = 255,
    groups: GroupLabels = (),
    check_values: bool = True,
) -> Iterator[PixelChunk]:
    """Yield the predictions and labels of an image in chunks.

    Args:
        logits: The logits of the image.
        labels: (H, W) class indices, or values of ``groups``.
        ignore_index: The label of the pixels to ignore.
        groups: The label values that stand for groups.
        check_values: Whether to raise an error for an unknown label or NaN, which waits for a GPU.
    """
    tree, device = logits.hierarchy, logits.values.coarse.device
    check_labels(logits, labels, ignore_index, groups, check_values)
    table = node_table(tree, device, groups)
    for rows, chunk in logits.values.chunks():
        pixels, chunk_labels = chunk.flatten(1), labels[rows].to(device).flatten()
        for span in slices(len(chunk_labels), chunk_length(logits.channels, device)):
            columns = table_columns(chunk_labels[span], table, ignore_index)
            # Without groups, a label's column is its class.
            leaves = table[0].index_select(0, columns) if groups else columns
            nodes = [leaves, *(row.index_select(0, columns) for row in table[1:])]
            is_labelled = nodes[-1] < tree.sizes[-1]
            probabilities, scores = logits.read(pixels[:, span], is_labelled, check_values)
            yield PixelChunk(probabilities, scores, nodes, tree if groups else None)


def batch_images(
    batch_format: BatchFormat,
    logits: Tensor,
    labels: Tensor,
    align_corners: bool,
    check_values: bool = True,
) -> Iterator[tuple[Logits, Tensor]]:
    """Check a user's batch, and yield each image's lazily resized logits and its labels (H, W)."""
    logits, labels = batch_format.as_images(logits, labels, align_corners, check_values)
    size = tuple(labels.shape[1:])
    steps = () if size == logits.shape[2:] else (Resize(size, align_corners),)
    for values, label_map in zip(logits.detach(), labels, strict=True):
        if label_map.numel():
            resized = Resized(values.contiguous() if steps else values, steps)
            yield Logits(resized, batch_format.hierarchy, batch_format.per_node), label_map


def argmax_with_values(
    scores: Tensor, overwrite: bool = False, dtype: torch.dtype = torch.int64
) -> tuple[Tensor, Tensor]:
    """Return the maximum of ``scores`` (K, ...) over the classes, and the first index that has it.

    On a CPU, ``max`` and ``argmax`` over the first dimension are not vectorised, but ``amax`` is.
    The classes that reach the maximum get the weights K, K - 1, ..., 1, so that a second ``amax``
    finds the first of them. With ``overwrite``, that is done in the memory of ``scores``.
    """
    if not scores.is_cpu:
        best, indices = scores.max(0)
        return best, indices.to(dtype)
    best = scores.amax(0)
    countdown = torch.arange(len(scores), 0, -1, dtype=scores.dtype, device=scores.device)
    matches = torch.eq(scores, best, out=scores if overwrite else torch.empty_like(scores))
    matches *= countdown.view((-1,) + (1,) * best.ndim)
    return best, (len(scores) - matches.amax(0)).to(dtype)


def check_labels(
    logits: Logits,
    labels: Tensor,
    ignore_index: int,
    groups: GroupLabels = (),
    check_values: bool = True,
) -> None:
    """Raise an error if labels (H, W) differ in size from the logits, or hold an unknown class."""
    shape = (logits.channels, *labels.shape)
    if logits.values.shape != shape:
        raise InputError(
            f'expected logits of shape {shape} for this label and hierarchy, got '
            f'{logits.values.shape}'
        )
    if check_values:
        check_label_values(labels, logits.hierarchy.sizes[0], ignore_index, groups, LABEL_ADVICE)
