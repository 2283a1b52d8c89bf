"""The base classes of published datasets, which unpack in one of a few known layouts."""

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
from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.tasks.segmentation.datasets.paired import BY_NAME, SPLITS, PairedDataset


class LayoutDataset(PairedDataset):
    """A dataset that is read as its archives unpack.

    A subclass that defines ``layouts`` is registered automatically.
    """

    #: The layouts in order of preference. The first that pairs any images with labels is used.
    layouts: ClassVar[tuple[Layout, ...]]
    #: What has to be unpacked, for error messages.
    archives: ClassVar[str]
    #: The names that the dataset gives its splits, where they differ from train, val and test.
    split_names: ClassVar[dict[str, str]] = {}
    listing: LayoutListing

    def __init_subclass__(cls) -> None:
        if hasattr(cls, 'layouts'):
            BY_NAME[cls.__name__.lower()] = DATASETS.register_module(module=cls)

    def list_files(self) -> LayoutListing:
        """Find the images and labels, and check that the protocol supports their layout."""
        listing = self.find_listing()
        self.layout = listing.layout.name
        if self.protocol == 'paper' and not listing.layout.paper:
            raise InputError(
                f"{self.root} holds {self.layout}, which the paper's protocol does not cover: "
                f'unpack {self.archives}, or use the standard protocol'
            )
        return listing

    def label_table(self) -> LabelTable:
        """Return the table that maps the ids in the label files to classes."""
        classes = tuple(self._metainfo['classes'])
        return LabelTable(self.listing.layout.table, self.protocol, classes)

    def sample(self, name: str) -> Sample:
        """Return the sample with this name. Override this if the labels are not PNGs of ids."""
        label = IdLabel(Path(self.listing.labels[name]), self.table)
        return Sample(Path(self.listing.images[name]), label)

    def subset_of(self, name: str) -> str:
        """Return the subset that a sample belongs to, or ``''`` if the layout has no subsets."""
        return name.partition('/')[0] if '{subset}' in self.listing.layout.images else ''

    def find_listing(self) -> LayoutListing:
        """Return the files of the first layout that pairs any images with labels."""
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
                    f'({abbreviate(listing.copies)}): name one copy'
                )
            if listing:
                return listing
            failed.append(listing)
        raise InputError(self._not_found_message(failed))

    @classmethod
    def listings(
        cls, directories: Directories, root: Path, split: str, subset: str | None = None
    ) -> Iterator[LayoutListing]:
        """Yield the files that each layout finds below ``root`` for a split and a subset."""
        for layout in cls.layouts:
            if not subset or '{subset}' in layout.images:
                name = cls.split_names.get(split, split)
                yield layout.find(directories, root, name, [subset] if subset else cls.subsets)

    def _not_found_message(self, failed: list[LayoutListing]) -> str:
        """Describe what the closest layout expected, what was found, and what to do about it."""
        name = type(self).__name__
        closest = max(failed, key=lambda listing: bool(listing.images) + bool(listing.labels))
        split = self.split_names.get(self.split, self.split)
        subset = self.subset or f'<{"|".join(self.subsets)}>'
        images = closest.layout.images.format(split=split, subset=subset)
        labels = closest.layout.labels.format(split=split, subset=subset)
        counts = []
        for kind, files in (('images', closest.images), ('labels', closest.labels)):
            example = f' (one is {min(files.values())})' if files else ''
            counts.append(f'{len(files)} such {kind}{example}')
        directories, root = Directories(), str(self.root)
        contents = abbreviate(sorted(directories.subfolders(root) + directories.files(root)), 8)
        return (
            f'{self.root} has no labelled {self.split} images of {name}.\n'
            f'  Expected: {images} with {labels}\n'
            f'  Found: {" and ".join(counts)}; the folder holds {contents or "nothing"}\n'
            f'  {self._suggest_fix()}'
        )

    def _suggest_fix(self) -> str:
        """Suggest another dataset, split or subset, depending on what the folder holds."""
        available_splits = self.splits_in(self.root)
        if not available_splits:
            others = [other.__name__ for other in BY_NAME.values() if other.splits_in(self.root)]
            if others:
                names = ' or '.join(others)
                return f'This looks like {names}: name that dataset, or another folder.'
        if self.split == 'test' and self.reported_split != 'test':
            return f'{type(self).__name__} does not publish its test labels: use the val split.'
        fix = f'Unpack {self.archives} into this folder.'
        if self.split in available_splits:
            fix += f' Or leave out {self.subset}: other subsets are here.'
        elif available_splits:
            fix += f' Or use a split that is here: {", ".join(available_splits)}.'
        return fix

    @classmethod
    def splits_in(cls, root: Path) -> list[str]:
        """Return the splits of this dataset that have labelled images below ``root``."""
        directories = Directories()
        return [split for split in SPLITS if any(cls.listings(directories, root, split))]


class StreetScenes(LayoutDataset):
    """A dataset whose labels are mapped to Cityscapes' classes."""

    METAINFO = CityscapesDataset.METAINFO
