"""What a training records about its folder, so that ids never change their meaning.

Without a table of its own, a folder's ids follow the order of its hierarchy file. The first
training fixes that table. It goes into the checkpoint, and into the user's state directory for
the commands that have no checkpoint, since nothing may be written into the data's folder.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import platformdirs

from mmseg_hyp.data.folders.groups import node_keys
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy, name_key
from mmseg_hyp.utils.files import file_digest, write_text


@dataclass(frozen=True)
class TrainingRecord:
    """A folder as a training saw it.

    Attributes:
        root: Its absolute path.
        class_ids: Each id with its class or group. It is empty for a folder of drawn shapes.
        listed_order: The classes in the order of its hierarchy file.
        samples: A few images, each with its label and the digests of both. Their paths are below
            ``root``. They tell the folder again after it was moved or copied.
        is_incomplete: It comes from a checkpoint of format 1, which cannot tell a moved folder.
    """

    root: str
    class_ids: Sequence[Sequence[Any]]
    listed_order: Sequence[str]
    samples: Sequence[Sequence[str]] = field(default_factory=list)
    is_incomplete: bool = False

    @classmethod
    def of(
        cls,
        root: Path,
        class_ids: Sequence[Sequence[Any]],
        listed_order: Sequence[str],
        pairs: Iterable[tuple[str, str]],
    ) -> 'TrainingRecord':
        """Record a folder, with the paths of a few of its images and their labels."""
        digest = functools.cache(file_digest)  # one COCO file has the labels of many images
        samples = [
            [
                os.path.relpath(image, root),
                os.path.relpath(label, root),
                digest(image),
                digest(label),
            ]
            for image, label in pairs
        ]
        return cls(str(root.resolve()), class_ids, list(listed_order), samples)

    def is_of(self, root: Path) -> bool:
        """Whether ``root`` is that folder. Some of its files may have been corrected since."""
        matches = [
            file_digest(root / image) == image_digest and file_digest(root / label) == label_digest
            for image, label, image_digest, label_digest in self.samples
            if (root / image).is_file() and (root / label).is_file()
        ]
        if not matches:
            return str(root.resolve()) == self.root
        return 2 * sum(matches) >= len(matches)

    def has_images_of(self, root: Path, images: Mapping[str, str]) -> bool:
        """Whether the training folder had any of these images, wherever they lie now."""
        digests = {(Path(image).name, digest) for image, _, digest, _ in self.samples}
        names = {name for name, _ in digests}
        return str(root.resolve()) == self.root or any(
            (name, file_digest(path)) in digests
            for path in images.values()
            if (name := path.rpartition('/')[2]) in names
        )

    def remember(self) -> None:
        """Keep this record for later commands on the same folder, if the disk allows."""
        with contextlib.suppress(OSError):
            write_text(_state_file(Path(self.root)), json.dumps(dataclasses.asdict(self)))

    @classmethod
    def recall(cls, root: Path) -> 'TrainingRecord | None':
        """The record of the last training on this folder, unless its data has been replaced."""
        try:
            record = cls(**json.loads(_state_file(root).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None
        still_there = any((root / image).is_file() for image, *_ in record.samples)
        return record if still_there and record.is_of(root) else None


def _state_file(root: Path) -> Path:
    name = hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:32]
    return platformdirs.user_state_path('mmseg_hyp') / 'folders' / f'{name}.json'


def fixed_ids(
    root: Path,
    tree: Hierarchy | None,
    listed_by_folder: bool,
    record: TrainingRecord | None,
    notes: list[str],
) -> dict[int, str]:
    """The class of each id, for a folder that has no table of its own.

    Args:
        root: The folder.
        tree: The hierarchy, with its classes in the order of its file, if there is one.
        listed_by_folder: Whether that hierarchy is the folder's own.
        record: The training folder of the model that is to be used, if any.
        notes: Receives what the user should know.
    """
    if record and not record.class_ids:
        record = None
    same_folder = record if record and record.is_of(root) else TrainingRecord.recall(root)
    if same_folder and same_folder.class_ids:
        return _continued(root, same_folder, tree, notes)
    if record and not listed_by_folder:
        return dict(map(tuple, record.class_ids))
    if tree is None:
        raise FileNotFoundError(
            f'nothing names the classes of {root}: write hierarchy.yaml there, with lines such as '
            '"vehicle: [car, bus]" in the order of the ids, or class_ids.csv, with lines such as '
            '"3,car". Or give --hierarchy'
        )
    by_order = dict(enumerate(tree.classes))
    if record and not _agree(by_order, trained := dict(map(tuple, record.class_ids))):
        if record.is_incomplete or _is_copy_of_training_tree(tree.classes, record):
            raise InputError(
                f'the ids in {root} are ambiguous: by the order of its hierarchy they mean '
                f'{_describe(by_order)}, but in training they meant {_describe(trained)}. Write '
                'class_ids.csv there; the work directory has the one of the training'
            )
        notes.append(f'The ids in {root} follow its own hierarchy file: {_describe(by_order)}')
    return by_order


def _continued(
    root: Path, record: TrainingRecord, tree: Hierarchy | None, notes: list[str]
) -> dict[int, str]:
    """Keep the ids of an earlier training, whatever has been done to the hierarchy since."""
    trained: dict[int, str] = dict(map(tuple, record.class_ids))
    if tree is None:
        return trained
    listed = tree.classes
    by_order = dict(enumerate(listed))
    old_keys = {name_key(name) for name in trained.values() if name}
    added = [name for name in listed if name_key(name) not in old_keys]
    if not old_keys <= node_keys(tree):  # classes or groups were renamed or removed
        kept = {value: name for value, name in by_order.items() if name not in added}
        # The order of the classes cannot give an id its group back.
        had_groups = not old_keys <= set(map(name_key, record.listed_order or trained.values()))
        if _agree(kept, trained) and not had_groups:
            return by_order
        raise InputError(
            f'the hierarchy of {root} has both other names and another order than in training, '
            f'where the ids meant {_describe(trained)}. Write class_ids.csv there, to say what '
            'they mean now'
        )
    ids = {**trained, **dict(enumerate(added, max(trained) + 1))}
    if not _agree(by_order, ids):
        notes.append(
            f'The ids in {root} keep the meaning that they had in training, whatever the order '
            f'of the hierarchy: {_describe(ids)}. To change them, write class_ids.csv there'
        )
    return ids


def _is_copy_of_training_tree(listed: Sequence[str], record: TrainingRecord) -> bool:
    """Whether a hierarchy lists its classes as the training folder's does, or did."""
    orders = [record.listed_order]
    for name in ('hierarchy.yaml', 'hierarchy.yml'):
        with contextlib.suppress(InputError, OSError):
            orders.append(Hierarchy.load(Path(record.root, name)).classes)
    return any(list(map(name_key, order)) == list(map(name_key, listed)) for order in orders)


def _agree(ids: Mapping[int, str], others: Mapping[int, str]) -> bool:
    return all(name_key(others.get(value, '')) == name_key(name) for value, name in ids.items())


def _describe(ids: Mapping[int, str]) -> str:
    return ', '.join(f'{value} {name or "(ignored)"}' for value, name in ids.items())
