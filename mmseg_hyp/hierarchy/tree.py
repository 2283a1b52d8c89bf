"""A tree of classes, addressed by name."""

from __future__ import annotations

import difflib
import json
import os
import random
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy.parsing import Branch, parse_branches
from mmseg_hyp.utils.files import atomic_write

_PRESETS = {path.stem: path for path in sorted(Path(__file__).parent.glob('presets/*.yaml'))}
_SHUFFLE_ATTEMPTS = 100
#: The limit bounds the confusion matrix, which grows quadratically. The full ADE20K has 847.
MAX_CLASSES = 2048
_MAX_FILE_BYTES = 1 << 20


@dataclass(frozen=True)
class Hierarchy:
    """Classes (the leaves, level 0) and the groups above them (levels 1 and up).

    The top entries form the highest level. A leaf with fewer groups above it than others is
    repeated as a node on the levels that it lacks. The nodes of a level are ordered by their first
    leaf.

    Attributes:
        branches: The path of each class, in class order. A path lists the groups from the top down,
            followed by the name of the class.

    Example:
        >>> tree = Hierarchy.load({'thing': {'vehicle': ['car', 'bus']}, 'stuff': ['sky']})
        >>> tree.levels
        (('car', 'bus', 'sky'), ('vehicle', 'sky'), ('thing', 'stuff'))
        >>> tree.ancestors
        ((0, 1, 2), (0, 0, 1), (0, 0, 1))
    """

    branches: tuple[Branch, ...]

    def __post_init__(self) -> None:
        if len(self.branches) > MAX_CLASSES:
            raise InputError(f'{len(self.branches)} classes are past the limit of {MAX_CLASSES}')
        _check_unique((branch[-1] for branch in self.branches), 'among the classes')
        for level, names in enumerate(self.levels):
            _check_unique(names, f'on level {level}')

    @classmethod
    def load(cls, source: HierarchySource) -> Hierarchy:
        """Load a hierarchy.

        Args:
            source: The name of a preset such as ``'cityscapes'``, the path of a YAML file, a
                mapping with the structure of such a file, a list of branches, or a hierarchy.
        """
        if isinstance(source, Hierarchy):
            return source
        if isinstance(source, Mapping):
            return cls(tuple(parse_branches(json.dumps(source, ensure_ascii=False))))
        if not isinstance(source, str | os.PathLike):
            if not isinstance(source, Iterable) or any(isinstance(item, str) for item in source):
                raise InputError(
                    "a hierarchy is a preset, a YAML file or a mapping such as {'vehicle': ['car', "
                    f"'bus']}}; got {source!r}. For classes without groups, use "
                    'Hierarchy.flat(names)'
                )
            return cls(tuple(tuple(map(str, branch)) for branch in source))
        path = _PRESETS.get(str(source), Path(source).expanduser())
        if not path.is_file():
            raise FileNotFoundError(
                f'hierarchy {str(source)!r} is neither a file nor a preset ({", ".join(_PRESETS)})'
            )
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f'{path} is past the limit of 1 MB for a hierarchy file')
        try:
            return cls(tuple(parse_branches(path.read_bytes())))
        except InputError as error:
            raise InputError(f'{path}: {error}') from None

    @classmethod
    def flat(cls, classes: Iterable[str]) -> Hierarchy:
        """Create a hierarchy without groups."""
        return cls(tuple((name,) for name in classes))

    @classmethod
    def guess(cls, classes: Sequence[str]) -> Hierarchy:
        """Return the preset that has exactly these classes, or else a hierarchy without groups.

        If names repeat, as in some large vocabularies, the class index is appended to every name.
        """
        if len(set(map(name_key, classes))) < len(classes):
            return cls.flat(f'{name} ({index})' for index, name in enumerate(classes))
        for tree in map(cls.load, _PRESETS):
            if set(map(name_key, tree.classes)) == set(map(name_key, classes)):
                return tree.for_classes(classes)
        return cls.flat(classes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the tree as YAML that :meth:`load` reads."""
        with atomic_write(path) as stream:
            yaml.safe_dump(
                _nest(self.branches),
                stream,
                encoding='utf-8',
                allow_unicode=True,
                default_flow_style=None,
                sort_keys=False,
            )

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the leaves."""
        return self.levels[0]

    @cached_property
    def levels(self) -> tuple[tuple[str, ...], ...]:
        """The names of each level's nodes, leaves first."""
        return tuple(tuple(path[-1] for path in dict.fromkeys(row)) for row in self._paths)

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The number of nodes on each level."""
        return tuple(map(len, self.levels))

    @cached_property
    def ancestors(self) -> tuple[tuple[int, ...], ...]:
        """``ancestors[level][leaf]``: the index, within ``level``, of the node above a leaf."""
        return tuple(_first_seen_indices(row) for row in self._paths)

    @cached_property
    def parents(self) -> tuple[tuple[int, ...], ...]:
        """``parents[level][node]``: the index, within ``level + 1``, of a node's parent."""
        pairs = zip(self.ancestors, self.ancestors[1:], strict=False)
        return tuple(tuple(dict(zip(low, high, strict=True)).values()) for low, high in pairs)

    @cached_property
    def _paths(self) -> list[list[Branch]]:
        """The path of each leaf's node on each level.

        The path of a leaf starts with ``''``, which distinguishes it from a group of the same name.
        """
        depth = max(map(len, self.branches))
        return [
            [branch[:length] if length < len(branch) else ('', *branch) for branch in self.branches]
            for length in range(depth, 0, -1)
        ]

    def for_classes(self, classes: Sequence[str]) -> Hierarchy:
        """Return this tree with its leaves in the order and spelling of a dataset's ``classes``.

        Names are matched regardless of case, surrounding spaces, and ``_`` in place of a space.
        """
        _check_unique(classes, "among the dataset's classes")
        groups = {name_key(branch[-1]): branch[:-1] for branch in self.branches}
        wanted = {name_key(name) for name in classes}
        missing = [name for name in classes if name_key(name) not in groups]
        problems = [
            f'unknown class {name!r}{_suggestion(name, missing)}'
            for name in self.classes
            if name_key(name) not in wanted
        ] + [f'class {name!r} is missing' for name in missing]
        if problems:
            raise InputError(
                f"the hierarchy must hold exactly the dataset's classes: {'; '.join(problems)}"
            )
        return Hierarchy(tuple((*groups[name_key(name)], name) for name in classes))

    def restricted_to(self, classes: Sequence[str]) -> Hierarchy:
        """Do as :meth:`for_classes`, but drop the leaves that ``classes`` does not name."""
        wanted = set(map(name_key, classes))
        if not wanted < set(map(name_key, self.classes)):
            return self.for_classes(classes)
        kept = tuple(branch for branch in self.branches if name_key(branch[-1]) in wanted)
        return Hierarchy(kept).for_classes(classes)

    def shuffled(self, seed: int) -> Hierarchy:
        """Assign the classes to the same groups at random, to get a non-semantic tree (Fig. 2).

        The names and sizes of the groups and the order of the classes are kept. The grouping always
        differs from the original. It depends only on the seed and the tree, and not on the order of
        the tree's entries.
        """
        generator = random.Random(seed)
        group_paths = sorted(branch[:-1] for branch in self.branches)
        names = sorted(self.classes, key=name_key)
        for _ in range(_SHUFFLE_ATTEMPTS):
            generator.shuffle(group_paths)
            groups = dict(zip(names, group_paths, strict=True))
            tree = Hierarchy(tuple((*groups[name], name) for name in self.classes))
            if tree.ancestors != self.ancestors:
                return tree
        raise InputError('this hierarchy has no other grouping with the same group sizes')


#: A preset, a YAML file, a mapping of that file's form, a list of branches, or a tree.
type HierarchySource = (
    str | os.PathLike[str] | Mapping[str, Any] | Sequence[Sequence[str]] | Hierarchy
)


def preset_classes(name: str) -> list[str] | None:
    """Return the classes in label order, for a preset that lists them in another order."""
    if name in _PRESETS and (path := _PRESETS[name].with_suffix('.txt')).is_file():
        return path.read_text(encoding='utf-8').splitlines()
    return None


def name_key(name: str) -> str:
    """Normalise the case, spaces, underscores and Unicode form of a name, for comparisons."""
    return ' '.join(unicodedata.normalize('NFKC', name).replace('_', ' ').casefold().split())


def _first_seen_indices(items: Sequence[Branch]) -> tuple[int, ...]:
    """Replace each item by its index among the distinct items, in order of first appearance."""
    index = {item: position for position, item in enumerate(dict.fromkeys(items))}
    return tuple(index[item] for item in items)


def _check_unique(names: Iterable[str], where: str) -> None:
    seen = set()
    for name in names:
        if name_key(name) in seen:
            raise InputError(f'{name!r} is repeated {where}')
        seen.add(name_key(name))


def _suggestion(name: str, candidates: list[str]) -> str:
    close = difflib.get_close_matches(name, candidates, n=1)
    return f' (did you mean {close[0]!r}?)' if close else ''


def _nest(branches: Sequence[Branch]) -> Any:
    """Turn paths back into the nested lists and mappings of a hierarchy file."""
    leaves = [branch[0] for branch in branches if len(branch) == 1]
    below: dict[str, list[Branch]] = {}
    for branch in branches:
        if len(branch) > 1:
            below.setdefault(branch[0], []).append(branch[1:])
    groups = {name: _nest(children) for name, children in below.items()}
    if leaves and groups:
        return [*leaves, groups]
    return leaves or groups
