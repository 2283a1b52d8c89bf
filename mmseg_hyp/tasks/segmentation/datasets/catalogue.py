"""The published street scene datasets.

``docs/data.md`` shows each layout, and gives the source of each label mapping.
"""

import dataclasses
import filecmp
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from mmseg_hyp.data.labels import MaskedLabel, PolygonLabel
from mmseg_hyp.data.layouts import Layout, LayoutListing
from mmseg_hyp.data.samples import Sample
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.segmentation.datasets.base import StreetScenes

_LEFT_IMAGES = 'leftImg8bit/{split}/*_leftImg8bit.png'
_CITYSCAPES_FRAME = re.compile(r'[a-z]_\d{6}_\d{6}$')
_FINE = 'gtFine/{split}/*_gtFine_'


class Cityscapes(StreetScenes):
    """Cityscapes, with its fine annotations."""

    archives = 'leftImg8bit_trainvaltest.zip and gtFine_trainvaltest.zip'
    layouts = (
        Layout('Cityscapes, labelIds', _LEFT_IMAGES, _FINE + 'labelIds.png', 'cityscapes'),
        Layout('Cityscapes, labelTrainIds', _LEFT_IMAGES, _FINE + 'labelTrainIds.png', 'train_ids'),
    )


class CamVid(StreetScenes):
    """CamVid, in SegNet's version with 11 classes."""

    archives = "SegNet's version of CamVid"
    layouts = (Layout('CamVid, 11 classes', '{split}/*.png', '{split}annot/*.png', 'camvid'),)
    # The val split is not independent: it is part of a video that also provides training frames.
    reported_split = 'test'

    def get_data_info(self, idx: int) -> dict[str, Any]:
        info = super().get_data_info(idx)
        video, _, frame = Path(info['img_path']).stem.partition('_')
        return {**info, 'sequence': video if frame else ''}


class Mapillary(StreetScenes):
    """Mapillary Vistas, with the labels of version 1.2 or 2.0."""

    archives = 'the Mapillary Vistas archive, with its v1.2 labels'
    split_names: ClassVar = {'train': 'training', 'val': 'validation', 'test': 'testing'}
    layouts = tuple(
        Layout(
            name, '{split}/images/*.jpg', labels, f'mapillary_{version}', paper=version == 'v1.2'
        )
        for name, labels, version in (
            ('Mapillary Vistas v1.2', '{split}/v1.2/labels/*.png', 'v1.2'),
            ('Mapillary Vistas v1.2, older archive', '{split}/labels/*.png', 'v1.2'),
            ('Mapillary Vistas v2.0', '{split}/v2.0/labels/*.png', 'v2.0'),
        )
    )

    def sample(self, name: str) -> Sample:
        sample = super().sample(name)
        return dataclasses.replace(sample, halved=self.protocol == 'paper')


def _without_cityscapes_frames(files: Mapping[str, str]) -> dict[str, str]:
    return {name: path for name, path in files.items() if not _CITYSCAPES_FRAME.search(name)}


class IDD(StreetScenes):
    """The India Driving Dataset, with polygon labels or labels converted to Cityscapes' ids."""

    archives = 'idd-segmentation.tar.gz, idd-20k-II.tar.gz or both (IDD Lite has other classes)'
    layouts = tuple(
        Layout(name, _LEFT_IMAGES, _FINE + ending, table, paper=table == 'idd', in_parts=True)
        for name, ending, table in (
            ('IDD, polygons', 'polygons.json', 'idd'),
            ('IDD, csTrainIds', 'labelcsTrainIds.png', 'train_ids'),
        )
    )

    def find_listing(self) -> LayoutListing:
        listing = super().find_listing()
        # Cityscapes has polygons at the same paths, under much the same class names.
        images = _without_cityscapes_frames(listing.images)
        labels = _without_cityscapes_frames(listing.labels)
        idd_listing = dataclasses.replace(listing, images=images, labels=labels)
        if not idd_listing:
            example = Path(listing.images[listing.paired[0]]).name
            raise InputError(
                f'{self.root} looks like Cityscapes ({example}), '
                'where IDD has names like 005506_leftImg8bit.png: name that dataset, or another '
                'folder'
            )
        seen: dict[tuple[str, ...], Path] = {}
        for path in map(Path, images.values()):
            first = seen.setdefault(path.parts[-2:], path)
            if first != path and filecmp.cmp(first, path):
                raise InputError(
                    f'{self.root} holds IDD more than once ({first} and {path}): name one copy'
                )
        return idd_listing

    def sample(self, name: str) -> Sample:
        sample = super().sample(name)
        if self.listing.layout.table != 'idd':
            return sample
        return dataclasses.replace(sample, label=PolygonLabel(sample.label.path, self.table))


class ACDC(StreetScenes):
    """The Adverse Conditions Dataset with Correspondences. Each condition is a subset."""

    archives = 'rgb_anon_trainvaltest.zip and gt_trainval.zip'
    subsets = ('fog', 'night', 'rain', 'snow')
    layouts = tuple(
        Layout(
            f'ACDC{form}, {ids}',
            f'rgb_anon/{folder}/*_rgb_anon.png',
            f'gt/{folder}/*_gt_{ids}.png',
            table,
        )
        for form, folder in (('', '{subset}/{split}'), (' without conditions', '{split}'))
        for ids, table in (('labelTrainIds', 'train_ids'), ('labelIds', 'cityscapes'))
    )

    def sample(self, name: str) -> Sample:
        sample = super().sample(name)
        if self.protocol != 'paper':
            return sample
        path = sample.label.path
        mask = path.with_name(f'{name.split("/")[-1]}_gt_invIds{path.suffix}')
        return dataclasses.replace(sample, label=MaskedLabel(path, self.table, mask))


class BDD100K(StreetScenes):
    """The 10,000 images of BDD100K that have semantic segmentation labels."""

    archives = 'bdd100k_images_10k.zip and bdd100k_seg_maps.zip (or the older bdd100k_seg.zip)'
    layouts = (
        Layout(
            'BDD100K',
            'images/10k/{split}/*.jpg',
            'labels/sem_seg/masks/{split}/*.png',
            'train_ids',
        ),
        Layout(
            'BDD100K, segmentation maps',
            '10k/{split}/*.jpg',
            'labels/{split}/*_train_id.png',
            'train_ids',
        ),
        Layout(
            'BDD100K, older release',
            'images/{split}/*.jpg',
            'labels/{split}/*_train_id.png',
            'train_ids',
        ),
    )
