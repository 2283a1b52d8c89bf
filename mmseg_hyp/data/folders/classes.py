"""The classes of a user's folder, their groups, and the ids that stand for them."""

import dataclasses
import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mmseg_hyp.data.class_table import (
    BACKGROUND,
    IGNORED_NAMES,
    OPTIONAL_NAMES,
    ClassTable,
    read_class_csv,
    voc_colours,
)
from mmseg_hyp.data.folders.base import FolderFormat
from mmseg_hyp.data.folders.groups import contradictions, groups_among, namesakes, node_keys
from mmseg_hyp.data.folders.history import TrainingRecord, fixed_ids
from mmseg_hyp.data.folders.voc import VOCFolder
from mmseg_hyp.data.label_tables import MAX_CLASSES
from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.hierarchy import Hierarchy, HierarchySource, name_key
from mmseg_hyp.hierarchy.group_labels import GroupLabels


@dataclass(frozen=True)
class TrainedClasses:
    """The classes of a model, in its order and under its tree, and the folder that it saw.

    Attributes:
        hierarchy: The tree, with its leaves in the order of the model's outputs.
        record: The training folder, if it was a user's own.
        notes: What was decided on the user's behalf in choosing these classes.
        origin: Which of several training datasets the classes are from.
    """

    hierarchy: Hierarchy
    record: TrainingRecord | None = None
    notes: Sequence[str] = ()
    origin: str | None = None


@dataclass(frozen=True)
class FolderClasses:
    """What a folder's labels mean.

    Attributes:
        hierarchy: The tree, with its leaves in the order of the class indices.
        source: The preset or file of the tree, or ``None`` if it was made from the data.
        table: The class or group of each id.
        groups: The names in that table that stand for groups.
        listed_order: The classes in the order of the hierarchy's file.
        notes: What was decided on the user's behalf.
    """

    hierarchy: Hierarchy
    source: HierarchySource | None
    table: ClassTable
    groups: GroupLabels
    listed_order: Sequence[str]
    notes: Sequence[str]


def find_file(folders: Sequence[str | Path], *names: str) -> Path | None:
    paths = (Path(folder, name).expanduser() for folder in folders for name in names)
    return next(filter(Path.is_file, paths), None)


def resolve_classes(
    root: Path,
    data: FolderFormat,
    hierarchy: HierarchySource | None = None,
    default_hierarchy: HierarchySource | None = None,
    model: TrainedClasses | None = None,
    earlier_training: TrainingRecord | None = None,
    selects_classes: bool = False,
    unknown: Sequence[str] = (),
) -> FolderClasses:
    """Work out a folder's classes.

    Args:
        root: The folder that the user named.
        data: Its format.
        hierarchy: Replaces the folder's own hierarchy file.
        default_hierarchy: Stands in for that file if there is none.
        model: The model whose classes the folder's are matched with, by name.
        earlier_training: Gives the ids their meaning, if it was a training on this folder.
        selects_classes: The config has chosen some of the classes, and the others are ignored.
        unknown: The labels that count as unknown, which the tree and the model may lack.
    """
    folders = (root, data.root)
    own_file = find_file(folders, 'hierarchy.yaml', 'hierarchy.yml')
    own_source = hierarchy or (str(own_file) if own_file else None)
    source = own_source or default_hierarchy
    tree = Hierarchy.load(source) if source else None
    known = tree or (model.hierarchy if model else None)
    notes = list(model.notes) if model else []

    # Shapes name their classes, and a model's other classes may be absent from them.
    expected = tree if data.has_shapes else known
    table = data.class_table(expected)
    csv_path = None if data.has_shapes else find_file(folders, 'class_ids.csv')
    if csv_path:
        table = dataclasses.replace(table or ClassTable({}), names=read_class_csv(csv_path).names)
    elif table:
        table = _without_optional_names(table, known, data.has_shapes, notes)
    is_export = table is not None and not csv_path
    if table is None:
        record = model.record if model else None
        if earlier_training and earlier_training.is_of(root):
            record = earlier_training
        names = fixed_ids(root, tree, bool(own_source), record, notes)
        table = ClassTable(names)
    if isinstance(data, VOCFolder) and not table.colours:
        table = dataclasses.replace(table, colours=voc_colours())

    if tree is None and model is None:
        tree = _from_groups(table.classes, data.groups())
        if len(tree.levels) == 1:
            notes.append(
                f'{root} has no hierarchy.yaml, so its classes form one level. To add groups, '
                'write that file, with lines such as "vehicle: [car, bus]"'
            )
    listed_order = tree.classes if tree else table.classes
    # The background of shapes is no name that a labeller chose, so it does not tell their level.
    required = [name for name in table.classes if name_key(name) not in _keys(unknown)]
    chosen = [name for name in required if not data.has_shapes or name_key(name) != BACKGROUND]
    if tree:
        _require_among(required, tree, f'the hierarchy of {root}', 'Add them to it')
        in_tree = [name for name in table.classes if name_key(name) in node_keys(tree)]
        tree = tree if is_export else _in_order(tree, in_tree)
    if model:
        advice = (
            f'Rename them in {root}, or ignore their ids by blank names in class_ids.csv. To score '
            'how well a test finds them as unknown objects, name them with --unknown'
        )
        if model.origin:
            advice += (
                f'. The model takes its classes from {model.origin}: among folders, list the one '
                'with the whole hierarchy first'
            )
        if not selects_classes:
            _require_among(required, model.hierarchy, 'the model', advice)
        if tree and _keys(tree.classes) == _keys(model.hierarchy.classes):
            tree = tree.for_classes(model.hierarchy.classes)
        else:
            if tree and (disputed := contradictions(chosen, tree, model.hierarchy)):
                raise InputError(
                    f'the hierarchy of {root} has {abbreviate(disputed)}, but that of the model '
                    'does not, so the group labels would be misread. Give the folder a hierarchy '
                    "of exactly the model's classes, or regroup it as the model is"
                )
            tree, source = model.hierarchy, None
    assert tree is not None
    if not 2 <= len(tree.classes) <= MAX_CLASSES:
        raise InputError(
            f'a folder has 2 to {MAX_CLASSES} classes, but {root} has {len(tree.classes)}'
        )
    groups = groups_among(chosen, tree)
    if groups and (shared := namesakes(chosen, tree)):
        notes.append(
            f'These labels of {root} are read as classes, although groups have the same names: '
            f'{", ".join(shared)}. To label such a group, rename it in the hierarchy'
        )
    return FolderClasses(tree, source, table, groups, listed_order, notes)


def _keys(names: Sequence[str]) -> set[str]:
    return {name_key(name) for name in names}


def _without_optional_names(
    table: ClassTable, tree: Hierarchy | None, has_shapes: bool, notes: list[str]
) -> ClassTable:
    """Labelling tools add ``background`` and the like. They are classes only if the tree says so.

    Without a tree the background is a class, or a model would find an object in every pixel.
    """
    dropped = OPTIONAL_NAMES - _keys(tree.classes) if tree else IGNORED_NAMES
    names = {
        value: '' if name_key(name) in dropped else name for value, name in table.names.items()
    }
    for name in table.classes:
        if name_key(name) in dropped:
            notes.append(
                f'Pixels labelled {name!r} are ignored, as the hierarchy has no such class'
            )
    if has_shapes and BACKGROUND in dropped:
        notes.append(
            'Pixels under no shape are ignored. To learn them as a class, add "background" to '
            'the hierarchy'
        )
    elif has_shapes:
        notes.append('Pixels under no shape belong to the class "background"')
        if BACKGROUND not in table.id_of:
            names = dict(enumerate([BACKGROUND, *names.values()]))
    return dataclasses.replace(table, names=names)


def _from_groups(classes: Sequence[str], groups: Mapping[str, str]) -> Hierarchy:
    """Put each class under its group. A class without one is a group of its own."""
    spellings = {name_key(group): group for group in groups.values()}
    parents = {name: spellings.get(name_key(groups.get(name, '')), '') for name in classes}
    if not any(parents.values()) or len(set(parents.values())) < 2:
        return Hierarchy.flat(classes)
    return Hierarchy(
        tuple((parents[name] or spellings.get(name_key(name), name), name) for name in classes)
    )


def _require_among(names: Sequence[str], tree: Hierarchy, owner: str, advice: str) -> None:
    """Require each name to be a class or a group of the tree."""
    used, known = _keys(names), node_keys(tree)
    spare = [name for level in tree.levels for name in level if name_key(name) not in used]
    unknown = []
    for name in names:
        if name_key(name) not in known:
            close = difflib.get_close_matches(name, spare, n=1)
            unknown.append(f'{name!r} (did you mean {close[0]!r}?)' if close else repr(name))
    if unknown:
        raise InputError(f'{owner} lacks the classes {", ".join(unknown)}. {advice}')


def _in_order(tree: Hierarchy, names: Sequence[str]) -> Hierarchy:
    """Order a tree's leaves by their ids. Those that have none come last."""
    groups = _keys([group.name for group in groups_among(names, tree)])
    first = [name for name in names if name_key(name) not in groups]
    others = [name for name in tree.classes if name_key(name) not in _keys(first)]
    return tree.for_classes([*first, *others])
