"""The losses of HSSN (Li et al., "Deep Hierarchical Semantic Segmentation"), in plain torch.

Shapes: N images of H x W pixels (h x w for logits), K leaves, V nodes (level by level, leaves
first), D embedding channels, S triplets per class. Labels are leaf indices, and are never modified.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.hierarchy.group_labels import GroupLabels, node_table, table_columns
from mmseg_hyp.hierarchy.probabilities import parent_indices
from mmseg_hyp.models.cross_entropy import resized_cross_entropy
from mmseg_hyp.ops.resizing import ChunkIndex, Resize, chunked_sum


def tree_min_loss(
    logits: Tensor,
    labels: Tensor,
    hierarchy: Hierarchy,
    gamma: float = 0,
    ignore_index: int = 255,
    align_corners: bool = False,
    groups: GroupLabels = (),
) -> Tensor:
    """Compute HSSN's tree-min loss: binary cross-entropy on scores that are consistent with a tree.

    A node on the true path gets the minimum score of itself and its ancestors. Any other node gets
    the maximum score of itself and its descendants.

    Args:
        logits: Node logits, (N, V, h, w).
        labels: Leaf indices, (N, H, W).
        hierarchy: The tree, with its leaves in label order.
        gamma: The exponent of the focal loss. With 0, the loss is plain binary cross-entropy.
        ignore_index: The label of the pixels to ignore.
        align_corners: The argument of that name for resizing the logits to the labels.
        groups: The labels that stand for groups. Such a pixel has no cost below its group's level.

    Returns:
        The mean over the valid pixels and the nodes of a level, summed over the levels.
    """
    targets = _level_labels(labels, hierarchy, ignore_index, groups)
    parent_tensors = parent_indices(hierarchy, logits.device)

    def cost(index: ChunkIndex, chunk: Tensor) -> Tensor:
        levels = chunk.flatten(2).split(list(hierarchy.sizes), 1)
        nodes = [level[index].flatten(1).unsqueeze(1) for level in targets]
        is_known = torch.cat(nodes, 1) >= 0
        nodes = [true_nodes.clamp_min(0) for true_nodes in nodes]
        # The sigmoid is monotonic, so minima and maxima can be taken on the logits.
        path_minima = [
            level.gather(1, true_nodes) for level, true_nodes in zip(levels, nodes, strict=True)
        ]
        for level in reversed(range(len(parent_tensors))):
            path_minima[level] = torch.minimum(path_minima[level], path_minima[level + 1])
        subtree_maxima = [levels[0]]
        for logits_above, parents, parent_tensor in zip(
            levels[1:], hierarchy.parents, parent_tensors, strict=True
        ):
            subtree_maxima.append(
                _max_with_children(logits_above, subtree_maxima[-1], parents, parent_tensor)
            )

        costs = []
        for maxima, minima, true_nodes in zip(subtree_maxima, path_minima, nodes, strict=True):
            # The cost is softplus(-logit) for the true node, and softplus(logit) for the others.
            signed_logits = maxima.scatter(1, true_nodes, -minima)
            node_costs = _softplus(signed_logits)
            if gamma:
                node_costs = node_costs * (gamma * (signed_logits - node_costs)).exp()
            costs.append(node_costs.sum(1) / maxima.shape[1])
        return (torch.stack(costs, 1) * is_known).sum()

    total = chunked_sum(cost, [logits.contiguous()], Resize(labels.shape[1:], align_corners))
    return total / (labels != ignore_index).count_nonzero().clamp_min(1)


def _has_slow_kernels(values: Tensor) -> bool:
    return values.is_cpu and not torch.compiler.is_compiling()


def _max_with_children(
    nodes: Tensor, children: Tensor, parents: Sequence[int], parent_tensor: Tensor
) -> Tensor:
    """Take the maximum of each node's logits (N, nodes, pixels) and its children's.

    Ties share the gradient equally.
    """
    if _has_slow_kernels(nodes):
        return _CpuMaxWithChildren.apply(nodes, children, parents, parent_tensor)
    return nodes.scatter_reduce(1, parent_tensor[:, None].expand_as(children), children, 'amax')


def _softplus(values: Tensor) -> Tensor:
    return _CpuSoftplus.apply(values) if _has_slow_kernels(values) else functional.softplus(values)


class _CpuMaxWithChildren(torch.autograd.Function):
    """Replace ``scatter_reduce``, which works on one element at a time on a CPU."""

    @staticmethod
    def forward(
        ctx: Any, nodes: Tensor, children: Tensor, parents: Sequence[int], parent_tensor: Tensor
    ) -> Tensor:
        maxima = nodes.clone()
        for child, parent in zip(children.unbind(1), parents, strict=True):
            maxima[:, parent].clamp_min_(child)
        ctx.save_for_backward(nodes, children, maxima, parent_tensor)
        return maxima

    @staticmethod
    def backward(ctx: Any, grads: Tensor) -> tuple[Tensor | None, ...]:
        nodes, children, maxima, parent_tensor = ctx.saved_tensors
        node_wins = nodes.clone().eq_(maxima)
        child_wins = maxima.index_select(1, parent_tensor).eq_(children)
        shares = grads / node_wins.index_add(1, parent_tensor, child_wins)
        return (
            node_wins.mul_(shares),
            child_wins.mul_(shares.index_select(1, parent_tensor)),
            None,
            None,
        )


class _CpuSoftplus(torch.autograd.Function):
    """Compute log(1 + exp(x)) to within 1e-7, in a third of the time of torch's CPU softplus."""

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
    groups: GroupLabels = (),
) -> Tensor:
    """Sum the softmax cross-entropy of every level above the leaves.

    The arguments are those of :func:`tree_min_loss`. As in MMSegmentation's cross-entropy, the sum
    is divided by the number of all pixels, including the ignored ones.
    """
    levels = logits.split(list(hierarchy.sizes), dim=1)
    targets = _level_labels(labels, hierarchy, ignore_index, groups)
    costs = [
        resized_cross_entropy(level, nodes, -1, align_corners)[0]
        for level, nodes in zip(levels[1:], targets[1:], strict=True)
    ]
    return torch.stack(costs).sum() / labels.numel()


def _level_labels(
    labels: Tensor, hierarchy: Hierarchy, ignore_index: int, groups: GroupLabels
) -> list[Tensor]:
    """Return the true nodes (N, H, W) on every level, with -1 where the label tells none."""
    table = node_table(hierarchy, labels.device, groups)
    columns = table_columns(labels, table, ignore_index)
    rows = zip(table, hierarchy.sizes, strict=True)
    return [row.masked_fill(row == size, -1)[columns] for row, size in rows]


def triplet_roles(hierarchy: Hierarchy) -> Tensor:
    """Find the classes that supply the anchors, positives and negatives for each anchor class.

    The positives of a class are its siblings: the other leaves of the lowest group that has any.
    The negatives are the leaves outside that group.

    Returns:
        A boolean tensor (3, K, K), indexed by role, anchor class and candidate class.
    """
    ancestors = torch.tensor(hierarchy.ancestors)
    same_class = same_group = torch.eye(ancestors.shape[1], dtype=torch.bool)
    for nodes in ancestors[1:]:
        no_siblings = same_group.sum(1, keepdim=True) == 1
        same_group = torch.where(no_siblings, nodes.unsqueeze(1) == nodes, same_group)
    return torch.stack([same_class, same_group & ~same_class, ~same_group])


def draw_triplets(
    labels: Tensor, roles: Tensor, max_triplets: int = 200, ignore_index: int = 255
) -> tuple[Tensor, Tensor]:
    """Draw pixels uniformly from the batch for each class and role, with torch's random generator.

    Args:
        labels: Leaf indices, of any shape.
        roles: The result of :func:`triplet_roles`.
        max_triplets: The number S. A class uses fewer triplets if one role has fewer pixels.
        ignore_index: The label of the pixels that are never drawn.

    Returns:
        Indices (3, K, S) into the flattened labels, and a mask (K, S) of the triplets to use.
    """
    classes = roles.shape[1]
    labels = labels.flatten().masked_fill(labels.flatten() == ignore_index, classes)
    counts = labels.new_zeros(classes + 1).scatter_add_(0, labels, torch.ones_like(labels))[:-1]
    starts = counts.cumsum(0) - counts
    # Once the pixels are sorted by class, those of a role form one segment per class. We draw a
    # rank among the role's pixels, and then find the class whose segment holds that rank. No shape
    # depends on the labels, so the GPU never has to synchronise.
    ends = (roles * counts).cumsum(2)
    available = ends[..., -1:]
    ranks = (torch.rand(3, classes, max_triplets, device=labels.device) * available).long()
    drawn_classes = torch.searchsorted(ends, ranks, right=True).clamp_max(classes - 1)
    positions = (
        starts[drawn_classes] + counts[drawn_classes] - (ends.gather(2, drawn_classes) - ranks)
    )
    pixels = labels.argsort(stable=True)[positions.clamp_max(len(labels) - 1)]
    return pixels, torch.arange(max_triplets, device=labels.device) < available.amin(0)


def triplet_loss(embeddings: Tensor, pixels: Tensor, used: Tensor, margin: float = 0.6) -> Tensor:
    """Compute a triplet hinge loss on cosine distances.

    Args:
        embeddings: Pixel embeddings, (N, D, H, W). They do not have to be normalised.
        pixels: The indices that :func:`draw_triplets` returned for labels (N, H, W).
        used: The mask that it returned with them.
        margin: How much closer to the anchor a positive should be than a negative.

    Returns:
        The loss, averaged within each class and then over the classes that have triplets.
    """
    drawn = embeddings.movedim(1, -1).flatten(0, -2)[pixels].float()
    anchors, positives, negatives = functional.normalize(drawn, dim=-1)
    costs = ((anchors * (negatives - positives)).sum(-1) + margin).relu()
    triplets = used.sum(1)
    per_class = (costs * used).sum(1) / triplets.clamp_min(1)
    return per_class.sum() / (triplets > 0).sum().clamp_min(1)


def cosine_ramp(progress: float) -> float:
    """Return a weight that follows a cosine from 0 to 1 as ``progress`` goes from 0 to 1.

    Example:
        >>> [round(cosine_ramp(progress), 3) for progress in (0, 0.25, 1, 2)]
        [0.0, 0.146, 1.0, 1.0]
    """
    return (1 - math.cos(math.pi * min(progress, 1))) / 2
