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
from typing import Any, TypeAlias

import yaml

from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy.parsing import Branch, parse_branches
from mmseg_hyp.utils.files import atomic_write

_PRESETS = {path.stem: path for path in sorted(Path(__file__).parent.glob('presets/*.yaml'))}
_SHUFFLE_ATTEMPTS = 100
#: A confusion matrix grows with its square. ADE20K's full vocabulary is used with 847.
MAX_CLASSES = 2048
_LARGEST_FILE = 1 << 20


@dataclass(frozen=True)
class Hierarchy:
    """Classes (the leaves, level 0) and the groups above them (levels 1 and up).

    The top entries form the highest level. A shallow leaf stands for itself on the levels below
    its depth. On every level, nodes are ordered by their first leaf.

    Attributes:
        branches: For each class, in class order: its groups from the top, then its own name.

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
        _refuse_repeats((branch[-1] for branch in self.branches), 'among the classes')
        for level, names in enumerate(self.levels):
            _refuse_repeats(names, f'on level {level}')

    @classmethod
    def load(cls, source: HierarchySource) -> Hierarchy:
        """Read a preset (``'cityscapes'``), a YAML file, or a mapping of the same form.

        A list of ``branches`` works too.
        """
        if isinstance(source, Hierarchy):
            return source
        if isinstance(source, Mapping):
            return cls(tuple(parse_branches(json.dumps(source, ensure_ascii=False))))
        if not isinstance(source, str | os.PathLike):
            return cls(tuple(tuple(map(str, branch)) for branch in source))
        path = _PRESETS.get(str(source), Path(source).expanduser())
        if not path.is_file():
            raise FileNotFoundError(
                f'hierarchy {str(source)!r} is neither a file nor a preset ({", ".join(_PRESETS)})'
            )
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError(f'{path} is past the limit of 1 MB for a hierarchy file')
        try:
            return cls(tuple(parse_branches(path.read_bytes())))
        except InputError as error:
            raise InputError(f'{path}: {error}') from None

    @classmethod
    def flat(cls, classes: Iterable[str]) -> Hierarchy:
        """A tree without groups."""
        return cls(tuple((name,) for name in classes))

    @classmethod
    def guess(cls, classes: Sequence[str]) -> Hierarchy:
        """The preset that has exactly these classes, or else a tree without groups.

        If names repeat, as in some large vocabularies, each gets its class's index.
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
        return tuple(_number(row) for row in self._paths)

    @cached_property
    def parents(self) -> tuple[tuple[int, ...], ...]:
        """``parents[level][node]``: the index, within ``level + 1``, of a node's parent."""
        pairs = zip(self.ancestors, self.ancestors[1:], strict=False)
        return tuple(tuple(dict(zip(low, high, strict=True)).values()) for low, high in pairs)

    @cached_property
    def _paths(self) -> list[list[Branch]]:
        """For each level and leaf, the path to its node there; a leaf's starts with ''."""
        depth = max(map(len, self.branches))
        return [
            [branch[:length] if length < len(branch) else ('', *branch) for branch in self.branches]
            for length in range(depth, 0, -1)
        ]

    def for_classes(self, classes: Sequence[str]) -> Hierarchy:
        """Return this tree with its leaves in the order and spelling of a dataset's ``classes``.

        Case, surrounding spaces and ``_`` for a space make no difference to a name.
        """
        _refuse_repeats(classes, "among the dataset's classes")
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

    def shuffled(self, seed: int) -> Hierarchy:
        """Deal the classes out to the same groups at random: a non-semantic tree (Fig. 2).

        Every group keeps its name and size, and the class order stays. The result depends only
        on the seed and the tree, not on the order of its entries, and never groups as this does.
        """
        generator = random.Random(seed)
        places = sorted(branch[:-1] for branch in self.branches)
        names = sorted(self.classes, key=name_key)
        for _ in range(_SHUFFLE_ATTEMPTS):
            generator.shuffle(places)
            groups = dict(zip(names, places, strict=True))
            tree = Hierarchy(tuple((*groups[name], name) for name in self.classes))
            if tree.ancestors != self.ancestors:
                return tree
        raise InputError('this hierarchy has no other grouping with the same group sizes')


#: A preset, a YAML file, a mapping of that file's form, a list of branches, or a tree.
HierarchySource: TypeAlias = (
    str | os.PathLike[str] | Mapping[str, Any] | Sequence[Sequence[str]] | Hierarchy
)


def name_key(name: str) -> str:
    """The form in which class names are compared."""
    return ' '.join(unicodedata.normalize('NFKC', name).replace('_', ' ').casefold().split())


def _number(items: Sequence[Branch]) -> tuple[int, ...]:
    index = {item: position for position, item in enumerate(dict.fromkeys(items))}
    return tuple(index[item] for item in items)


def _refuse_repeats(names: Iterable[str], where: str) -> None:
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
    return [*leaves, groups] if leaves and groups else leaves or groups
