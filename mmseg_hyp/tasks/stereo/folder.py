"""A user's own stereo pairs."""

import difflib
import os
from pathlib import Path
from typing import Any

from mmseg.registry import DATASETS

from mmseg_hyp.data.folders.base import SPLIT_NAMES, UNSPLIT
from mmseg_hyp.data.folders.stereo import detect_stereo_format
from mmseg_hyp.data.layouts import Listing
from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.tasks.stereo.datasets import BY_NAME, StereoDataset
from mmseg_hyp.tasks.stereo.layouts import Pair

_REASONS = {
    'images_without_label': 'pairs_without_usable_disparities',
    'labels_without_image': 'disparities_without_a_pair',
}


@DATASETS.register_module()
class StereoFolder(StereoDataset):
    """A folder of left views, right views and disparities, as in ``docs/stereo-data.md``.

    Args:
        data_root: The folder.
        split: ``'train'``, ``'val'`` or ``'test'``, or ``'all'`` for a folder that has no splits.
        scale: The stored value of a disparity of one pixel, in place of that in ``layout.yaml``.
        is_domain: Without a ``split``, take all of a folder that has no splits, unless the model
            was trained on it.
        default_split: The split to take otherwise.
        **settings: Arguments of ``StereoDataset``.
    """

    splits = ('test', 'train', 'val', UNSPLIT)
    has_training_split = True
    is_published = False

    def __init__(
        self,
        data_root: str | os.PathLike[str],
        split: str | None = None,
        *,
        scale: float | None = None,
        is_domain: bool = False,
        default_split: str = 'test',
        **settings: Any,
    ) -> None:
        self.format = detect_stereo_format(Path(data_root).expanduser())
        self.scale = self.format.settings.scale if scale is None else scale
        self.checks_views = self.format.settings.check_views
        self.held_out_split = default_split
        self._default_split = UNSPLIT if is_domain and self.format.undivided else default_split
        super().__init__(data_root, split, **settings)

    def default_split(self) -> str:
        return self._default_split

    def find_pairs(self) -> list[Pair]:
        listing, remark = self.format.listing(self.split)
        if self.split == 'test' and not listing and self.format.stored('val'):
            self.notes.append('There is no labelled test split, so the val split is scored.')
            self.split = 'val'
            listing, remark = self.format.listing(self.split)
        name = 'layout.yaml' if self.format.settings.patterns else self.format.name
        self.layout = ', '.join(filter(None, [name, remark]))
        if not listing:
            raise InputError(
                f'{self.root} has no {self.split} pairs with disparities.\n  {self._explain()}'
            )
        self.left_out.update(_left_out(listing))
        lefts = [listing.images[name] for name in listing.paired]
        labels = [listing.labels[name] for name in listing.paired]
        return [
            Pair(Path(left), Path(self.format.right_of[left]), Path(label), self.scale)
            for left, label in zip(lefts, labels, strict=True)
        ]

    def _explain(self) -> str:
        source = self.format.undivided or self.split
        whole = self.format.stored(source)
        if whole:
            return (
                f'Its {len(whole.paired)} pairs are divided by a hash of their names, and none '
                'fell to this split: add pairs, or divide them into train and val yourself.'
            )
        if source not in self.format.sources:
            present = [split for split in SPLIT_NAMES if self.format.stored(split)]
            return f'Add that split, or use one that is here: {", ".join(present) or "none"}.'
        counts = [
            f'{len(files)} {reason.replace("_", " ")} ({abbreviate(files, 2)})'
            for reason, files in _left_out(whole).items()
        ]
        return (
            f'Found: {"; ".join(counts)}. The files of a pair need one name, apart from the words '
            'left, right and disparity. Disparities are PFM, PNG, TIFF, .npy or .npz files. For '
            'other names, layout.yaml gives the patterns: see docs/stereo-data.md.'
        )


def _left_out(listing: Listing) -> dict[str, list[str]]:
    reasons = listing.left_out.items()
    return {_REASONS.get(reason, reason): files for reason, files in reasons if files}


def own_domain(name: str, folder: str | None) -> dict[str, Any] | None:
    """Return the settings of ``--domains NAME=DIR``, unless it names a published dataset."""
    published = [known for known, dataset in BY_NAME.items() if dataset.is_published]
    if not folder or name.lower() in published:
        return None
    if difflib.get_close_matches(name.lower(), published, n=1, cutoff=0.7):  # perhaps misspelled
        try:
            if not detect_stereo_format(Path(folder).expanduser()).has_pairs:
                return None
        except (InputError, FileNotFoundError):
            return None
    return {'type': 'StereoFolder', 'data_root': folder, 'is_domain': True}


BY_NAME['stereofolder'] = StereoFolder
