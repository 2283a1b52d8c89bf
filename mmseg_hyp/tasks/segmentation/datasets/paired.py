"""What every segmentation dataset of this package shares."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from mmengine import dist
from mmseg.datasets import BaseSegDataset

from mmseg_hyp.data.checking import Findings, check_samples
from mmseg_hyp.data.label_tables import IGNORED, MARKED, LabelTable
from mmseg_hyp.data.layouts import Listing
from mmseg_hyp.data.samples import Sample
from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.evaluation.protocols import check_protocol
from mmseg_hyp.hierarchy import name_key
from mmseg_hyp.hierarchy.group_labels import as_plain_lists
from mmseg_hyp.tasks.segmentation.datasets.loading import with_sample_steps
from mmseg_hyp.utils.files import unique_depth

_LOGGER = logging.getLogger(__name__)
SPLITS = ('train', 'val', 'test')
#: Each dataset, by its name on the command line.
BY_NAME: dict[str, type['PairedDataset']] = {}


def class_names(names: str | Sequence[str]) -> tuple[str, ...]:
    """Read the setting ``unknown``, which is one name or several."""
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, Sequence) or not all(
        isinstance(n, str) and name_key(n) for n in names
    ):
        raise InputError(f"unknown takes the names of classes, such as ['car']; got {names!r}")
    return tuple(names)


class PairedDataset(BaseSegDataset):
    """Images and labels that pair by name, with the labels mapped to classes as they load.

    A file without a partner is left out and counted. Nothing is written to the folder.

    Args:
        data_root: The folder that the archives were unpacked in.
        split: ``'train'``, ``'val'`` or ``'test'``, whatever the dataset calls them. By default,
            the split that is usually reported.
        protocol: ``'standard'``, or ``'paper'`` for the mappings of the authors' code.
        subset: Only this part, for a dataset that has ``subsets``.
        pipeline: As in MMSegmentation.
        unknown: Labels or classes that the model is not to know. Their pixels are ignored.
        marks_unknown: Whether each sample also gets the mask (H, W) of those pixels, as
            ``gt_unknown``, so that a test can score how well they are found.
        **settings: ``BaseSegDataset``'s other arguments, such as ``indices`` and ``metainfo``.

    Attributes:
        layout: The name of the layout that was recognised.
        left_out: The files that are not used, by the reason.
        notes: What was decided on the user's behalf.
    """

    splits: ClassVar[tuple[str, ...]] = SPLITS
    subsets: ClassVar[tuple[str, ...]] = ()
    reported_split: ClassVar[str] = 'val'
    has_training_split = True
    layout: str
    notes: Sequence[str] = ()

    def __init__(
        self,
        data_root: str | os.PathLike[str],
        split: str | None = None,
        protocol: str = 'standard',
        subset: str | None = None,
        pipeline: Sequence[Any] = (),
        unknown: str | Sequence[str] = (),
        marks_unknown: bool = False,
        **settings: Any,
    ) -> None:
        self.unknown, self.marks_unknown = class_names(unknown), marks_unknown
        self.root = Path(data_root).expanduser()
        self.split, self.protocol, self.subset = split or self.reported_split, protocol, subset
        check_protocol(protocol)
        if self.split not in self.splits:
            raise InputError(f'split must be one of {", ".join(self.splits)}, got {split!r}')
        if subset and subset not in self.subsets:
            known = ', '.join(self.subsets) or 'none'
            raise InputError(f'{type(self).__name__} has no subset {subset!r} (it has {known})')
        # The list holds only names, from which `get_data_info` makes the rest when it is needed.
        settings['serialize_data'] = False
        super().__init__(data_root=str(self.root), pipeline=with_sample_steps(pipeline), **settings)

    def list_files(self) -> Listing:
        """Find the split's files and set :attr:`layout`, or say what is there instead."""
        raise NotImplementedError

    def label_table(self) -> LabelTable:
        raise NotImplementedError

    def sample(self, name: str) -> Sample:
        """Describe the pair of files that the listing has under ``name``."""
        raise NotImplementedError

    def subset_of(self, name: str) -> str:
        return ''

    @classmethod
    def splits_in(cls, root: Path) -> list[str]:
        """The splits of this dataset that a folder holds."""
        raise NotImplementedError

    def load_data_list(self) -> list[str]:
        self.listing = self.list_files()
        self.left_out = self.listing.left_out
        for reason, files in self.left_out.items():
            if files:
                count = f'{len(files)} {reason.replace("_", " ")}'
                _LOGGER.warning(f'{self.root}: left out {count}: {abbreviate(files)}')
        self.table = dataclasses.replace(self.label_table(), unknown=self.unknown)
        if self.unknown:
            labels = set(map(name_key, self.table.names)) if self.marks_unknown else set()
            self._metainfo['unknown_classes'] = list(self.unknown)
            self._metainfo['marked_classes'] = [n for n in self.unknown if name_key(n) in labels]
        self._metainfo['unlabelled_classes'] = self.table.unreachable
        self._metainfo['group_labels'] = as_plain_lists(self.table.groups)
        self._metainfo['name_depth'] = self._name_depth()
        return list(self.listing.paired)

    def _name_depth(self) -> int:
        names, paths = self.listing.paired, self.listing.images
        are_file_names = Path(paths[names[0]]).stem == names[0] and '/' not in ''.join(names)
        return 1 if are_file_names else unique_depth(paths.values())

    def get_data_info(self, idx: int) -> dict[str, Any]:
        self.full_init()
        name = self.data_list[idx]
        return {
            'sample': self.sample(name),
            'img_path': self.listing.images[name],
            'seg_map_path': self.listing.labels[name],
            'subset': self.subset_of(name),
            'reduce_zero_label': False,
            'seg_fields': [],
            'sample_idx': idx % len(self.data_list),
        }

    def prepare_data(self, idx: int) -> Any:
        item = super().prepare_data(idx)
        if self._metainfo.get('marked_classes'):
            # The mask stays apart from the labels, so every other reader sees ignored pixels.
            sample, table = self.sample_at(idx), dataclasses.replace(self.table, marks_unknown=True)
            marks = dataclasses.replace(
                sample, label=dataclasses.replace(sample.label, table=table)
            )
            mask, views = torch.from_numpy(marks.read_label() == MARKED), item['data_samples']
            for view in views if isinstance(views, list) else [views]:
                view.gt_unknown = mask
        return item

    def sample_at(self, index: int) -> Sample:
        return self.sample(self.data_list[index])

    def files_at(self, index: int) -> Sequence[str]:
        """The paths of a sample's image and then of its label's files."""
        sample = self.sample_at(index)
        return [str(path) for path in (sample.image, *sample.label.files)]

    @property
    def label_names(self) -> dict[int, str]:
        """The name of the class or group that each label value stands for."""
        names = dict(enumerate(self._metainfo['classes']))
        return {**names, **{group.value: group.name for group in self.table.groups}}

    @property
    def samples(self) -> list[Sample]:
        """The samples in use, in order."""
        return [self.sample_at(index) for index in range(len(self))]

    @property
    def description(self) -> dict[str, Any]:
        """What a results file says about this dataset."""
        return {
            'folder': str(self.root),
            'split': self.split,
            'layout': self.layout,
            'left_out': {reason: len(files) for reason, files in self.left_out.items()},
        }

    @property
    def meaning(self) -> str:
        """Text that changes whenever the same files would give other labels."""
        return repr((str(self.root.resolve()), self.split, self.subset, self.layout, self.table))

    def inspect(self) -> Findings:
        """Read every image and label. Ranks share the work, and all get the whole answer."""
        title = f'Checking {type(self).__name__} {self.split}'
        share = check_samples(self, self.meaning, title, *dist.get_dist_info())
        findings = Findings.merge(dist.all_gather_object(share)) if dist.is_distributed() else share
        if findings.images and not findings.problems:
            findings.problems += self.label_problems(findings)
        return findings

    def label_problems(self, findings: Findings) -> list[str]:
        """Return what is wrong with the labels of a whole split, whose files are each valid."""
        if findings.pixels[:IGNORED].any():
            return []
        return [
            f'{self.root}: every pixel of the {self.split} split is ignored, so it has no usable '
            'labels: use a labelled split, such as val'
        ]
