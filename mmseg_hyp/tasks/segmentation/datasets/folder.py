"""A user's own images and labels."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmseg.registry import DATASETS

from mmseg_hyp.data.checking import Findings
from mmseg_hyp.data.folders import detect_format
from mmseg_hyp.data.folders.base import UNSPLIT
from mmseg_hyp.data.folders.classes import TrainedClasses, resolve_classes
from mmseg_hyp.data.folders.groups import describe_groups, for_selection, require_values_below
from mmseg_hyp.data.folders.history import TrainingRecord
from mmseg_hyp.data.label_tables import IGNORED, MAX_CLASSES, LabelTable
from mmseg_hyp.data.layouts import Listing
from mmseg_hyp.data.samples import Sample
from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.hierarchy import HierarchySource, name_key
from mmseg_hyp.hierarchy.colours import distinct_colours
from mmseg_hyp.hierarchy.group_labels import GroupLabels
from mmseg_hyp.tasks.segmentation.datasets.paired import BY_NAME, SPLITS, PairedDataset, class_names

_LOGGER = logging.getLogger(__name__)
#: The pairs of each split by which a folder is recognised later.
_RECORDED_PAIRS = 4


@DATASETS.register_module()
class Folder(PairedDataset):
    """A folder of images and masks, or a labelling tool's export, as in ``docs/own-data.md``.

    Args:
        data_root: The folder.
        split: As for ``PairedDataset``, or ``'all'`` for a folder that has no splits.
        *arguments: As for ``PairedDataset``.
        hierarchy: A preset or a YAML file, in place of the folder's ``hierarchy.yaml``.
        default_hierarchy: Stands in for that file if the folder has none.
        model: The classes of a trained model, with which the folder's are matched by name.
        earlier_training: Gives the ids their meaning, if it was a training on this folder.
        is_domain: Without a ``split``, take all of a folder that has no splits, unless ``model``
            was trained on it.
        default_split: The split to take otherwise, in place of the one that tests report.
        **settings: As for ``PairedDataset``.

    Attributes:
        classes: What the labels mean.
        groups: The labels that stand for groups of the hierarchy.
    """

    splits = (*SPLITS, UNSPLIT)
    reported_split = 'test'

    def __init__(
        self,
        data_root: str | os.PathLike[str],
        split: str | None = None,
        *arguments: Any,
        hierarchy: HierarchySource | None = None,
        default_hierarchy: HierarchySource | None = None,
        model: TrainedClasses | None = None,
        earlier_training: TrainingRecord | None = None,
        is_domain: bool = False,
        default_split: str | None = None,
        **settings: Any,
    ) -> None:
        root = Path(data_root).expanduser()
        self.format = detect_format(root)
        metainfo = dict(settings.pop('metainfo', None) or {})
        self.classes = resolve_classes(
            root,
            self.format,
            hierarchy,
            default_hierarchy,
            model,
            earlier_training,
            'classes' in metainfo,
            class_names(settings.get('unknown', ())),
        )
        self.notes = list(self.classes.notes)
        if is_domain and not split and self.format.undivided:
            record = model.record if model else None
            if not record or not record.has_images_of(
                root, self.format.stored(self.format.undivided).images
            ):
                split = UNSPLIT
        split = split or default_split
        names = self.classes.hierarchy.classes
        metainfo.setdefault('palette', distinct_colours(len(metainfo.setdefault('classes', names))))
        self.groups = self._find_groups(root, metainfo['classes'])
        super().__init__(root, split, *arguments, metainfo=metainfo, **settings)

    def _find_groups(self, root: Path, classes: Sequence[str]) -> GroupLabels:
        """Return the group labels, and note how they are read."""
        named = self.classes.groups
        groups = for_selection(named, self.classes.hierarchy, classes)
        require_values_below(MAX_CLASSES, groups, str(root))
        notes = []
        if groups:
            notes.append(f'These labels of {root} are groups: {describe_groups(groups, classes)}')
        kept = {group.name for group in groups}
        if dropped := [group.name for group in named if group.name not in kept]:
            notes.append(
                f'The group labels {", ".join(dropped)} of {root} are ignored, as metainfo leaves '
                'out some of their classes'
            )
        self.notes = [*self.notes, *notes]
        return groups

    def list_files(self) -> Listing:
        listing, remark = self.format.listing(self.split)
        if self.split == 'test' and not listing and self.format.stored('val'):
            _LOGGER.warning(f'{self.root} has no labelled test split, so its val split is scored')
            self.split = 'val'
            listing, remark = self.format.listing(self.split)
        self.layout = ', '.join(filter(None, [self.format.name, remark]))
        if not listing:
            raise InputError(self._explain(listing))
        return listing

    def _explain(self, listing: Listing) -> str:
        undivided = self.format.undivided
        whole = self.format.stored(undivided) if undivided else listing
        if whole:
            advice = (
                f'Its {len(whole.paired)} images are divided by a hash of their names, and none '
                'fell to this split: add images, or divide them into train and val yourself.'
            )
        elif whole.images or whole.labels or any(whole.unused.values()):
            found = {'images': [*whole.images.values()], 'labels': [*whole.labels.values()]}
            counts = [
                f'{len(files)} {kind.replace("_", " ")}'
                + (f' ({abbreviate(sorted(files), 2)})' if files else '')
                for kind, files in {**found, **whole.unused}.items()
                if files or kind in found
            ]
            advice = (
                f'Found: {"; ".join(counts)}. A label needs the name and the subfolder of its '
                'image, and a mask must be a PNG, TIFF or BMP. For other names, layout.yaml '
                'gives the patterns: see docs/own-data.md.'
            )
        else:
            present = [split for split in SPLITS if self.format.stored(split)]
            advice = f'Add one, or use a split that is here: {", ".join(present) or "none"}.'
        return f'{self.root} ({self.format.name}) has no labelled {self.split} images.\n  {advice}'

    def label_table(self) -> LabelTable:
        # A group that is ignored must not be read as the class of the same name.
        kept = {group.name for group in self.groups}
        ignored = {name_key(group.name) for group in self.classes.groups if group.name not in kept}
        rows = tuple(
            (value, '' if name_key(name) in ignored else name)
            for value, name in {IGNORED: '', **self.classes.table.names}.items()
        )
        return LabelTable('class', 'standard', tuple(self._metainfo['classes']), rows, self.groups)

    def sample(self, name: str) -> Sample:
        label = self.format.label(name, self.listing.labels[name], self.table, self.classes.table)
        return Sample(Path(self.listing.images[name]), label)

    def files_at(self, index: int) -> Sequence[str]:
        name = self.data_list[index]
        return self.listing.images[name], self.listing.labels[name]

    @property
    def meaning(self) -> str:
        return f'{super().meaning} {dataclasses.astuple(self.classes.table)}'

    @classmethod
    def splits_in(cls, root: Path) -> list[str]:
        try:
            data = detect_format(root)
            return [split for split in SPLITS if data.listing(split)[0]]
        except (InputError, OSError):
            return []

    def label_problems(self, findings: Findings) -> list[str]:
        present = np.flatnonzero(findings.pixels[:IGNORED])
        if len(present) == 1 and not self._metainfo.get('marked_classes'):
            return [self._only_one_label(int(present[0]), findings.pixels)]
        return super().label_problems(findings) or self._black_and_white_problems(findings)

    def _black_and_white_problems(self, findings: Findings) -> list[str]:
        """Find masks of 0 and 255 among masks of ids that never use 255 to ignore a pixel."""
        names, label_names = self.classes.table.names, self.label_names
        if self.format.has_shapes or IGNORED in names or '' in names.values():
            return []
        if len(findings.beside_ignored) != 1:
            return []
        ((others, path),) = findings.beside_ignored.items()
        if [name_key(label_names[other]) for other in others] != [name_key(names.get(0, ''))]:
            return []
        return [
            f'{path} is black and white (0 and 255), while other masks hold class ids. Save it '
            'with ids, or give 255 a line in class_ids.csv, with a blank name to ignore it'
        ]

    def _only_one_label(self, value: int, pixels: np.ndarray) -> str:
        names, name = self.classes.table.names, self.label_names[value]
        kind = 'class' if value < len(self._metainfo['classes']) else 'group'
        problem = f'{self.root}: the {self.split} labels hold only one {kind}, {name!r}'
        if self.format.has_shapes:
            cause = 'If the pixels under no shape are a class, add "background" to the hierarchy'
        elif pixels[IGNORED] and IGNORED not in names and '' not in names.values():
            other = next(other for other in self.label_names.values() if other != name)
            cause = (
                'Their other pixels are 255, which means "ignore". If it is a class, write '
                f'class_ids.csv with lines such as "0,{name}" and "255,{other}"'
            )
        elif pixels[IGNORED]:
            cause = (
                'Their other pixels are ignored. If those are a class, such as "background", '
                'give it a place in the hierarchy, and a name in class_ids.csv if there is one'
            )
        else:
            cause = 'The masks may be blank, or class_ids.csv may give all their ids one name'
        return f'{problem}, so nothing can be learned or scored. {cause}'

    def training_record(self, with_samples: bool = True) -> TrainingRecord:
        """What a later command needs to give this folder's ids the meaning that they have now."""
        pairs = []
        for listing in map(self.format.stored, self.format.sources if with_samples else ()):
            names = listing.paired
            step = max(len(names) // _RECORDED_PAIRS, 1)
            pairs += [
                (listing.images[name], listing.labels[name])
                for name in names[::step][:_RECORDED_PAIRS]
            ]
        class_ids = [] if self.format.has_shapes else [*map(list, self.classes.table.names.items())]
        return TrainingRecord.of(self.root, class_ids, self.classes.listed_order, pairs)


BY_NAME['folder'] = Folder
