"""Several datasets as one, although they are labelled at different depths."""

import itertools
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

from mmengine.dataset import ConcatDataset
from mmseg.registry import DATASETS

from mmseg_hyp.checkpoints.reading import class_problems
from mmseg_hyp.data.folders.groups import describe_groups
from mmseg_hyp.engine.datasets import members, sample_infos
from mmseg_hyp.engine.stock_types import stock_type_name
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import name_key
from mmseg_hyp.hierarchy.group_labels import GroupLabel, as_plain_lists, groups_in
from mmseg_hyp.tasks.segmentation.datasets.paired import BY_NAME
from mmseg_hyp.utils.files import unique_depth
from mmseg_hyp.utils.settings import datasets_in, nested_dicts, type_name


@DATASETS.register_module()
class MergedDataset(ConcatDataset):
    """A ``ConcatDataset`` that merges its members' ``metainfo``, and needs only equal classes.

    It has the group labels of all members, and its unlabelled classes are those that no member
    labels. Everything else, such as the palette, is the first member's.

    Args:
        datasets: The members, or their settings.
        lazy_init: Whether to list the members' files only when they are needed.
        ignore_keys: With ``'classes'`` among them, the members' classes are not compared.
    """

    def __init__(
        self,
        datasets: Sequence[Any],
        lazy_init: bool = False,
        ignore_keys: str | Sequence[str] | None = None,
    ) -> None:
        # The stock constructor is not called, because it requires all metainfo to be equal.
        self.datasets = [
            DATASETS.build(dataset) if isinstance(dataset, Mapping) else dataset
            for dataset in datasets
        ]
        self._metainfo = self.datasets[0].metainfo
        if 'classes' not in (ignore_keys or ()):
            _require_same_classes(self.datasets)
        self._fully_initialized = False
        if not lazy_init:
            self.full_init()

    def full_init(self) -> None:
        if self._fully_initialized:
            return
        for dataset in self.datasets:
            dataset.full_init()
        self._fully_initialized = True
        parts, classes = list(members(self)), self._metainfo.get('classes', ())
        unlabelled = set.intersection(
            *(set(map(name_key, part.metainfo.get('unlabelled_classes', ()))) for part in parts)
        )
        paths = [info['img_path'] for part in parts for info in sample_infos(part)]
        self._metainfo.update(
            unlabelled_classes=[name for name in classes if name_key(name) in unlabelled],
            group_labels=as_plain_lists(_merge_groups(parts, classes)),
            name_depth=unique_depth(paths),
        )
        for key in ('unknown_classes', 'marked_classes'):
            if names := [name for part in parts for name in part.metainfo.get(key, ())]:
                self._metainfo[key] = list(dict.fromkeys(names))

    @property
    def cumulative_sizes(self) -> list[int]:
        """Where each member ends. Calibration may take images out of the members."""
        return list(itertools.accumulate(map(len, self.datasets)))

    @property
    def meaning(self) -> str:
        """Text that changes whenever the same files would give other labels."""
        return repr([getattr(member, 'meaning', '') for member in members(self)])


def use_merged_datasets(settings: Any) -> None:
    """Replace each ``ConcatDataset`` that holds one of this package's datasets, in place."""
    for part in nested_dicts(settings):
        is_concatenation = stock_type_name(part.get('type')) == 'ConcatDataset'
        if is_concatenation and any(map(_is_ours, datasets_in(part))):
            part['type'] = MergedDataset.__name__


def _is_ours(settings: MutableMapping[str, Any]) -> bool:
    return type_name(settings.get('type')).lower() in BY_NAME


def _title(dataset: Any) -> str:
    member = next(members(dataset))
    return str(getattr(member, 'data_root', None) or type(member).__name__)


def _require_same_classes(datasets: Sequence[Any]) -> None:
    wanted = datasets[0].metainfo.get('classes')
    for dataset in datasets[1:]:
        classes = dataset.metainfo.get('classes')
        if any(class_problems(wanted, classes)):
            raise InputError(
                f'{_title(dataset)} has the classes {list(classes)}, but {_title(datasets[0])} has '
                f'{list(wanted)}: give both the same classes, or read one of them as a Folder, '
                'whose labels are matched by name'
            )


def _merge_groups(datasets: Sequence[Any], classes: Sequence[str]) -> list[GroupLabel]:
    """Return every member's groups. A label value or a name must mean the same in all members."""
    owners: dict[GroupLabel, Any] = {}
    for dataset in datasets:
        for group in groups_in(dataset.metainfo):
            for other, owner in owners.items():
                if _clash(group, other):
                    raise InputError(
                        f'the group label {describe_groups((group,), classes)} of '
                        f'{_title(dataset)} clashes with {describe_groups((other,), classes)} of '
                        f'{_title(owner)}, because their hierarchies differ: give both folders '
                        'the same hierarchy.yaml'
                    )
            owners.setdefault(group, dataset)
    return sorted({group.value: group for group in owners}.values())


def _clash(group: GroupLabel, other: GroupLabel) -> bool:
    if group.value == other.value:
        return (group.level, group.classes) != (other.level, other.classes)
    is_same_name = (name_key(group.name), group.level) == (name_key(other.name), other.level)
    return is_same_name and group.classes != other.classes
