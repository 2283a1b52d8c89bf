"""Resizing, cross-entropy and accuracy in one pass, without logits of the label's size."""

import torch
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.ops.resizing import Resize, chunked_sum


def resized_cross_entropy(
    logits: Tensor, labels: Tensor, ignore_index: int = 255, align_corners: bool = False
) -> tuple[Tensor, Tensor]:
    """Resize logits (N, K, h, w) to labels (N, H, W), and compare the two.

    Returns:
        The sum of the cross-entropy over the labelled pixels, and the number of those whose class
        has the largest logit.
    """
    hits = []

    def cost(image: int, rows: slice, band: Tensor) -> Tensor:
        truth = labels[image, rows].unsqueeze(0)
        known = truth != ignore_index
        values = band.detach()
        hits.append(((values.gather(0, truth * known) == values.amax(0)) & known).count_nonzero())
        return functional.cross_entropy(
            band.unsqueeze(0), truth, ignore_index=ignore_index, reduction='sum'
        )

    total = chunked_sum(cost, [logits.contiguous()], Resize(labels.shape[1:], align_corners))
    return total, torch.stack(hits).sum()
