"""Labels that name a group, where the labeller did not say which of its classes a pixel has.

With K classes, the label values 0 to K - 1 are the classes, and a group has some value from K up.
The tables of this module have one column for each label value, and a last one for ignored pixels.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.hierarchy.tree import Hierarchy, name_key
from mmseg_hyp.ops.constants import cached_constant


class GroupLabel(NamedTuple):
    """A label value that stands for a group.

    Attributes:
        value: The value in a label map.
        name: The group's name.
        level: The group's level, which is 1 or higher.
        classes: The indices of the classes in the group.
    """

    value: int
    name: str
    level: int
    classes: tuple[int, ...]


type GroupLabels = tuple[GroupLabel, ...]


def all_groups(tree: Hierarchy) -> list[GroupLabel]:
    """Return every node above the classes, level by level, with values that follow the classes'."""
    groups: list[GroupLabel] = []
    for level in range(1, len(tree.levels)):
        for node, name in enumerate(tree.levels[level]):
            classes = [leaf for leaf, above in enumerate(tree.ancestors[level]) if above == node]
            groups.append(GroupLabel(tree.sizes[0] + len(groups), name, level, tuple(classes)))
    return groups


def find_group(tree: Hierarchy, name: str) -> GroupLabel | None:
    """Return the group of this name, on the lowest level that has it."""
    found = [group for group in all_groups(tree) if name_key(group.name) == name_key(name)]
    if len({group.classes for group in found}) > 1:
        raise InputError(
            f'the label {name!r} is ambiguous, because the hierarchy has different groups of that '
            'name on several levels: rename one of them'
        )
    return found[0] if found else None


def named_groups(tree: Hierarchy, names: Mapping[int, str], ignore_index: int) -> GroupLabels:
    """Resolve the ``group_labels`` argument of the plain PyTorch classes."""
    if not isinstance(names, Mapping):
        raise InputError(f"group_labels maps values to names, as {{19: 'vehicle'}}; got {names!r}")
    groups = []
    for value, name in names.items():
        if (
            not isinstance(value, int)
            or not tree.sizes[0] <= value < 2**16
            or value == ignore_index
        ):
            raise InputError(
                f'group_labels has the key {value!r}: give each group a label value from '
                f'{tree.sizes[0]} to 65535, other than ignore_index'
            )
        group = find_group(tree, name)
        if group is None:
            known = abbreviate([group.name for group in all_groups(tree)], 10) or 'none'
            raise InputError(f'group_labels names {name!r}, but the groups are: {known}')
        groups.append(group._replace(value=value))
    return tuple(groups)


def groups_in(dataset_meta: Mapping[str, Any] | None) -> GroupLabels:
    """Return the group labels of a dataset. Its ``metainfo`` has them as plain lists."""
    rows = (dataset_meta or {}).get('group_labels', ())
    return tuple(
        GroupLabel(value, name, level, tuple(classes)) for value, name, level, classes in rows
    )


def as_plain_lists(groups: Iterable[GroupLabel]) -> list[Sequence[Any]]:
    """Convert group labels for a ``metainfo``, which is saved in checkpoints."""
    return [[*group[:3], list(group.classes)] for group in groups]


def table_columns(labels: Tensor, table: Tensor, ignore_index: int) -> Tensor:
    """Return the column that each label has in one of this module's tables."""
    labels = labels.long()
    return labels.masked_fill(labels == ignore_index, table.shape[1] - 1)


def _column_count(classes: int, groups: GroupLabels) -> int:
    return max([classes - 1, *(group.value for group in groups)]) + 2


@cached_constant
def node_table(tree: Hierarchy, device: torch.device, groups: GroupLabels = ()) -> Tensor:
    """Return a look-up table (levels, columns) from a label to its true node on each level.

    Where a label tells no node, the table holds the number of nodes on the level. That is so for
    ignored pixels, and below a group's own level. If the labels were made for another tree, it is
    also so on a level where no single node holds all of a group's classes.
    """
    columns, rows = _column_count(tree.sizes[0], groups), []
    for level, (ancestors, size) in enumerate(zip(tree.ancestors, tree.sizes, strict=True)):
        row = [*ancestors, *[size] * (columns - len(ancestors))]
        is_top_group = 0 < level == len(tree.levels) - 1
        for group in groups:
            nodes = {ancestors[leaf] for leaf in group.classes}
            if len(nodes) == 1 and (level >= group.level or is_top_group):
                row[group.value] = nodes.pop()
        rows.append(row)
    return torch.tensor(rows, device=device)


@cached_constant
def member_table(classes: int, device: torch.device, groups: GroupLabels) -> Tensor:
    """Return a table (K, columns) that is 0 for the classes that a label allows, and else -inf.

    Adding a label's column to logits removes the other classes from a softmax. An ignored pixel
    allows every class.
    """
    allowed = torch.ones(classes, _column_count(classes, groups), dtype=torch.bool)
    allowed[:, :classes] = torch.eye(classes, dtype=torch.bool)
    for group in groups:
        allowed[:, group.value] = False
        allowed[list(group.classes), group.value] = True
    return allowed.float().log().to(device)


def without_groups(labels: Tensor, classes: int, ignore_index: int) -> Tensor:
    """Return labels in which the pixels that have only a group label are ignored."""
    return labels.masked_fill(labels >= classes, ignore_index)


@cached_constant
def _unknown_values(classes: int, device: torch.device, groups: GroupLabels) -> Tensor:
    known = {*range(classes), *(group.value for group in groups)}
    values = range(_column_count(classes, groups))
    return torch.tensor([value not in known for value in values], device=device)


def unknown_labels(labels: Tensor, classes: int, ignore_index: int, groups: GroupLabels) -> Tensor:
    """Return a mask of the labels that have no meaning, without waiting for the device."""
    table, labels = _unknown_values(classes, labels.device, groups), labels.long()
    # Values that are too small or too large both meet the table's last entry, which is True.
    return table[labels.clamp(-1, len(table) - 1)] & (labels != ignore_index)


def unknown_label_error(value: int, classes: int, ignore_index: int, advice: str) -> InputError:
    """Return the error for a label that has no meaning. Its message ends in ``advice``."""
    return InputError(
        f'label {value} is neither a class (0 to {classes - 1}) nor ignored ({ignore_index}); '
        f'{advice}'
    )


def check_label_values(
    labels: Tensor, classes: int, ignore_index: int, groups: GroupLabels, advice: str
) -> None:
    """Raise an error, which ends in ``advice``, for a label that has no meaning."""
    # Consecutive pixels mostly share their label, so this leaves few values to check.
    values = labels.flatten().unique_consecutive().long()
    unknown = values[unknown_labels(values, classes, ignore_index, groups)]
    if len(unknown):
        raise unknown_label_error(int(unknown[0]), classes, ignore_index, advice)
