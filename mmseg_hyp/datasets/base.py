"""What every segmentation dataset shares."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from mmseg.datasets import BaseSegDataset, CityscapesDataset
from mmseg.registry import DATASETS

from mmseg_hyp.datasets.label_tables import IGNORED, LabelTable
from mmseg_hyp.datasets.labels import IdLabel
from mmseg_hyp.datasets.layouts import Key, Layout, Listing, entries
from mmseg_hyp.datasets.loading import with_sample_steps
from mmseg_hyp.datasets.samples import Sample
from mmseg_hyp.errors import InputError, some
from mmseg_hyp.files import unique_depth
from mmseg_hyp.protocols import check_protocol

_LOGGER = logging.getLogger(__name__)
SPLITS = ('train', 'val', 'test')
#: Each dataset, by its name on the command line.
BY_NAME: dict[str, type['LayoutDataset']] = {}


class LayoutDataset(BaseSegDataset):
    """A dataset as its archives unpack, with labels mapped to its classes on load.

    A subclass states its ``layouts``, and is registered under its own name. Images and labels
    pair by name, and a file without a partner is left out. Nothing is written to the folder.

    Args:
        data_root: The folder that the archives were unpacked in.
        split: ``'train'``, ``'val'`` or ``'test'``, whatever the dataset calls them. By default,
            the split that is usually reported.
        protocol: ``'standard'``, or ``'paper'`` for the mappings of the authors' code.
        subset: Only this part, for a dataset that has ``subsets``.
        pipeline: As in MMSegmentation.
        **settings: ``BaseSegDataset``'s other arguments, such as ``indices`` and ``metainfo``.

    Attributes:
        layout: The name of the layout that was recognised.
        left_out: The files that are not used, by the reason.
    """

    #: In order of preference: the first that pairs any files is used.
    layouts: ClassVar[tuple[Layout, ...]]
    #: What has to be unpacked, for error messages.
    archives: ClassVar[str]
    subsets: ClassVar[tuple[str, ...]] = ()
    #: The dataset's own names for splits, where they differ.
    split_names: ClassVar[dict[str, str]] = {}
    reported_split: ClassVar[str] = 'val'

    def __init_subclass__(cls) -> None:
        if hasattr(cls, 'layouts'):
            BY_NAME[cls.__name__.lower()] = DATASETS.register_module(module=cls)

    def __init__(
        self,
        data_root: str | os.PathLike[str],
        split: str | None = None,
        protocol: str = 'standard',
        subset: str | None = None,
        pipeline: Sequence[Any] = (),
        **settings: Any,
    ) -> None:
        self.root = Path(data_root).expanduser()
        self.split, self.protocol, self.subset = split or self.reported_split, protocol, subset
        check_protocol(protocol)
        if self.split not in SPLITS:
            raise InputError(f'split must be one of {", ".join(SPLITS)}, got {split!r}')
        if subset and subset not in self.subsets:
            known = ', '.join(self.subsets) or 'none'
            raise InputError(f'{type(self).__name__} has no subset {subset!r} (it has {known})')
        super().__init__(data_root=str(self.root), pipeline=with_sample_steps(pipeline), **settings)

    def load_data_list(self) -> list[dict[str, Any]]:
        listing = self.list_files()
        self.layout, self.left_out = listing.layout.name, listing.left_out
        if self.protocol == 'paper' and not listing.layout.paper:
            raise InputError(
                f"{self.root} holds {self.layout}, which the paper's protocol does not cover: "
                f'unpack {self.archives}, or use the standard protocol'
            )
        for reason, files in self.left_out.items():
            if files:
                count = f'{len(files)} {reason.replace("_", " ")}'
                _LOGGER.warning(f'{self.root}: left out {count}: {some(files)}')

        table = self.label_table(listing.layout)
        self._metainfo['unlabelled_classes'] = table.unreachable
        self._metainfo['name_depth'] = unique_depth(listing.images.values())
        return [
            {
                'sample': self.sample(listing, key, table),
                'img_path': str(listing.images[key]),
                'seg_map_path': str(listing.labels[key]),
                'subset': key.subset,
                'reduce_zero_label': False,
                'seg_fields': [],
            }
            for key in listing.paired
        ]

    @property
    def description(self) -> dict[str, Any]:
        """What a results file says about this dataset."""
        counts = {reason: len(files) for reason, files in self.left_out.items()}
        return {
            'folder': str(self.root),
            'split': self.split,
            'layout': self.layout,
            'left_out': counts,
        }

    @property
    def samples(self) -> list[Sample]:
        """The samples in use, in order."""
        return [self.get_data_info(index)['sample'] for index in range(len(self))]

    def label_table(self, layout: Layout) -> LabelTable:
        return LabelTable(layout.table, self.protocol, tuple(self._metainfo['classes']))

    def pixel_faults(self, pixels: np.ndarray) -> list[str]:
        """What is wrong with a split that has these counts of each label value, (256,)."""
        problem = (
            f'{self.root}: every pixel of the {self.split} split is void, so it has no usable '
            'labels: use a labelled split, such as val'
        )
        return [] if pixels[:IGNORED].any() else [problem]

    def sample(self, listing: Listing, key: Key, table: LabelTable) -> Sample:
        """Describe one pair of files. A dataset whose labels are not PNGs of ids overrides this."""
        return Sample(listing.images[key], IdLabel(listing.labels[key], table))

    def list_files(self) -> Listing:
        """Find the split's files, or say what is there instead."""
        if not self.root.is_dir():
            raise FileNotFoundError(
                f'there is no folder {self.root} for {type(self).__name__}: unpack '
                f'{self.archives} there, or name another folder with --data-root or as NAME=DIR'
            )
        failed = []
        for listing in self.listings(self.root, self.split, self.subset):
            if listing and listing.copies:
                raise InputError(
                    f'{self.root} holds {type(self).__name__} more than once '
                    f'({some([str(folder) for folder in listing.copies])}): name one copy'
                )
            if listing:
                return listing
            failed.append(listing)
        raise InputError(self._explain(failed))

    @classmethod
    def listings(cls, root: Path, split: str, subset: str | None = None) -> Iterator[Listing]:
        """Yield what each layout finds."""
        for layout in cls.layouts:
            if not subset or '{subset}' in layout.images:
                name = cls.split_names.get(split, split)
                yield layout.find(root, name, [subset] if subset else cls.subsets)

    def _explain(self, failed: list[Listing]) -> str:
        name = type(self).__name__
        nearest = max(failed, key=lambda listing: bool(listing.images) + bool(listing.labels))
        images, labels = (
            pattern.format(
                split=self.split_names.get(self.split, self.split),
                subset=self.subset or f'<{"|".join(self.subsets)}>',
            )
            for pattern in (nearest.layout.images, nearest.layout.labels)
        )
        counts = [
            f'{len(files)} such {kind}' + (f' (one is {min(files.values())})' if files else '')
            for kind, files in (('images', nearest.images), ('labels', nearest.labels))
        ]
        own = type(self)._splits_in(self.root)
        others = [
            kind.__name__ for kind in BY_NAME.values() if not own and kind._splits_in(self.root)
        ]
        if others:
            cure = f'This looks like {" or ".join(others)}: name that dataset, or another folder.'
        elif self.split == 'test' != self.reported_split:
            cure = f'{name} does not publish its test labels: use the val split.'
        else:
            cure = f'Unpack {self.archives} into this folder.'
            if self.split in own:
                cure += f' Or leave out {self.subset}: other subsets are here.'
            elif own:
                cure += f' Or use a split that is here: {", ".join(own)}.'
        held = some([entry.name for entry in entries(self.root)], 8) or 'nothing'
        return (
            f'{self.root} has no labelled {self.split} images of {name}.\n'
            f'  Expected: {images} with {labels}\n'
            f'  Found: {" and ".join(counts)}; the folder holds {held}\n'
            f'  {cure}'
        )

    @classmethod
    def _splits_in(cls, root: Path) -> list[str]:
        return [split for split in SPLITS if any(cls.listings(root, split))]


class StreetScenes(LayoutDataset):
    """A dataset whose labels are mapped to Cityscapes' classes."""

    METAINFO = CityscapesDataset.METAINFO
