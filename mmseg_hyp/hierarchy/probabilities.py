"""Compute a probability or score for every node of a hierarchy from a classifier's output.

The first dimension of a tensor holds the classes or nodes, and any shape can follow. K is the
number of leaves, and V is the number of nodes, which are ordered level by level, leaves first.
"""

import torch
from torch import Tensor

from mmseg_hyp.hierarchy.tree import Hierarchy
from mmseg_hyp.ops.constants import cached_constant


def level_probabilities(probabilities: Tensor, hierarchy: Hierarchy) -> list[Tensor]:
    """Sum the leaf probabilities up the tree (Eq. 1).

    Args:
        probabilities: The probabilities of the leaves, (K, ...).
        hierarchy: The tree, with its leaves in the same order.

    Returns:
        The probabilities (nodes, ...) of each level, leaves first.

    Example:
        >>> tree = Hierarchy.load({'flat': ['road'], 'vehicle': ['car', 'bus']})
        >>> level_probabilities(torch.tensor([0.4, 0.3, 0.3]), tree)[1]
        tensor([0.4000, 0.6000])
    """
    levels = [probabilities]
    for parents in parent_indices(hierarchy, probabilities.device):
        sums = probabilities.new_zeros(hierarchy.sizes[len(levels)], *probabilities.shape[1:])
        levels.append(sums.index_add_(0, parents, levels[-1]))
    return levels


def path_scores(node_logits: Tensor, hierarchy: Hierarchy) -> list[Tensor]:
    """Score each node by HSSN's rule.

    One softmax spans all nodes. The score of a node is the sum of the probabilities of itself, its
    ancestors and its descendants.

    Args:
        node_logits: The logits of all nodes, (V, ...).
        hierarchy: The tree that the nodes belong to.

    Returns:
        The scores (nodes, ...) of each level, leaves first. They lie in [0, 1], but those of a
        level need not sum to 1.
    """
    probabilities = node_logits.softmax(0).split(list(hierarchy.sizes))
    parent_tensors = parent_indices(hierarchy, node_logits.device)
    # Add the descendants from the leaves up, and then the ancestors from the top down.
    scores = [probabilities[0]]
    for level, parents in enumerate(parent_tensors):
        scores.append(probabilities[level + 1].index_add(0, parents, scores[-1]))
    path_sums = probabilities[-1]
    for level in reversed(range(len(parent_tensors))):
        ancestor_sums = path_sums[parent_tensors[level]]
        scores[level] = scores[level] + ancestor_sums
        path_sums = probabilities[level] + ancestor_sums
    return scores


@cached_constant
def parent_indices(hierarchy: Hierarchy, device: torch.device) -> tuple[Tensor, ...]:
    """Return ``hierarchy.parents`` as tensors, which are copied to each device only once."""
    return tuple(torch.tensor(parents, device=device) for parents in hierarchy.parents)
