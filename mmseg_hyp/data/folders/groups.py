"""Which of a folder's label names are groups of its hierarchy, and not classes."""

from collections.abc import Iterable, Sequence

from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.hierarchy import Hierarchy, name_key
from mmseg_hyp.hierarchy.group_labels import GroupLabels, all_groups, find_group


def node_keys(tree: Hierarchy) -> set[str]:
    """Return the ``name_key`` of every class and group."""
    return {name_key(name) for level in tree.levels for name in level}


def groups_among(names: Iterable[str], tree: Hierarchy) -> GroupLabels:
    """Return the groups that a folder's names stand for, in the order of their label values.

    A class wins over a group of the same name. The exception is a folder that is labelled on one
    upper level, which shows in that all its names are nodes of that level.

    Example:
        >>> tree = Hierarchy.load({'building': ['building', 'tower'], 'vehicle': ['car', 'bus']})
        >>> [group.name for group in groups_among(['building', 'car', 'vehicle'], tree)]
        ['vehicle']
        >>> [group.name for group in groups_among(['building', 'vehicle'], tree)]
        ['building', 'vehicle']
    """
    keys = set(map(name_key, names))
    others = keys - set(map(name_key, tree.classes))
    groups = all_groups(tree)
    for level in range(1, len(tree.levels)):
        found = [group for group in groups if group.level == level and name_key(group.name) in keys]
        if len(found) == len(keys):
            # A folder of classes that are each alone in their group has class labels.
            is_coarser = others or any(len(group.classes) > 1 for group in found)
            return tuple(found) if is_coarser else ()
    return tuple(sorted(filter(None, (find_group(tree, key) for key in others))))


def namesakes(names: Iterable[str], tree: Hierarchy) -> list[str]:
    """Return the names that are read as classes, although a larger group has the same name."""
    names = list(names)
    larger = {name_key(group.name) for group in all_groups(tree) if len(group.classes) > 1}
    larger -= {name_key(group.name) for group in groups_among(names, tree)}
    return [name for name in names if name_key(name) in larger]


def contradictions(names: Sequence[str], tree: Hierarchy, model: Hierarchy) -> list[str]:
    """Describe each class that a folder's tree has in a group label, but a model's has outside."""
    in_model = {name_key(group.name): group for group in groups_among(names, model)}
    indices = {name_key(name): index for index, name in enumerate(model.classes)}
    found = []
    for group in groups_among(names, tree):
        if other := in_model.get(name_key(group.name)):
            for name in (tree.classes[leaf] for leaf in group.classes):
                if indices.get(name_key(name)) not in (None, *other.classes):
                    found.append(f'{name!r} in {group.name!r}')
    return found


def for_selection(groups: GroupLabels, tree: Hierarchy, classes: Sequence[str]) -> GroupLabels:
    """Renumber groups for a selection of the tree's classes.

    A group with a class outside the selection is dropped, since its pixels may be of that class.
    """
    indices = {name_key(name): index for index, name in enumerate(classes)}
    kept = []
    for group in groups:
        keys = [name_key(tree.classes[leaf]) for leaf in group.classes]
        if all(key in indices for key in keys):
            value = group.value - len(tree.classes) + len(classes)
            leaves = tuple(sorted(indices[key] for key in keys))
            kept.append(group._replace(value=value, classes=leaves))
    return tuple(kept)


def require_values_below(limit: int, groups: GroupLabels, owner: str) -> None:
    """Refuse groups whose label values would not fit into an 8-bit label map."""
    if too_high := [group.name for group in groups if group.value >= limit]:
        raise InputError(
            f'{owner} has the group labels {abbreviate(too_high)}, but only the first {limit} '
            'classes and groups of a hierarchy, counted from the classes upwards, can be labels: '
            'use a smaller hierarchy, or ignore those labels'
        )


def describe_groups(groups: GroupLabels, classes: Sequence[str]) -> str:
    """List groups with their classes, as ``vehicle (car, bus); human (person, rider)``."""
    return '; '.join(
        f'{group.name} ({abbreviate([classes[leaf] for leaf in group.classes], 6)})'
        for group in groups
    )
