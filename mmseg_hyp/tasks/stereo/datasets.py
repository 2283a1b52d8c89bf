"""Scene Flow, KITTI, Middlebury and generated planes, and the one step of their pipeline."""

import logging
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from mmengine.dataset import BaseDataset
from mmseg.registry import DATASETS, TRANSFORMS

from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.errors import InputError, some
from mmseg_hyp.rbc.stereo import check_sizes, read_disparity
from mmseg_hyp.tasks.stereo import layouts
from mmseg_hyp.tasks.stereo.layouts import Pair
from mmseg_hyp.tasks.stereo.scenes import draw_pair
from mmseg_hyp.utils.files import unique_depth

_LOGGER = logging.getLogger(__name__)
#: KITTI has no validation split. PSMNet trains on this many pairs and validates on the rest.
_KITTI_TRAINING_PAIRS = 160


@TRANSFORMS.register_module()
class PackPair:
    """Packs a pair for the model: whole, or a random crop of ``crop_size`` (height, width).

    A pair that is smaller than the crop is padded with black, whose disparity is unknown.
    """

    def __init__(self, crop_size: Sequence[int] | None = None) -> None:
        self.crop_size = crop_size

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        views, truth = results['views'], results['truth']
        if self.crop_size:
            sides = list(zip(truth.shape, self.crop_size, strict=True))
            starts = [np.random.randint(max(side - crop, 0) + 1) for side, crop in sides]
            rows, columns = map(slice, starts, np.add(starts, self.crop_size))
            gaps = [(0, max(crop - side, 0)) for side, crop in sides]
            views = np.pad(views[:, rows, columns], [(0, 0), *gaps, (0, 0)])
            truth = np.pad(truth[rows, columns], gaps, constant_values=np.nan)
        return {
            'inputs': torch.from_numpy(views).permute(0, 3, 1, 2),
            'data_samples': {'truth': torch.from_numpy(truth), 'img_path': results['img_path']},
        }


class StereoDataset(BaseDataset):
    """Pairs as their archives unpack. A subclass says how to find them.

    Args:
        data_root: The folder that the archives were unpacked in.
        split: One of ``splits``; by default the first.
        subset: One of ``subsets``.
        **settings: ``BaseDataset``'s arguments, such as ``pipeline``.
    """

    splits: ClassVar[tuple[str, ...]]
    subsets: ClassVar[tuple[str, ...]] = ()
    #: What the folder should hold, for error messages.
    expected: ClassVar[str] = ''
    #: Disparities from this value up count as unknown.
    limit: ClassVar[float] = math.inf

    def __init__(
        self,
        data_root: str | os.PathLike[str] = '',
        split: str | None = None,
        subset: str | None = None,
        **settings: Any,
    ) -> None:
        self.root, self.split = Path(data_root).expanduser(), split or self.splits[0]
        self.subset, self.layout = subset, ' '.join([type(self).__name__, subset or '']).strip()
        for kind, given, known in (('split', split, self.splits), ('subset', subset, self.subsets)):
            if given and given not in known:
                raise InputError(
                    f'{type(self).__name__} has no {kind} {given!r} with disparities (it has '
                    f'{", ".join(known) or "none"}): name it as NAME[/SUBSET][:SPLIT]=DIR'
                )
        super().__init__(**settings)

    def find_pairs(self) -> list[Pair]:
        raise NotImplementedError

    def load_data_list(self) -> list[dict[str, Any]]:
        if not self.root.is_dir():
            raise FileNotFoundError(f'there is no folder {self.root}, for {self.expected}')
        pairs = self.find_pairs()
        usable = [pair for pair in pairs if pair.disparity]
        if not usable:
            raise InputError(
                f'{self.root} has no pairs of {self.layout} with their disparities, in the split '
                f'{self.split!r}. {self._other_content() or f"Expected: {self.expected}"}'
            )
        if lacking := [str(pair.left) for pair in pairs if not pair.disparity]:
            _LOGGER.warning(f'{self.root}: left out, for want of disparities: {some(lacking)}')
        self.description = {
            'folder': str(self.root),
            'split': self.split,
            'layout': self.layout,
            'left_out': {'pairs_without_usable_disparities': len(lacking)},
        }
        self._metainfo['name_depth'] = unique_depth([str(pair.left) for pair in usable])
        return [
            {'pair': pair, 'img_path': str(pair.left), 'seg_map_path': str(pair.disparity)}
            for pair in usable
        ]

    def _other_content(self) -> str | None:
        found = {f'kitti{year}:all': layouts.kitti_pairs(self.root, year) for year in layouts.KITTI}
        for split in SceneFlow.splits:
            passes = layouts.scene_flow_pairs(self.root, split == 'test').values()
            found[f'sceneflow:{split}'] = [pair for pairs in passes for pair in pairs]
        names = [name for name, pairs in found.items() if any(pair.disparity for pair in pairs)]
        return f'It holds {" and ".join(names)}: name that, or another folder' if names else None

    def load_pair(self, info: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """Both views as RGB (2, H, W, 3), and the disparities (H, W)."""
        pair = info['pair']
        check_sizes(pair.left, pair.right, pair.disparity)
        views = np.stack(
            [ImageFormat().read(view, upright=False) for view in (pair.left, pair.right)]
        )
        return views, read_disparity(pair.disparity, pair.scale)

    def prepare_data(self, idx: int) -> Any:
        info = self.get_data_info(idx)
        info['views'], truth = self.load_pair(info)
        info['truth'] = np.where((truth > 0) & (truth < self.limit), truth, np.float32('nan'))
        return self.pipeline(info)

    def faults(self, indices: range) -> Iterator[str]:
        """What the files' headers show to be wrong: Scene Flow is too large to read twice."""
        for pair in filter(None, (self.get_data_info(index).get('pair') for index in indices)):
            try:
                check_sizes(pair.left, pair.right, pair.disparity)
            except (InputError, FileNotFoundError) as error:
                yield str(error)


class SceneFlow(StereoDataset):
    """``test`` is FlyingThings3D's; ``train`` is its other part, with Monkaa and Driving.

    The subset is the pass: by default ``clean``, or ``final`` if only that is there.
    """

    splits, subsets, limit = ('test', 'train'), ('clean', 'final'), 192
    has_training_split = True
    expected = 'frames_cleanpass/ or frames_finalpass/, and disparity/, each with .../left/ below'

    def find_pairs(self) -> list[Pair]:
        passes = layouts.scene_flow_pairs(self.root, self.split == 'test')
        chosen = self.subset or next((name for name in passes if passes[name]), 'clean')
        self.layout = f'Scene Flow, {chosen} pass'
        return passes[chosen]


class KITTI2015(StereoDataset):
    """``train`` is the first 160 pairs and ``val`` the rest. ``noc`` leaves out occluded pixels."""

    splits, subsets, year = ('all', 'train', 'val'), ('noc',), 2015
    expected = 'training/image_2, image_3 and disp_occ_0 (or disp_noc_0), from data_scene_flow.zip'

    def find_pairs(self) -> list[Pair]:
        return [
            pair
            for pair in layouts.kitti_pairs(self.root, self.year, occluded=not self.subset)
            if self.split in ('all', 'train' if _number(pair) < _KITTI_TRAINING_PAIRS else 'val')
        ]


def _number(pair: Pair) -> int:
    return int(pair.left.name.partition('_')[0])


class KITTI2012(KITTI2015):
    """As :class:`KITTI2015`."""

    year = 2012
    expected = 'training/colored_0, colored_1 and disp_occ (or disp_noc), from data_stereo_flow.zip'


class Middlebury(StereoDataset):
    """The subset is the size, which also gives the older scenes' 8-bit files their scale."""

    splits, subsets = ('all',), tuple(layouts.MIDDLEBURY_SCALES)
    expected = 'a folder for each scene, with im0.png, im1.png and disp0GT.pfm'

    def find_pairs(self) -> list[Pair]:
        pairs = layouts.middlebury_pairs(self.root, self.subset)
        if unscaled := [str(pair.disparity) for pair in pairs if not pair.scale]:
            problem = (
                f'{some(unscaled)}: 8-bit disparities need a scale. State their size, as in '
                f'middlebury/quarter ({", ".join(self.subsets)})'
            )
            if len(unscaled) == len(pairs):
                raise InputError(problem)
            _LOGGER.warning(problem)
        return [pair if pair.scale else Pair(pair.left, pair.right, None) for pair in pairs]


class Planes(StereoDataset):
    """Generated scenes with occlusion edges, drawn anew from a seed. Each split has its own.

    Args:
        size: Height and width.
        max_disparity: In pixels.
        count: The number of pairs: by default 100,000 to train on, else 100.
        **settings: As for the other datasets; no folder is read.
    """

    splits = ('test', 'train', 'val')
    is_generated = True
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
        recipe = (self.splits.index(self.split), *self.shape, int(self.max_disparity))
        return [
            {'img_path': f'planes_{self.split}_{index:05}', 'seed': (*recipe, index)}
            for index in range(self.count or (100_000 if self.split == 'train' else 100))
        ]

    def load_pair(self, info: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        return draw_pair(info['seed'], self.shape, self.max_disparity)


#: Each dataset, by its name on the command line.
BY_NAME: dict[str, type[StereoDataset]] = {
    kind.__name__.lower(): DATASETS.register_module(module=kind)
    for kind in (SceneFlow, KITTI2012, KITTI2015, Middlebury, Planes)
}
