"""From a dataset's own label ids to class indices.

A table is a CSV file in ``tables/``. Each row has an ``id``, its ``name`` in the dataset, and the
class that it becomes under the ``standard`` protocol; a blank class is ignored. A ``paper`` column
is there where the authors' code maps differently.
"""

import csv
import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import name_key

IGNORED = 255
#: Marks, in a look-up table, the ids that the dataset does not have.
_UNKNOWN = 254
MOST_CLASSES = 254
_CURE = 'use the label files of that dataset and version, as they were shipped'
_CURES = {
    'mapillary_v1.2': f'{_CURE}. Ids from 66 to 123 are v2.0, whose place is v2.0/labels',
    'class': 'list every id in class_ids.csv, with a blank name for one that is to be ignored',
}


@dataclass(frozen=True)
class LabelTable:
    """One table, under one protocol, for a model with the given ``classes``.

    A table that is not shipped has its ids and their classes as ``own_rows``.
    """

    name: str
    protocol: str
    classes: tuple[str, ...]
    own_rows: tuple[tuple[int, str], ...] = ()

    @property
    def by_id(self) -> dict[int, int]:
        """The class index, or ``IGNORED``, of each id."""
        return _columns(self)[0]

    @property
    def by_name(self) -> dict[str, int]:
        """The class index, or ``IGNORED``, of each of the dataset's own names."""
        return _columns(self)[1]

    @property
    def unreachable(self) -> list[str]:
        """The classes that no id becomes."""
        reached = set(self.by_id.values())
        return [name for index, name in enumerate(self.classes) if index not in reached]

    def map(self, ids: np.ndarray) -> np.ndarray:
        """Turn an array of ids into uint8 class indices."""
        values, lengths = runs(ids)
        start, table = _look_up(self)
        labels = table.take(values.astype(np.int64) - start, mode='clip')
        if (labels != _UNKNOWN).all():
            return labels.repeat(lengths).reshape(ids.shape)
        unknown = [str(value) for value in np.unique(values) if value not in self.by_id]
        raise InputError(
            f'holds ids that the {self.name} table lacks ({", ".join(unknown[:5])}): '
            + _CURES.get(self.name, _CURE)
        )


def runs(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value and length of each run of equal pixels.

    Labels come in long runs, so it is several times faster to map those than each pixel.
    """
    flat = pixels.ravel()
    is_boundary = np.ones(len(flat) + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=is_boundary[1:-1])
    (boundaries,) = is_boundary.nonzero()
    return flat[boundaries[:-1]], boundaries[1:] - boundaries[:-1]


def source_ids(table: str) -> dict[str, int]:
    """The id of each of a dataset's own names."""
    return {row['name']: int(row['id']) for row in _rows(table)}


def _rows(table: str) -> list[dict[str, str]]:
    path = Path(__file__).parent / 'tables' / f'{table}.csv'
    return list(csv.DictReader(path.read_text(encoding='utf-8').splitlines()))


@functools.cache
def _columns(table: LabelTable) -> tuple[dict[int, int], dict[str, int]]:
    indices = {name: index for index, name in enumerate(table.classes)}
    if table.own_rows:
        by_key = {name_key(name): index for name, index in indices.items()}
        rows = table.own_rows
        return {value: by_key.get(name_key(name), IGNORED) for value, name in rows}, indices
    by_id, by_name = {}, {}
    for row in _rows(table.name):
        target = row.get(table.protocol, row['standard'])
        by_id[int(row['id'])] = by_name[row['name']] = indices.get(target, IGNORED)
    return by_id, by_name


@functools.cache
def _look_up(table: LabelTable) -> tuple[int, np.ndarray]:
    """The first id, and each id's class. The two ends stand for every smaller and larger id."""
    by_id = table.by_id
    ids = range(min(by_id) - 1, max(by_id) + 2)
    return ids.start, np.array([by_id.get(value, _UNKNOWN) for value in ids], np.uint8)
