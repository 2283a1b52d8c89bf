"""Horizon datasets: synthetic lines, and Horizon Lines in the Wild (HLW).

The module ``transforms`` describes the format of their samples.
"""

import logging
import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset
from mmseg.registry import DATASETS
from PIL import Image

from mmseg_hyp.data.image_format import ImageFormat, inspect_image
from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.tasks.horizon.geometry import line_through, to_line, to_pixels
from mmseg_hyp.tasks.horizon.metadata import Row, read_metadata, read_names, read_origin
from mmseg_hyp.tasks.horizon.origin import looks_top_left
from mmseg_hyp.tasks.horizon.transforms import read_photo
from mmseg_hyp.utils.reading import reading

_LOGGER = logging.getLogger(__name__)
#: The number of images with one line in each split. The same number of images have two lines.
#: The paper has no validation set.
_LINE_COUNTS = {'train': 2000, 'val': 500, 'test': 500}
#: The largest offset of a synthetic line, as a fraction of the image's short side.
_LARGEST_RHO = 50 / 224
_NOISE = 0.1
#: About this many photos are measured to check the origin of a CSV that does not state it.
_ORIGIN_SAMPLES = 200


class HorizonDataset(BaseDataset):
    """The base class of horizon datasets.

    The dataset loads its images itself, so its pipeline needs only a ``SquareView``.

    Args:
        subset: The only subset to take. By default all images are taken.
        protocol: Has no effect on horizon data. It is accepted because ``test`` passes it.
        **settings: Arguments of ``BaseDataset``, such as ``pipeline``.
    """

    def __init__(
        self, subset: str | None = None, protocol: str = 'standard', **settings: Any
    ) -> None:
        self.subset = subset
        super().__init__(**settings)

    def filter_data(self) -> list[dict[str, Any]]:
        """Keep the samples of the chosen subset."""
        if not self.subset:
            return self.data_list
        subsets = sorted({info['subset'] for info in self.data_list} - {''})
        if self.subset not in subsets:
            present = ', '.join(subsets) or 'none'
            raise InputError(f'there is no subset {self.subset!r}: the subsets are {present}')
        return [info for info in self.data_list if info['subset'] == self.subset]

    def load_image(self, info: dict[str, Any]) -> tuple[np.ndarray, tuple[int, int]]:
        """Load the image of a sample.

        Args:
            info: The sample, as ``get_data_info`` returns it.

        Returns:
            The RGB pixels (h, w, 3), which may be downscaled, and the original height and width.
        """
        raise NotImplementedError

    def image_shape(self, info: dict[str, Any]) -> tuple[int, int]:
        """Return the original height and width of a sample's image, without decoding it."""
        raise NotImplementedError

    def pixels(self, index: int) -> np.ndarray:
        """Return the RGB pixels (h, w, 3) of the sample at ``index``, which may be downscaled."""
        return self.load_image(self.get_data_info(index))[0]

    def prepare_data(self, idx: int) -> Any:
        """Load the sample at ``idx`` and pass it through the pipeline."""
        info = self.get_data_info(idx)
        info['img'], info['ori_shape'] = self.load_image(info)
        return self.pipeline(info)


@DATASETS.register_module()
class Lines(HorizonDataset):
    """The paper's synthetic dataset of dark lines on a noisy white background.

    The images are generated from a seed when they are loaded. Half of them have one line and form
    the subset ``clear``. The others have two lines and form the subset ``ambiguous``.

    Args:
        split: ``'train'``, ``'val'`` or ``'test'``. Each split has different lines.
        size: The side of the images, or their height and width, in pixels. It changes neither the
            slopes nor the offsets as a fraction of the short side.
        labelled: Which lines of an image are labelled: ``'first'`` or ``'both'``. Evaluation needs
            both.
        count: The number of images in each subset. The default is 2000 for training, and 500 for
            the other splits.
        seed: The seed of the lines and the noise.
        **settings: Arguments of ``BaseDataset``, such as ``pipeline``.
    """

    is_generated = True

    def __init__(
        self,
        split: str | None,
        size: int | Sequence[int] = 224,
        labelled: str = 'both',
        count: int | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        split = split or 'test'
        if split not in _LINE_COUNTS or labelled not in ('first', 'both'):
            raise InputError(
                'Lines needs split train, val or test, and labelled first or both; got '
                f'{split!r} and {labelled!r}'
            )
        height, width = (size, size) if isinstance(size, int) else size
        self.split, self.shape, self.labelled = split, (height, width), labelled
        self.count = _LINE_COUNTS[split] if count is None else count
        self.seed = (seed, list(_LINE_COUNTS).index(split))
        self.description = {'split': split, 'layout': f'synthetic, {width}x{height}, seed {seed}'}
        # The pixel coordinates, measured from the image's centre.
        self._rows = np.arange(height, dtype=np.float32) - (height - 1) / 2
        self._columns = np.arange(width, dtype=np.float32) - (width - 1) / 2
        super().__init__(**settings)

    def load_data_list(self) -> list[dict[str, Any]]:
        draws = np.random.default_rng(self.seed).uniform(-1, 1, (2 * self.count, 2, 2))
        line_pairs = to_line(draws * (math.pi / 2, _LARGEST_RHO * min(self.shape)))
        infos = []
        for index, pair in enumerate(line_pairs):
            is_ambiguous = index % 2 == 1
            drawn = pair if is_ambiguous else pair[:1]
            infos.append(
                {
                    'img_path': f'synthetic_{self.split}_{index:05}',
                    'subset': 'ambiguous' if is_ambiguous else 'clear',
                    'noise_seed': (*self.seed, 1 + index),
                    'drawn': drawn,
                    'lines': drawn[:1] if self.labelled == 'first' else drawn,
                }
            )
        return infos

    def image_shape(self, info: dict[str, Any]) -> tuple[int, int]:
        return self.shape

    def load_image(self, info: dict[str, Any]) -> tuple[np.ndarray, tuple[int, int]]:
        shape = self.image_shape(info)
        darkness = _NOISE * np.random.default_rng(info['noise_seed']).random(shape, np.float32)
        for a, b, c in info['drawn'].tolist():
            distance = np.abs(a * self._columns + (c - b * self._rows[:, None]))
            darkness = np.maximum(darkness, np.cos(np.minimum(distance, math.pi / 2)) ** 2)
        grey = np.rint(255 * (1 - darkness)).astype(np.uint8)
        return np.dstack([grey, grey, grey]), shape


@DATASETS.register_module()
class HLW(HorizonDataset):
    """Horizon Lines in the Wild, version 1 or 2.

    Each horizon is given by two points. They are measured from the image's centre with y pointing
    up, unless the CSV starts with the line ``# origin: top-left``. An image whose points are not
    finite, or coincide, is left out and counted in the dataset's description.

    Args:
        data_root: The folder that contains ``metadata.csv``, or its parent.
        split: The name of a list in ``split/``, such as ``'train'``, ``'val'`` or ``'test'``.
        short_side: Larger photos are downscaled to this short side, in pixels, while they are
            decoded. Keep it above the size that the pipeline produces.
        **settings: Arguments of ``BaseDataset``, such as ``pipeline``.
    """

    has_training_split = True

    def __init__(
        self,
        data_root: str | os.PathLike[str],
        split: str | None = 'test',
        short_side: int = 288,
        **settings: Any,
    ) -> None:
        root = Path(data_root).expanduser()
        found = [*root.glob('metadata.csv')] or [*root.glob('*/metadata.csv')]
        if len(found) != 1:
            raise FileNotFoundError(
                f'{root} needs one metadata.csv, beside images/ and split/; found {len(found)}'
            )
        self.root, self.split, self.short_side = found[0].parent, split or 'test', short_side
        super().__init__(**settings)

    def load_data_list(self) -> list[dict[str, Any]]:
        rows = read_metadata(self.root / 'metadata.csv')
        origin = read_origin(self.root / 'metadata.csv')
        if origin is None:
            self._check_origin_is_centre(rows)
        split_file = self.root / 'split' / f'{self.split}.txt'
        names = read_names(split_file)
        if unknown := [name for name in names if name not in rows]:
            raise InputError(
                f'{split_file} names images that metadata.csv lacks: {abbreviate(unknown, 10)}'
            )
        subsets = {
            name: subset_file.stem.removeprefix(f'{self.split}_')
            for subset_file in split_file.parent.glob(f'{self.split}_*.txt')
            for name in read_names(subset_file)
        }
        points = np.array([rows[name].points for name in names]).reshape(-1, 2, 2)
        usable = np.array([rows[name].has_line for name in names], bool)
        if unusable := [
            name for name, is_usable in zip(names, usable, strict=True) if not is_usable
        ]:
            _LOGGER.warning(
                f'{self.root}: these images are left out, because their points do not define a '
                f'line: {abbreviate(unusable)}'
            )
        self.description = {
            'folder': str(self.root),
            'split': self.split,
            'layout': f'HLW version {2 if next(iter(rows.values())).dimensions else 1}',
            'left_out': {'images_without_a_finite_line': len(unusable)},
        }
        if not usable.any():
            raise InputError(f'{split_file} names no image with a usable horizon')
        infos: list[dict[str, Any]] = [
            {
                'img_path': str(self.root / 'images' / name),
                'subset': subsets.get(name, ''),
                'dimensions': rows[name].dimensions,
                'lines': line_through(*pair)[None],
            }
            for name, pair, is_usable in zip(names, points, usable, strict=True)
            if is_usable
        ]
        if origin == 'top-left':
            for info in infos:
                info['lines'] = info['lines'] @ to_pixels(*self.image_shape(info))
        return infos

    def _check_origin_is_centre(self, rows: dict[str, Row]) -> None:
        """Raise an error if the points seem to be measured from the top left.

        The rows are sampled from the whole file, so that every split gets the same answer.
        """
        points, shapes = [], []
        step = max(1, len(rows) // _ORIGIN_SAMPLES)
        for name in list(rows)[::step]:
            try:
                shapes.append(self.image_shape({'img_path': self.root / 'images' / name}))
            except (InputError, OSError):
                continue  # `problems` reports the photo if a split uses it
            points.append(np.reshape(rows[name].points, (2, 2)))
        if looks_top_left(points, shapes):
            raise InputError(
                f'{self.root / "metadata.csv"} seems to count pixels from the top left, but HLW '
                "counts from the image's centre, with y up. Add the first line "
                '"# origin: top-left" to have the points converted, or "# origin: centre" if '
                'they do count from the centre'
            )

    def image_shape(self, info: dict[str, Any]) -> tuple[int, int]:
        with reading(Path(info['img_path'])), Image.open(info['img_path']) as photo:
            return photo.height, photo.width

    def load_image(self, info: dict[str, Any]) -> tuple[np.ndarray, tuple[int, int]]:
        return read_photo(Path(info['img_path']), self.short_side)

    def find_problems(self, indices: range) -> Iterator[str]:
        """Yield a message for each sample in ``indices`` whose photo is missing or invalid."""
        infos = (self.get_data_info(index) for index in indices)
        with ThreadPoolExecutor() as pool:
            for problem in pool.map(self._find_problem, infos):
                if problem:
                    yield problem

    def _find_problem(self, info: dict[str, Any]) -> str | None:
        path = Path(info['img_path'])
        if not path.is_file():
            return f'{path} is missing: unpack it, or take it out of split/{self.split}.txt'
        if problem := photo_problem(path):
            return problem
        height, width = self.image_shape(info)
        if info['dimensions'] and info['dimensions'] != tuple(sorted((height, width))):
            stated = ' by '.join(f'{side:g}' for side in info['dimensions'])
            return f'{path} is {width}x{height}, but its label is for {stated}: use the original'
        return None


def photo_problem(path: Path) -> str | None:
    """Read a photo to its end, and return why a model cannot take it, if there is a reason."""
    try:
        _, summary = inspect_image(path)
    except InputError as error:
        return str(error)
    problem = ImageFormat().problem(summary)
    return problem and f'{path} {problem}'
