"""Dividing a user's photos into splits.

A photo's split depends on its own row alone, so adding photos moves none to another split.
"""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from mmseg_hyp.data.folders.base import split_by_hash, split_called
from mmseg_hyp.evaluation.blocks import frame_of, sequences_by_name
from mmseg_hyp.tasks.horizon.metadata import Row

#: The frames of a video stay together in runs of this many frame numbers.
_RUN_LENGTH = 100


class Division(NamedTuple):
    """How the photos were divided: whether the user did it, and a remark for reports."""

    is_stated: bool
    remark: str


def assign_splits(
    rows: Mapping[str, Row], table: Path, problems: list[str]
) -> tuple[dict[str, str], Division]:
    """Return each photo's split: from its row, else from its folder, else by a hash.

    Args:
        rows: The label of each photo, by its path.
        table: The file of the labels.
        problems: Receives a message for each row whose split is not understood.
    """
    if any(row.split for row in rows.values()):
        stated = {name: split_called(row.split) for name, row in rows.items()}
        remark = 'split by its column'
        problems += [
            f'{table}: row {row.number} has the split {row.split!r}: write train, val or test'
            for name, row in rows.items()
            if not stated[name]
        ]
    else:
        stated = {name: _split_of_folder(name) for name in rows}
        remark = 'split by folder'
        if any(stated.values()):
            problems += [
                f'{table}: row {row.number} names {name}, which is in no folder train, val or '
                'test, as other photos are: move it, or add a column "split"'
                for name, row in rows.items()
                if not stated[name]
            ]
    splits = {name: split for name, split in stated.items() if split}
    present = set(splits.values())
    if present <= {'train'}:
        splits = {name: split_by_hash(_group(name, rows[name])) for name in splits or rows}
        return splits, Division(False, 'split by file name')
    if 'val' not in present:
        for name, split in splits.items():
            if split == 'train' and split_by_hash(_group(name, rows[name])) == 'val':
                splits[name] = 'val'
        remark += ', val taken from train'
    return splits, Division(True, remark)


def _split_of_folder(name: str) -> str | None:
    path = Path(name)
    folders = path.parts[-2:-1] if path.is_absolute() else path.parts[:-1]
    return next(filter(None, map(split_called, folders)), None)


def _group(name: str, row: Row) -> str:
    """Return a name that is the same for the photos that have to be in one split."""
    if row.sequence:
        return row.sequence
    if frame := frame_of(name):
        return f'{frame[0]} {frame[1] // _RUN_LENGTH}'
    return name.removeprefix('images/').rpartition('.')[0]


def divided_videos(rows: Mapping[str, Row], splits: Mapping[str, str]) -> list[str]:
    """Return the series of names that may be videos, and whose frames were split one by one."""
    single = [name for name in splits if not rows[name].sequence and not frame_of(name)]
    found = defaultdict(set)
    for name, series in sequences_by_name(single).items():
        found[series].add(splits[name])
    return sorted(series for series, its_splits in found.items() if len(its_splits) > 1)
