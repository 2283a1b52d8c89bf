"""Map the label ids of a dataset to class indices.

A table is a CSV file in ``tables/``. Each row has an ``id``, its ``name`` in the dataset, and the
class that it maps to under the ``standard`` protocol. An id with a blank class is ignored. A table
also has a ``paper`` column if the authors' code maps the ids differently.
"""

import csv
import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import name_key
from mmseg_hyp.hierarchy.group_labels import GroupLabels

IGNORED = 255
#: In a look-up table, this value marks the ids that the dataset does not have.
_UNKNOWN = 254
MAX_CLASSES = 254
#: The value of the unknown labels, in a table that marks them.
MARKED = 0
_DEFAULT_HINT = 'use the label files of that dataset and version, as they were shipped'
_HINTS = {
    'mapillary_v1.2': f'{_DEFAULT_HINT}. Ids from 66 to 123 are v2.0, whose place is v2.0/labels',
    'class': 'list every id in class_ids.csv, with a blank name for one that is to be ignored',
}


@dataclass(frozen=True)
class LabelTable:
    """The mapping from a dataset's label ids to the class indices of a model.

    Attributes:
        name: The name of the table, which is the stem of its file if it ships with the package.
        protocol: The column to use, ``'standard'`` or ``'paper'``.
        classes: The names of the model's classes, in the order of their indices.
        custom_rows: Pairs of an id and a class name, for a table that the user supplies.
        groups: The names among those rows that stand for groups, with their label values.
        unknown: The names of labels or classes that the model is not to know. They are ignored.
        marks_unknown: Whether to map just those labels to ``MARKED``, and to ignore all others.
    """

    name: str
    protocol: str
    classes: tuple[str, ...]
    custom_rows: tuple[tuple[int, str], ...] = ()
    groups: GroupLabels = ()
    unknown: tuple[str, ...] = ()
    marks_unknown: bool = False

    @property
    def names(self) -> list[str]:
        """The names of the dataset's labels, and of the classes that they map to."""
        return [*dict.fromkeys(name for _, *names in _named_rows(self) for name in names if name)]

    @property
    def by_id(self) -> dict[int, int]:
        """The class index, the value of a group, or ``IGNORED``, for each id."""
        return _class_indices(self)[0]

    @property
    def by_name(self) -> dict[str, int]:
        """The class index, or ``IGNORED``, of each label name in the dataset."""
        return _class_indices(self)[1]

    @property
    def unreachable(self) -> list[str]:
        """The classes that no id maps to."""
        reached = set(self.by_id.values())
        return [name for index, name in enumerate(self.classes) if index not in reached]

    def map(self, ids: np.ndarray) -> np.ndarray:
        """Convert an array of ids to uint8 class indices of the same shape."""
        values, lengths = run_length_encode(ids)
        start, table = _lookup_table(self)
        labels = table.take(values.astype(np.int64) - start, mode='clip')
        if (labels != _UNKNOWN).all():
            return labels.repeat(lengths).reshape(ids.shape)
        unknown = [str(value) for value in np.unique(values) if value not in self.by_id]
        raise InputError(
            f'holds ids that the {self.name} table lacks ({", ".join(unknown[:5])}): '
            + _HINTS.get(self.name, _DEFAULT_HINT)
        )


def run_length_encode(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Run-length encode an array, and return the values and their repeat counts.

    Consecutive pixels mostly share their label, so mapping the encoded values is several times
    faster than mapping every pixel.
    """
    flat = pixels.ravel()
    is_boundary = np.ones(len(flat) + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=is_boundary[1:-1])
    (boundaries,) = is_boundary.nonzero()
    return flat[boundaries[:-1]], boundaries[1:] - boundaries[:-1]


def source_ids(table: str) -> dict[str, int]:
    """Return the id of each label name in the table called ``table``."""
    return {row['name']: int(row['id']) for row in _read_rows(table)}


def _read_rows(table: str) -> list[dict[str, str]]:
    path = Path(__file__).parent / 'tables' / f'{table}.csv'
    return list(csv.DictReader(path.read_text(encoding='utf-8').splitlines()))


def _named_rows(table: LabelTable) -> list[tuple[int, str, str]]:
    """Return each id, with its name in the dataset and the name of what it maps to."""
    if table.custom_rows:
        return [(value, name, name) for value, name in table.custom_rows]
    rows = _read_rows(table.name)
    return [(int(row['id']), row['name'], row.get(table.protocol, row['standard'])) for row in rows]


@functools.cache
def _class_indices(table: LabelTable) -> tuple[dict[int, int], dict[str, int]]:
    """Return the class indices by id and by label name."""
    indices = {name_key(name): index for index, name in enumerate(table.classes)}
    indices.update({name_key(group.name): group.value for group in table.groups})
    unknown = set(map(name_key, table.unknown))
    by_id, by_name = {}, {}
    for value, name, target in _named_rows(table):
        is_unknown = not unknown.isdisjoint([name_key(name), name_key(target)])
        if table.marks_unknown:
            index = MARKED if is_unknown else IGNORED
        else:
            index = IGNORED if is_unknown else indices.get(name_key(target), IGNORED)
        by_id[value] = by_name[name] = index
    return by_id, by_name


@functools.cache
def _lookup_table(table: LabelTable) -> tuple[int, np.ndarray]:
    """Return the first id of a look-up table, and the class index of each id from there on.

    The first and last entries are unknown, so that ids outside the table can be clipped to them.
    """
    by_id = table.by_id
    ids = range(min(by_id) - 1, max(by_id) + 2)
    return ids.start, np.array([by_id.get(value, _UNKNOWN) for value in ids], np.uint8)
