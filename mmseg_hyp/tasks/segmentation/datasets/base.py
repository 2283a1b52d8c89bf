"""Published datasets, which unpack in one of a few known layouts."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from mmseg.datasets import CityscapesDataset
from mmseg.registry import DATASETS

from mmseg_hyp.data.directories import Directories
from mmseg_hyp.data.label_tables import LabelTable
from mmseg_hyp.data.labels import IdLabel
from mmseg_hyp.data.layouts import Layout, LayoutListing
from mmseg_hyp.data.samples import Sample
from mmseg_hyp.errors import InputError, some
from mmseg_hyp.tasks.segmentation.datasets.paired import BY_NAME, SPLITS, PairedDataset


class LayoutDataset(PairedDataset):
    """A dataset as its archives unpack. A subclass states its ``layouts``, and is registered."""

    #: In order of preference: the first that pairs any files is used.
    layouts: ClassVar[tuple[Layout, ...]]
    #: What has to be unpacked, for error messages.
    archives: ClassVar[str]
    #: The dataset's own names for splits, where they differ.
    split_names: ClassVar[dict[str, str]] = {}
    listing: LayoutListing

    def __init_subclass__(cls) -> None:
        if hasattr(cls, 'layouts'):
            BY_NAME[cls.__name__.lower()] = DATASETS.register_module(module=cls)

    def list_files(self) -> LayoutListing:
        listing = self.find_listing()
        self.layout = listing.layout.name
        if self.protocol == 'paper' and not listing.layout.paper:
            raise InputError(
                f"{self.root} holds {self.layout}, which the paper's protocol does not cover: "
                f'unpack {self.archives}, or use the standard protocol'
            )
        return listing

    def label_table(self) -> LabelTable:
        classes = tuple(self._metainfo['classes'])
        return LabelTable(self.listing.layout.table, self.protocol, classes)

    def sample(self, name: str) -> Sample:
        """A dataset whose labels are not PNGs of ids overrides this."""
        label = IdLabel(Path(self.listing.labels[name]), self.table)
        return Sample(Path(self.listing.images[name]), label)

    def subset_of(self, name: str) -> str:
        return name.partition('/')[0] if '{subset}' in self.listing.layout.images else ''

    def find_listing(self) -> LayoutListing:
        """The files of the first layout that pairs any."""
        if not self.root.is_dir():
            raise FileNotFoundError(
                f'there is no folder {self.root} for {type(self).__name__}: unpack '
                f'{self.archives} there, or name another folder with --data-root or as NAME=DIR'
            )
        failed = []
        for listing in self.listings(Directories(), self.root, self.split, self.subset):
            if listing and listing.copies:
                raise InputError(
                    f'{self.root} holds {type(self).__name__} more than once '
                    f'({some(listing.copies)}): name one copy'
                )
            if listing:
                return listing
            failed.append(listing)
        raise InputError(self._explain(failed))

    @classmethod
    def listings(
        cls, directories: Directories, root: Path, split: str, subset: str | None = None
    ) -> Iterator[LayoutListing]:
        """Yield what each layout finds."""
        for layout in cls.layouts:
            if not subset or '{subset}' in layout.images:
                name = cls.split_names.get(split, split)
                yield layout.find(directories, root, name, [subset] if subset else cls.subsets)

    def _explain(self, failed: list[LayoutListing]) -> str:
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
        own = type(self).splits_in(self.root)
        others = [
            kind.__name__ for kind in BY_NAME.values() if not own and kind.splits_in(self.root)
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
        top, root = Directories(), str(self.root)
        held = some(sorted(top.subfolders(root) + top.files(root)), 8) or 'nothing'
        return (
            f'{self.root} has no labelled {self.split} images of {name}.\n'
            f'  Expected: {images} with {labels}\n'
            f'  Found: {" and ".join(counts)}; the folder holds {held}\n'
            f'  {cure}'
        )

    @classmethod
    def splits_in(cls, root: Path) -> list[str]:
        directories = Directories()
        return [split for split in SPLITS if any(cls.listings(directories, root, split))]


class StreetScenes(LayoutDataset):
    """A dataset whose labels are mapped to Cityscapes' classes."""

    METAINFO = CityscapesDataset.METAINFO
