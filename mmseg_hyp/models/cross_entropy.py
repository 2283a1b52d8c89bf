"""Resizing, cross-entropy and accuracy in one pass, without storing full-size logits."""

import torch
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.hierarchy.group_labels import GroupLabels, member_table, table_columns
from mmseg_hyp.ops.resizing import ChunkIndex, Resize, chunked_sum


def resized_cross_entropy(
    logits: Tensor,
    labels: Tensor,
    ignore_index: int = 255,
    align_corners: bool = False,
    groups: GroupLabels = (),
) -> tuple[Tensor, Tensor]:
    """Resize logits to the size of the labels, and compute their cross-entropy and accuracy.

    Args:
        logits: Class logits, (N, K, h, w).
        labels: Class indices or values of ``groups``, (N, H, W).
        ignore_index: The label of the pixels to ignore.
        align_corners: The argument of that name for the bilinear resize.
        groups: The labels that stand for groups. A group's probability is the sum over its classes.

    Returns:
        The cross-entropy summed over the labelled pixels, and the number of those pixels whose
        label allows the class with the largest logit. A tie counts as wrong.
    """
    hits = []

    def cost(index: ChunkIndex, chunk: Tensor) -> Tensor:
        truth, values = labels[index], chunk.detach()
        valid = truth != ignore_index
        # Multiplying by the mask gives ignored pixels the class 0, which is safe to gather.
        classes = (truth * valid).unsqueeze(1)
        best_rival = values.scatter(1, classes, -torch.inf).amax(1)
        hits.append(((values.gather(1, classes).squeeze(1) > best_rival) & valid).count_nonzero())
        return functional.cross_entropy(chunk, truth, ignore_index=ignore_index, reduction='sum')

    def cost_with_groups(index: ChunkIndex, chunk: Tensor) -> Tensor:
        truth, values = labels[index].flatten(), chunk.transpose(0, 1).flatten(1)
        table = member_table(len(values), values.device, groups)
        allowed = values + table.index_select(1, table_columns(truth, table, ignore_index))
        best_allowed = allowed.detach().amax(0)
        # The sign of the difference is 0 for a tie, and 1 for a better class.
        rivals = (values.detach() - best_allowed).sign_().add_(1).sum(0)
        hits.append(((rivals == 1) & (truth != ignore_index)).count_nonzero())
        # An ignored pixel allows every class, so it costs nothing.
        return (values.logsumexp(0) - allowed.logsumexp(0)).sum()

    resize = Resize(labels.shape[1:], align_corners)
    total = chunked_sum(cost_with_groups if groups else cost, [logits.contiguous()], resize)
    return total, torch.stack(hits).sum()
