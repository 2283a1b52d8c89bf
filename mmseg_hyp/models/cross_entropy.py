"""Resizing, cross-entropy and accuracy in one pass, without storing full-size logits."""

import torch
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.ops.resizing import Resize, chunked_sum


def resized_cross_entropy(
    logits: Tensor, labels: Tensor, ignore_index: int = 255, align_corners: bool = False
) -> tuple[Tensor, Tensor]:
    """Resize logits to the size of the labels, and compute their cross-entropy and accuracy.

    Args:
        logits: Class logits, (N, K, h, w).
        labels: Class indices, (N, H, W).
        ignore_index: The label of the pixels to ignore.
        align_corners: The argument of that name for the bilinear resize.

    Returns:
        The cross-entropy summed over the labelled pixels, and the number of those pixels whose true
        class has the largest logit. A tie counts as wrong.
    """
    hits = []

    def cost(image: int, rows: slice, chunk: Tensor) -> Tensor:
        truth = labels[image, rows].unsqueeze(0)
        valid = truth != ignore_index
        values = chunk.detach()
        # Multiplying by the mask gives ignored pixels the index 0, which is safe to gather.
        index = truth * valid
        correct = values.gather(0, index) > values.scatter(0, index, -torch.inf).amax(0)
        hits.append((correct & valid).count_nonzero())
        return functional.cross_entropy(
            chunk.unsqueeze(0), truth, ignore_index=ignore_index, reduction='sum'
        )

    total = chunked_sum(cost, [logits.contiguous()], Resize(labels.shape[1:], align_corners))
    return total, torch.stack(hits).sum()
