"""The class hierarchy, and the probabilities of its nodes."""

from mmseg_hyp.hierarchy.probabilities import level_probabilities, path_scores
from mmseg_hyp.hierarchy.tree import Hierarchy, HierarchySource, name_key

__all__ = ['Hierarchy', 'HierarchySource', 'level_probabilities', 'name_key', 'path_scores']
