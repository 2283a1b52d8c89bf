"""From a classifier's output to a score for every node of a hierarchy.

Tensors have their classes or nodes first, and any shape after that. K is the number of leaves,
and V the number of nodes: each level's in turn, leaves first.
"""

import functools

import torch
from torch import Tensor

from mmseg_hyp.hierarchy.tree import Hierarchy


def level_probabilities(probabilities: Tensor, hierarchy: Hierarchy) -> list[Tensor]:
    """Sum leaf probabilities (K, ...) up the tree (Eq. 1); return one tensor per level.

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
    """Score each node by HSSN's rule, from node logits (V, ...); return one tensor per level.

    One softmax spans all nodes. A node scores its own share, its ancestors' and its
    descendants'. Scores lie in [0, 1], but those of a level need not sum to 1.
    """
    own = node_logits.softmax(0).split(list(hierarchy.sizes))
    links = parent_indices(hierarchy, node_logits.device)
    scores = [own[0]]
    for level, parents in enumerate(links):
        scores.append(own[level + 1].index_add(0, parents, scores[-1]))
    lineage = own[-1]
    for level in reversed(range(len(links))):
        above = lineage[links[level]]
        scores[level] = scores[level] + above
        lineage = own[level] + above
    return scores


@functools.lru_cache(maxsize=64)
@torch.inference_mode(False)
def parent_indices(hierarchy: Hierarchy, device: torch.device) -> tuple[Tensor, ...]:
    """``hierarchy.parents`` as tensors, copied to each device only once."""
    return tuple(torch.tensor(parents, device=device) for parents in hierarchy.parents)
