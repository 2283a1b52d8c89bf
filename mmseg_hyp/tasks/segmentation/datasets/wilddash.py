"""The WildDash dataset."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import ClassVar

from mmseg_hyp.data.directories import Directories
from mmseg_hyp.data.labels import PanopticLabel
from mmseg_hyp.data.layouts import ABSENT, Layout, LayoutListing
from mmseg_hyp.data.samples import Sample
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.segmentation.datasets.base import StreetScenes
from mmseg_hyp.utils.reading import read_text, reading

_PANOPTIC = Layout('WildDash 2', 'images/*.jpg', 'panoptic/*.png', 'wilddash')
_CONVERTED = Layout('WildDash 2, converted', 'images/*.jpg', 'semantic/*_labelIds.png', 'wilddash')
_VERSION_1 = tuple(
    Layout(
        'WildDash 1',
        f'{folder}/*.png',
        f'{folder}/*_labelIds.png',
        'cityscapes',
        paper=False,
        not_images=('_labelIds.png', '_instanceIds.png', '_color.png'),
    )
    for folder in ('wd_val_01', '.')
)


class WildDash(StreetScenes):
    """WildDash, version 1 or 2.

    Version 2 defines its splits in text files, and stores its labels in COCO's panoptic format.
    """

    archives = 'wd_public_v2p0.zip, with its random_split folder (or wd_val_01.zip)'
    split_names: ClassVar = {'train': 'training', 'val': 'validation'}
    layouts = (_PANOPTIC, _CONVERTED, *_VERSION_1)

    @classmethod
    def listings(
        cls, directories: Directories, root: Path, split: str, subset: str | None = None
    ) -> Iterator[LayoutListing]:
        for listing in super().listings(directories, root, split):
            # Version 1 has validation frames only, and neither version has test labels.
            if split == 'test' or (split == 'train' and listing.layout in _VERSION_1):
                listing = dataclasses.replace(listing, labels={})
            yield listing

    def find_listing(self) -> LayoutListing:
        listing = super().find_listing()
        if listing.layout in _VERSION_1:
            return listing
        first = listing.paired[0]
        # These are the folders that contain the label folder and the image folder.
        depth = first.count('/') + 1
        label_root = Path(listing.labels[first]).parents[depth]
        image_root = Path(listing.images[first]).parents[depth]
        if listing.layout == _PANOPTIC:
            self._annotation_file = label_root / 'panoptic.json'
            self._categories = _read_categories(self._annotation_file)

        name = f'random_split/{self.split_names[self.split]}.txt'
        for folder in (label_root, image_root, self.root):
            if (folder / name).is_file():
                return _restrict_to_split(listing, folder / name)
        if self.split == 'train' or (label_root / 'random_split').exists():
            raise FileNotFoundError(
                f'there is no split list {label_root / name}: unpack {self.archives}'
            )
        layout_name = f'{listing.layout.name}, every frame (no split list)'
        layout = dataclasses.replace(listing.layout, name=layout_name, paper=False)
        return dataclasses.replace(listing, layout=layout)

    def sample(self, name: str) -> Sample:
        sample = super().sample(name)
        if self.listing.layout.labels != _PANOPTIC.labels:
            return sample
        path = sample.label.path
        label = PanopticLabel(
            path, self.table, self._categories.get(path.stem), self._annotation_file
        )
        return dataclasses.replace(sample, label=label)


def _read_categories(path: Path) -> dict[str, dict[int, int]]:
    """Read the category id of each segment id, by the stem of the label file."""
    if not path.is_file():
        raise FileNotFoundError(f'there is no {path}: unpack it from the WildDash 2 archive')
    with reading(path):
        return {
            Path(frame['file_name']).stem: {
                segment['id']: segment['category_id'] for segment in frame['segments_info']
            }
            for frame in json.loads(path.read_bytes())['annotations']
        }


def _restrict_to_split(listing: LayoutListing, path: Path) -> LayoutListing:
    """Keep the frames that a split list names, with or without a folder and an extension."""
    lines = read_text(path).splitlines()
    names = {PureWindowsPath(line.strip()).stem for line in lines if line.strip()}
    images = {name: file for name, file in listing.images.items() if name in names}
    labels = {name: file for name, file in listing.labels.items() if name in names}
    absent = sorted(names - images.keys() - labels.keys())
    restricted = LayoutListing(
        images, labels, {**listing.unused, ABSENT: absent}, layout=listing.layout
    )
    if not restricted:
        raise InputError(
            f'{path} names none of the frames here: it should list one frame per line, such as '
            f'{listing.paired[0]}'
        )
    return restricted
