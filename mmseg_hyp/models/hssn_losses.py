"""The losses of HSSN (Li et al., "Deep Hierarchical Semantic Segmentation"), in plain torch.

Shapes: N images of H x W pixels, K leaves, V nodes (each level's in turn, leaves first),
D embedding channels, S triples per class. Labels are leaf indices, and are never modified.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.hierarchy.probabilities import parent_indices


def tree_min_loss(
    logits: Tensor, labels: Tensor, hierarchy: Hierarchy, gamma: float = 0, ignore_index: int = 255
) -> Tensor:
    """Binary cross-entropy on scores that are made to respect the tree.

    A node on the true path is scored by the least of itself and its ancestors, any other by the
    greatest of itself and its descendants.

    Args:
        logits: (N, V, H, W).
        labels: (N, H, W).
        hierarchy: The tree, with its leaves in label order.
        gamma: The focal exponent; 0 turns focusing off.
        ignore_index: The label of void pixels.

    Returns:
        The mean over valid pixels and a level's nodes, summed over the levels.
    """
    valid = (labels != ignore_index).unsqueeze(1)
    levels = logits.split(list(hierarchy.sizes), dim=1)
    targets = [nodes.unsqueeze(1) for nodes in _level_labels(labels, hierarchy, ignore_index, 0)]

    # The sigmoid is monotonic, so minima and maxima can be taken on the logits.
    lowest = [level.gather(1, nodes) for level, nodes in zip(levels, targets, strict=True)]
    for level in reversed(range(len(levels) - 1)):
        lowest[level] = torch.minimum(lowest[level], lowest[level + 1])
    highest = [levels[0]]
    for parents, own in zip(parent_indices(hierarchy, logits.device), levels[1:], strict=True):
        index = parents.view(1, -1, 1, 1).expand_as(highest[-1])
        highest.append(own.scatter_reduce(1, index, highest[-1], 'amax'))

    total = logits.new_zeros(())
    for high, low, nodes in zip(highest, lowest, targets, strict=True):
        wrongness = high.scatter(1, nodes, -low)
        costs = functional.softplus(wrongness)
        if gamma:
            costs = costs * (gamma * functional.logsigmoid(wrongness)).exp()
        total = total + (costs.mean(1, keepdim=True) * valid).sum()
    return total / valid.sum().clamp_min(1)


def parent_cross_entropy(
    logits: Tensor, labels: Tensor, hierarchy: Hierarchy, ignore_index: int = 255
) -> Tensor:
    """Softmax cross-entropy on each level above the leaves, summed over those levels.

    Like MMSegmentation's own, it is divided by all pixels, void ones included.
    """
    levels = logits.split(list(hierarchy.sizes), dim=1)
    targets = _level_labels(labels, hierarchy, ignore_index, -1)
    costs = [
        functional.cross_entropy(level, nodes, ignore_index=-1, reduction='none').mean()
        for level, nodes in zip(levels[1:], targets[1:], strict=True)
    ]
    return torch.stack(costs).sum()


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
