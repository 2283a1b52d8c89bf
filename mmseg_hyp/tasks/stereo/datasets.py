"""Stereo datasets (Scene Flow, KITTI, Middlebury, generated planes) and their pipeline step."""

import dataclasses
import hashlib
import logging
import math
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from mmengine.dataset import BaseDataset
from mmseg.registry import DATASETS, TRANSFORMS

from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.rbc.stereo import check_sizes, read_disparity
from mmseg_hyp.tasks.stereo import layouts, middlebury
from mmseg_hyp.tasks.stereo.layouts import Pair
from mmseg_hyp.tasks.stereo.scenes import generate_pair
from mmseg_hyp.utils.files import unique_depth

_LOGGER = logging.getLogger(__name__)
#: KITTI has no validation split. PSMNet trains on this many pairs and validates on the rest.
_KITTI_TRAINING_PAIRS = 160
#: A checkpoint records at most this many pairs of each dataset that it was trained on.
_RECORDED_PAIRS = 2000


@TRANSFORMS.register_module()
class PackPair:
    """Pack a stereo pair for the model, and optionally take a random crop of it.

    Args:
        crop_size: The height and width of the crop, in pixels. By default the whole pair is used. A
            smaller pair is padded with black pixels of unknown disparity.
    """

    def __init__(self, crop_size: Sequence[int] | None = None) -> None:
        self.crop_size = crop_size

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        views, truth = results['views'], results['truth']
        if self.crop_size:
            height, width = truth.shape
            crop_height, crop_width = self.crop_size
            top = np.random.randint(max(height - crop_height, 0) + 1)
            left = np.random.randint(max(width - crop_width, 0) + 1)
            rows, columns = slice(top, top + crop_height), slice(left, left + crop_width)
            padding = [(0, max(crop_height - height, 0)), (0, max(crop_width - width, 0))]
            views = np.pad(views[:, rows, columns], [(0, 0), *padding, (0, 0)])
            truth = np.pad(truth[rows, columns], padding, constant_values=np.nan)
        return {
            'inputs': torch.from_numpy(views).permute(0, 3, 1, 2),
            'data_samples': {'truth': torch.from_numpy(truth), 'img_path': results['img_path']},
        }


class StereoDataset(BaseDataset):
    """The base class of stereo datasets, which are read as their archives unpack.

    A subclass implements :meth:`find_pairs`.

    Args:
        data_root: The folder that the archives were unpacked in.
        split: One of ``splits``. The default is the first.
        subset: One of ``subsets``.
        trained_on: Identifies the pairs that the model to be scored was trained on. Without a
            ``split``, a dataset that has any of them takes its ``held_out_split``.
        **settings: Arguments of ``BaseDataset``, such as ``pipeline``.

    Attributes:
        left_out: The files that are not used, by the reason.
        notes: What was decided on the user's behalf.
        trained_pairs: How many of its pairs the model was trained on.
    """

    splits: ClassVar[tuple[str, ...]]
    subsets: ClassVar[tuple[str, ...]] = ()
    #: The split that is scored by default for a model that was trained on this dataset.
    held_out_split = 'test'
    #: What the folder should hold, for error messages.
    expected: ClassVar[str] = ''
    #: Disparities from this value up count as unknown.
    limit: ClassVar[float] = math.inf
    #: Whether its files are as their authors published them, so that a user cannot correct one.
    is_published: ClassVar[bool] = True
    #: How many pairs are read whole before a run. Of the others, only the headers are read.
    inspected_pairs: ClassVar[float] = math.inf
    #: The keys of ``left_out`` that ``check_dataset`` does not count as problems.
    harmless_reasons: ClassVar[tuple[str, ...]] = ()
    #: Whether views and labels are compared with each other before a run.
    checks_views = True

    def __init__(
        self,
        data_root: str | os.PathLike[str] = '',
        split: str | None = None,
        subset: str | None = None,
        trained_on: Collection[str] = (),
        **settings: Any,
    ) -> None:
        self.root = Path(data_root).expanduser()
        self.split = split or self.default_split()
        self.subset, self.trained_on = subset, frozenset(trained_on)
        self.is_split_named = bool(split)
        self.left_out: dict[str, list[str]] = {}
        self.notes: list[str] = []
        self.trained_pairs = 0
        self.layout = f'{type(self).__name__} {subset}' if subset else type(self).__name__
        for kind, given, known in (('split', split, self.splits), ('subset', subset, self.subsets)):
            if given and given not in known:
                raise InputError(
                    f'{type(self).__name__} has no {kind} {given!r} with disparities (it has '
                    f'{", ".join(known) or "none"}): name it as NAME[/SUBSET][:SPLIT]=DIR'
                )
        super().__init__(**settings)

    def default_split(self) -> str:
        return self.splits[0]

    def find_pairs(self) -> list[Pair]:
        """List the pairs of the chosen split and subset, including those without disparities."""
        raise NotImplementedError

    def load_data_list(self) -> list[dict[str, Any]]:
        if not self.root.is_dir():
            raise FileNotFoundError(f'there is no folder {self.root}, for {self.expected}')
        pairs = self._usable_pairs()
        if self.trained_on:
            pairs = self._apart_from_training(pairs)
        for reason, files in self.left_out.items():
            if files:
                count = f'{len(files)} {reason.replace("_", " ")}'
                _LOGGER.warning(f'{self.root}: left out {count}: {abbreviate(files)}')
        for note in self.notes:
            _LOGGER.warning(f'{self.root}: {note}')
        self.description = {
            'folder': str(self.root),
            'split': self.split,
            'layout': self.layout,
            'left_out': {reason: len(files) for reason, files in self.left_out.items()},
            'notes': self.notes,
        }
        self._metainfo['name_depth'] = unique_depth([str(pair.left) for pair in pairs])
        return [
            {
                'pair': pair,
                'img_path': str(pair.left),
                'seg_map_path': str(pair.disparity),
                'sequence': pair.scene,
            }
            for pair in pairs
        ]

    def _usable_pairs(self) -> list[Pair]:
        self.left_out = {}
        pairs = self.find_pairs()
        usable = [pair for pair in pairs if pair.disparity]
        if not usable:
            hint = self._suggest_other_dataset() or f'Expected: {self.expected}'
            raise InputError(
                f'{self.root} has no pairs of {self.layout} with their disparities, in the split '
                f'{self.split!r}. {hint}'
            )
        unlabelled = [str(pair.left) for pair in pairs if not pair.disparity]
        self.left_out.setdefault('pairs_without_usable_disparities', []).extend(unlabelled)
        return usable

    def _apart_from_training(self, pairs: list[Pair]) -> list[Pair]:
        """Keep the training pairs out of a default split, and count them in a named one."""
        trained = self._trained_among(pairs)
        if trained and self.is_split_named:
            self.trained_pairs = len(trained)
            self.notes.append(
                f'The model was trained on {len(trained)} of these {len(pairs)} pairs, so their '
                'scores flatter it.'
            )
        if not trained or self.is_split_named:
            return pairs

        refusal = InputError(
            f'the model was trained on the pairs in {self.root}, and none is held out there: test '
            f'on other pairs, or name the split, as in NAME:{self.split}=DIR, to score them anyway'
        )
        if self.split != self.held_out_split:
            self.split = self.held_out_split
            try:
                pairs = self._usable_pairs()
            except InputError as error:
                raise InputError(f'{refusal}\n  {error}') from None
            trained = self._trained_among(pairs)
            self.notes.append(
                f'The model was trained on some of these pairs, so only the {self.split} split is '
                'scored.'
            )
        if len(trained) == len(pairs):
            raise refusal
        self.left_out['pairs_used_for_training'] = sorted(str(pair.left) for pair in trained)
        return [pair for pair in pairs if pair not in trained]

    def _trained_among(self, pairs: Sequence[Pair]) -> set[Pair]:
        return {pair for pair in pairs if self.identify(pair) & self.trained_on}

    def identify(self, pair: Pair) -> set[str]:
        """Identify a pair by its files and, unless the dataset is huge, by its pixels."""
        identifiers = pair.identifiers()
        if self.inspected_pairs == math.inf:
            with suppress(InputError, FileNotFoundError):  # The check of the data names it.
                pixels = ImageFormat().read(pair.left, upright=False)
                identifiers.add(hashlib.sha256(pixels.tobytes()).hexdigest()[:12])
        return identifiers

    def identify_pairs(self) -> set[str]:
        """Identify the pairs for ``trained_on``, or a sample of them if they are many."""
        if getattr(self, 'is_generated', False):
            return set()
        indices = range(0, len(self), math.ceil(len(self) / _RECORDED_PAIRS))
        pairs = filter(None, (self.get_data_info(index).get('pair') for index in indices))
        return {identifier for pair in pairs for identifier in self.identify(pair)}

    def _suggest_other_dataset(self) -> str | None:
        """Return a hint for an error message if the folder holds another dataset or split."""
        found = {f'kitti{year}:all': layouts.kitti_pairs(self.root, year) for year in layouts.KITTI}
        for split in SceneFlow.splits:
            passes = layouts.scene_flow_pairs(self.root, split == 'test').values()
            found[f'sceneflow:{split}'] = [pair for pairs in passes for pair in pairs]
        names = [name for name, pairs in found.items() if any(pair.disparity for pair in pairs)]
        return f'It holds {" and ".join(names)}: name that, or another folder' if names else None

    def load_pair(self, info: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """Load both RGB views (2, H, W, 3) and the left view's disparities (H, W) in pixels."""
        pair = info['pair']
        check_sizes(pair.left, pair.right, pair.disparity)
        views = np.stack(
            [ImageFormat().read(view, upright=False) for view in (pair.left, pair.right)]
        )
        return views, read_disparity(pair.disparity, pair.scale)

    def prepare_data(self, idx: int) -> Any:
        """Load a pair, set its invalid disparities to NaN, and pass it through the pipeline."""
        info = self.get_data_info(idx)
        info['views'], truth = self.load_pair(info)
        info['truth'] = np.where((truth > 0) & (truth < self.limit), truth, np.float32('nan'))
        return self.pipeline(info)

    def find_problems(self, indices: range) -> Iterator[str]:
        """Yield a message for each pair in ``indices`` whose files are missing or invalid.

        Only the headers are read. ``checks.inspect`` reads on.
        """
        for index in indices:
            pair = self.get_data_info(index).get('pair')
            if pair is None:  # a generated pair has no files
                continue
            try:
                check_sizes(pair.left, pair.right, pair.disparity)
            except (InputError, FileNotFoundError) as error:
                yield str(error)


class SceneFlow(StereoDataset):
    """The Scene Flow dataset.

    The ``test`` split is that of FlyingThings3D. The ``train`` split is the rest of FlyingThings3D,
    with Monkaa and Driving. The subset is the rendering pass. Its default is ``clean``, or
    ``final`` if only that pass is present.
    """

    splits = ('test', 'train')
    subsets = ('clean', 'final')
    limit = 192
    inspected_pairs = 100
    has_training_split = True
    expected = 'frames_cleanpass/ or frames_finalpass/, and disparity/, each with .../left/ below'

    def find_pairs(self) -> list[Pair]:
        passes = layouts.scene_flow_pairs(self.root, self.split == 'test')
        chosen = self.subset or next((name for name in passes if passes[name]), 'clean')
        self.layout = f'Scene Flow, {chosen} pass'
        return passes[chosen]


class KITTI2015(StereoDataset):
    """The KITTI 2015 stereo dataset.

    The ``train`` split is the first 160 pairs, and ``val`` is the rest. The subset ``noc`` leaves
    out occluded pixels.
    """

    splits = ('all', 'train', 'val')
    subsets = ('noc',)
    held_out_split = 'val'
    year = 2015
    expected = 'training/image_2, image_3 and disp_occ_0 (or disp_noc_0), from data_scene_flow.zip'

    def find_pairs(self) -> list[Pair]:
        pairs = layouts.kitti_pairs(self.root, self.year, occluded=not self.subset)
        if self.split == 'train':
            return [pair for pair in pairs if _frame_number(pair) < _KITTI_TRAINING_PAIRS]
        if self.split == 'val':
            return [pair for pair in pairs if _frame_number(pair) >= _KITTI_TRAINING_PAIRS]
        return pairs


def _frame_number(pair: Pair) -> int:
    return int(pair.left.name.partition('_')[0])


class KITTI2012(KITTI2015):
    """The KITTI 2012 stereo dataset, with the same splits and subsets as :class:`KITTI2015`."""

    year = 2012
    expected = 'training/colored_0, colored_1 and disp_occ (or disp_noc), from data_stereo_flow.zip'


class Middlebury(StereoDataset):
    """The Middlebury stereo datasets, of any releases and sizes in one folder.

    The splits divide the scenes, as ``docs/stereo-data.md`` lists them. A subset takes the scenes
    of one size. A scene that is present in several forms counts once, at its smallest size.
    """

    splits = ('all', 'train', 'val', 'test')
    subsets = tuple(middlebury.SIZES)
    harmless_reasons = ('scenes_of_another_size', 'other_forms_of_a_scene')
    has_training_split = True
    expected = (
        'a folder for each scene, with two views and disp0GT.pfm, disp0.pfm, disp1.png, disp2.png '
        'or disp2.pgm. The train and val splits need scenes of 2001, 2005 or 2006'
    )

    def find_pairs(self) -> list[Pair]:
        scenes, left_out = middlebury.find_scenes(self.root, self.subset)
        for reason, others in left_out.items():
            self.left_out[reason] = [
                str(other.folder) for other in others if self.split in ('all', other.split)
            ]
        return [
            dataclasses.replace(
                scene.pair,
                scene=scene.family,
                published_as=f'middlebury/{scene.family}' if scene.name else '',
            )
            for scene in middlebury.in_split(scenes, self.split)
        ]


class Planes(StereoDataset):
    """Synthetic scenes with occlusion edges, which are generated from a seed when they are loaded.

    Each split has different scenes.

    Args:
        size: The height and width, in pixels.
        max_disparity: The largest disparity, in pixels.
        count: The number of pairs. The default is 100,000 for training, and 100 for the other
            splits.
        **settings: Arguments of :class:`StereoDataset`. No folder is read.
    """

    splits = ('test', 'train', 'val')
    is_generated = True
    inspected_pairs = 8
    checks_views = False
    has_training_split = True

    def __init__(
        self,
        size: Sequence[int] = (128, 256),
        max_disparity: float = 60,
        count: int | None = None,
        **settings: Any,
    ) -> None:
        self.shape, self.max_disparity, self.count = (size[0], size[1]), max_disparity, count
        super().__init__(**settings)

    def load_data_list(self) -> list[dict[str, Any]]:
        height, width = self.shape
        self.description = {'split': self.split, 'layout': f'generated, {width}x{height}'}
        split_seed = (self.splits.index(self.split), *self.shape, int(self.max_disparity))
        default_count = 100_000 if self.split == 'train' else 100
        return [
            {'img_path': f'planes_{self.split}_{index:05}', 'seed': (*split_seed, index)}
            for index in range(self.count or default_count)
        ]

    def load_pair(self, info: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        return generate_pair(info['seed'], self.shape, self.max_disparity)


#: Each dataset, by its name on the command line.
BY_NAME: dict[str, type[StereoDataset]] = {
    dataset.__name__.lower(): DATASETS.register_module(module=dataset)
    for dataset in (SceneFlow, KITTI2012, KITTI2015, Middlebury, Planes)
}
