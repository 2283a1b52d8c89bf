"""The losses of HSSN (Li et al., "Deep Hierarchical Semantic Segmentation"), in plain torch.

Shapes: N images of H x W pixels (h x w for logits), K leaves, V nodes (each level's in turn, leaves
first), D embedding channels, S triples per class. Labels are leaf indices, and are never modified.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.hierarchy.probabilities import parent_indices
from mmseg_hyp.models.cross_entropy import resized_cross_entropy
from mmseg_hyp.ops.resizing import Resize, chunked_sum


def tree_min_loss(
    logits: Tensor,
    labels: Tensor,
    hierarchy: Hierarchy,
    gamma: float = 0,
    ignore_index: int = 255,
    align_corners: bool = False,
) -> Tensor:
    """Binary cross-entropy on scores that are made to respect the tree.

    A node on the true path is scored by the least of itself and its ancestors, any other by the
    greatest of itself and its descendants.

    Args:
        logits: (N, V, h, w).
        labels: (N, H, W).
        hierarchy: The tree, with its leaves in label order.
        gamma: The focal exponent; 0 turns focusing off.
        ignore_index: The label of void pixels.
        align_corners: How the logits are resized to the labels.

    Returns:
        The mean over valid pixels and a level's nodes, summed over the levels.
    """
    valid = labels != ignore_index
    targets = _level_labels(labels, hierarchy, ignore_index, 0)
    links = parent_indices(hierarchy, logits.device)

    def cost(image: int, rows: slice, band: Tensor) -> Tensor:
        levels = band.flatten(1).split(list(hierarchy.sizes))
        nodes = [level[image, rows].reshape(1, -1) for level in targets]
        # The sigmoid is monotonic, so minima and maxima can be taken on the logits.
        lowest = [level.gather(0, own) for level, own in zip(levels, nodes, strict=True)]
        for level in reversed(range(len(links))):
            lowest[level] = torch.minimum(lowest[level], lowest[level + 1])
        highest = [levels[0]]
        for own, parents, link in zip(levels[1:], hierarchy.parents, links, strict=True):
            highest.append(_WithChildren.apply(own, highest[-1], parents, link))

        costs = []
        for high, low, own in zip(highest, lowest, nodes, strict=True):
            wrongness = high.scatter(0, own, -low)
            node_costs = _Softplus.apply(wrongness)
            if gamma:
                node_costs = node_costs * (gamma * (wrongness - node_costs)).exp()
            costs.append(node_costs.sum(0) / len(high))
        return (torch.stack(costs) * valid[image, rows].flatten()).sum()

    total = chunked_sum(cost, [logits.contiguous()], Resize(labels.shape[1:], align_corners))
    return total / valid.count_nonzero().clamp_min(1)


class _WithChildren(torch.autograd.Function):
    """Each row of ``own`` or its children's, whichever is greatest. Ties share the gradient.

    ``scatter_reduce`` does this one element at a time on a CPU.
    """

    @staticmethod
    def forward(
        ctx: Any, own: Tensor, children: Tensor, parents: Sequence[int], link: Tensor
    ) -> Tensor:
        greatest = own.clone()
        for child, parent in zip(children, parents, strict=True):
            greatest[parent].clamp_min_(child)
        ctx.save_for_backward(own, children, greatest, link)
        return greatest

    @staticmethod
    def backward(ctx: Any, grads: Tensor) -> tuple[Tensor | None, ...]:
        own, children, greatest, link = ctx.saved_tensors
        own_wins, child_wins = (
            own.clone().eq_(greatest),
            greatest.index_select(0, link).eq_(children),
        )
        shares = grads / own_wins.index_add(0, link, child_wins)
        return own_wins.mul_(shares), child_wins.mul_(shares.index_select(0, link)), None, None


class _Softplus(torch.autograd.Function):
    """log(1 + exp(x)) to within 1e-7, at a third of the time that torch's takes on a CPU."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.save_for_backward(values)
        return values.abs().sigmoid_().log_().neg_().add_(values.relu())

    @staticmethod
    def backward(ctx: Any, grads: Tensor) -> Tensor:
        return ctx.saved_tensors[0].sigmoid().mul_(grads)


def parent_cross_entropy(
    logits: Tensor,
    labels: Tensor,
    hierarchy: Hierarchy,
    ignore_index: int = 255,
    align_corners: bool = False,
) -> Tensor:
    """Softmax cross-entropy on each level above the leaves, summed over those levels.

    Like MMSegmentation's own, it is divided by all pixels, void ones included.
    """
    levels = logits.split(list(hierarchy.sizes), dim=1)
    targets = _level_labels(labels, hierarchy, ignore_index, -1)
    costs = [
        resized_cross_entropy(level, nodes, -1, align_corners)[0]
        for level, nodes in zip(levels[1:], targets[1:], strict=True)
    ]
    return torch.stack(costs).sum() / labels.numel()


def _level_labels(
    labels: Tensor, hierarchy: Hierarchy, ignore_index: int, fill: int
) -> list[Tensor]:
    """Each pixel's true node on every level, with ``fill`` for void pixels."""
    void = labels == ignore_index
    nodes = [labels.masked_fill(void, 0)]
    for parents in parent_indices(hierarchy, labels.device):
        nodes.append(parents[nodes[-1]])
    return [level.masked_fill(void, fill) for level in nodes]


def triplet_roles(hierarchy: Hierarchy) -> Tensor:
    """Return (3, K, K): for anchor class k, the classes of anchors, positives and negatives.

    Positives are its siblings: the other leaves of the lowest group that has any. Negatives are
    the leaves outside that group.
    """
    ancestors = torch.tensor(hierarchy.ancestors)
    itself = family = torch.eye(ancestors.shape[1], dtype=torch.bool)
    for nodes in ancestors[1:]:
        alone = family.sum(1, keepdim=True) == 1
        family = torch.where(alone, nodes.unsqueeze(1) == nodes, family)
    return torch.stack([itself, family & ~itself, ~family])


def draw_triplets(
    labels: Tensor, roles: Tensor, most: int = 200, ignore_index: int = 255
) -> tuple[Tensor, Tensor]:
    """Draw pixels for each class and role, uniformly from the batch, by torch's generator.

    Args:
        labels: Any shape.
        roles: From :func:`triplet_roles`.
        most: S. A class uses fewer triples if a role has fewer pixels than that.
        ignore_index: The label of void pixels, which are never drawn.

    Returns:
        Indices into the flattened labels, (3, K, S), and which triples count, (K, S).
    """
    classes = roles.shape[1]
    labels = labels.flatten().masked_fill(labels.flatten() == ignore_index, classes)
    counts = labels.new_zeros(classes + 1).scatter_add_(0, labels, torch.ones_like(labels))[:-1]
    starts = counts.cumsum(0) - counts
    # With pixels sorted by class, a role's pixels are a few runs. Draw a rank among them, then
    # find the run that holds it. No shape depends on the labels, so a GPU never waits.
    ends = (roles * counts).cumsum(2)
    available = ends[..., -1:]
    ranks = (torch.rand(3, classes, most, device=labels.device) * available).long()
    runs = torch.searchsorted(ends, ranks, right=True).clamp_max(classes - 1)
    positions = starts[runs] + counts[runs] - (ends.gather(2, runs) - ranks)
    pixels = labels.argsort(stable=True)[positions.clamp_max(len(labels) - 1)]
    return pixels, torch.arange(most, device=labels.device) < available.amin(0)


def triplet_loss(embeddings: Tensor, pixels: Tensor, used: Tensor, margin: float = 0.6) -> Tensor:
    """Hinge on cosine distances, averaged within each class and then over classes with triples.

    Args:
        embeddings: (N, D, H, W), of any length.
        pixels: From :func:`draw_triplets` on labels (N, H, W).
        used: Likewise.
        margin: How much nearer a positive should be than a negative.
    """
    drawn = embeddings.movedim(1, -1).flatten(0, -2)[pixels].float()
    anchors, positives, negatives = functional.normalize(drawn, dim=-1)
    costs = ((anchors * (negatives - positives)).sum(-1) + margin).relu()
    triples = used.sum(1)
    per_class = (costs * used).sum(1) / triples.clamp_min(1)
    return per_class.sum() / (triples > 0).sum().clamp_min(1)


def cosine_ramp(progress: float) -> float:
    """Rise from 0 to 1 as training's ``progress`` does.

    Example:
        >>> [round(cosine_ramp(progress), 3) for progress in (0, 0.25, 1, 2)]
        [0.0, 0.146, 1.0, 1.0]
    """
    return (1 - math.cos(math.pi * min(progress, 1))) / 2
