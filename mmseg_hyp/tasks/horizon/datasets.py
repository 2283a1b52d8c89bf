"""Synthetic lines, and Horizon Lines in the Wild. ``transforms`` describes their samples."""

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
from mmseg_hyp.errors import InputError, some
from mmseg_hyp.tasks.horizon.geometry import line_through, to_line, to_pixels
from mmseg_hyp.tasks.horizon.metadata import Row, read_metadata, read_names, read_origin
from mmseg_hyp.tasks.horizon.origin import looks_top_left
from mmseg_hyp.tasks.horizon.transforms import read_photo
from mmseg_hyp.utils.reading import reading

_LOGGER = logging.getLogger(__name__)
#: Images with one line in each split; as many have two. The paper has no validation set.
_LINE_COUNTS = {'train': 2000, 'val': 500, 'test': 500}
_LARGEST_RHO = 50 / 224
_NOISE = 0.1
#: About this many photos are measured to check the origin of a CSV that does not state it.
_ORIGIN_SAMPLES = 200


class HorizonDataset(BaseDataset):
    """Loads its own images, so that a pipeline is only a ``SquareView``."""

    def load_image(self, info: dict[str, Any]) -> tuple[np.ndarray, tuple[int, int]]:
        """Return RGB pixels, perhaps reduced, and the full height and width."""
        raise NotImplementedError

    def image_shape(self, info: dict[str, Any]) -> tuple[int, int]:
        """The full height and width, without decoding."""
        raise NotImplementedError

    def pixels(self, index: int) -> np.ndarray:
        return self.load_image(self.get_data_info(index))[0]

    def prepare_data(self, idx: int) -> Any:
        info = self.get_data_info(idx)
        info['img'], info['ori_shape'] = self.load_image(info)
        return self.pipeline(info)


@DATASETS.register_module()
class Lines(HorizonDataset):
    """The paper's synthetic set: dark lines on noisy white, drawn anew from a seed.

    Half of the images are ``clear``, with one line, and half ``ambiguous``, with two.

    Args:
        split: ``'train'``, ``'val'`` or ``'test'``; each has its own lines.
        size: The images' side, or their height and width, in pixels. It changes neither the
            slopes nor the offsets as a share of the short side.
        labelled: ``'first'`` or ``'both'`` of an image's lines. Scoring needs both.
        count: Images of each kind: by default 2000 for training, else 500.
        seed: Chooses the lines and the noise.
        **settings: ``BaseDataset``'s arguments, such as ``pipeline``.
    """

    is_generated = True

    def __init__(
        self,
        split: str,
        size: int | Sequence[int] = 224,
        labelled: str = 'both',
        count: int | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> None:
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
        self._rows, self._columns = (
            np.arange(n, dtype=np.float32) - (n - 1) / 2 for n in self.shape
        )
        super().__init__(**settings)

    def load_data_list(self) -> list[dict[str, Any]]:
        draws = np.random.default_rng(self.seed).uniform(-1, 1, (2 * self.count, 2, 2))
        infos = []
        for index, pair in enumerate(
            to_line(draws * (math.pi / 2, _LARGEST_RHO * min(self.shape)))
        ):
            drawn = pair[: 1 + index % 2]
            infos.append(
                {
                    'img_path': f'synthetic_{self.split}_{index:05}',
                    'subset': ('clear', 'ambiguous')[index % 2],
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
        ink = _NOISE * np.random.default_rng(info['noise_seed']).random(shape, np.float32)
        for a, b, c in info['drawn'].tolist():
            distance = np.abs(a * self._columns + (c - b * self._rows[:, None]))
            ink = np.maximum(ink, np.cos(np.minimum(distance, math.pi / 2)) ** 2)
        return np.dstack([np.rint(255 * (1 - ink)).astype(np.uint8)] * 3), shape


@DATASETS.register_module()
class HLW(HorizonDataset):
    """Horizon Lines in the Wild, version 1 or 2.

    An image whose two points are not finite, or coincide, is left out and counted. The points
    count from the centre with y up, unless the CSV starts with the line ``# origin: top-left``.

    Args:
        data_root: The folder of ``metadata.csv``, or the one above it.
        split: The name of a list in ``split/``, such as ``'train'``, ``'val'`` or ``'test'``.
        short_side: Larger photos are reduced to this while they are decoded. Keep it above the
            pipeline's size.
        **settings: ``BaseDataset``'s arguments, such as ``pipeline``.
    """

    has_training_split = True

    def __init__(
        self,
        data_root: str | os.PathLike[str],
        split: str = 'test',
        short_side: int = 288,
        **settings: Any,
    ) -> None:
        root = Path(data_root).expanduser()
        found = [*root.glob('metadata.csv')] or [*root.glob('*/metadata.csv')]
        if len(found) != 1:
            raise FileNotFoundError(
                f'{root} needs one metadata.csv, beside images/ and split/; found {len(found)}'
            )
        self.root, self.split, self.short_side = found[0].parent, split, short_side
        super().__init__(**settings)

    def load_data_list(self) -> list[dict[str, Any]]:
        rows = read_metadata(self.root / 'metadata.csv')
        origin = read_origin(self.root / 'metadata.csv')
        if origin is None:
            self._require_centred(rows)
        listed = self.root / 'split' / f'{self.split}.txt'
        names = read_names(listed)
        if unknown := [name for name in names if name not in rows]:
            raise InputError(f'{listed} names images that metadata.csv lacks: {some(unknown, 10)}')
        subsets = {
            name: part.stem.removeprefix(f'{self.split}_')
            for part in listed.parent.glob(f'{self.split}_*.txt')
            for name in read_names(part)
        }
        points = np.array([rows[name].points for name in names]).reshape(-1, 2, 2)
        usable = np.isfinite(points).all((1, 2)) & (points[:, 0] != points[:, 1]).any(1)
        if unusable := [name for name, good in zip(names, usable, strict=True) if not good]:
            _LOGGER.warning(
                f'{self.root}: left out, as their points give no line: {some(unusable)}'
            )
        self.description = {
            'folder': str(self.root),
            'split': self.split,
            'layout': f'HLW version {2 if next(iter(rows.values())).dimensions else 1}',
            'left_out': {'images_without_a_finite_line': len(unusable)},
        }
        if not usable.any():
            raise InputError(f'{listed} names no image with a usable horizon')
        infos: list[dict[str, Any]] = [
            {
                'img_path': str(self.root / 'images' / name),
                'subset': subsets.get(name, ''),
                'dimensions': rows[name].dimensions,
                'lines': line_through(*pair)[None],
            }
            for name, pair, good in zip(names, points, usable, strict=True)
            if good
        ]
        if origin == 'top-left':
            for info in infos:
                info['lines'] = info['lines'] @ to_pixels(*self.image_shape(info))
        return infos

    def _require_centred(self, rows: dict[str, Row]) -> None:
        """Refuse points that count from the top left. Every split checks the same rows."""
        points, shapes = [], []
        for name in list(rows)[:: max(1, len(rows) // _ORIGIN_SAMPLES)]:
            try:
                shapes.append(self.image_shape({'img_path': self.root / 'images' / name}))
            except (InputError, OSError):
                continue  # `faults` reports the photo if a split uses it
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

    def faults(self, indices: range) -> Iterator[str]:
        """What is wrong with these samples' photos."""
        with ThreadPoolExecutor() as pool:
            yield from filter(None, pool.map(self._fault, map(self.get_data_info, indices)))

    def _fault(self, info: dict[str, Any]) -> str | None:
        path = Path(info['img_path'])
        if not path.is_file():
            return f'{path} is missing: unpack it, or take it out of split/{self.split}.txt'
        try:
            _, summary = inspect_image(path)
        except InputError as error:
            return str(error)
        if problem := ImageFormat().problem(summary):
            return f'{path} {problem}'
        height, width = self.image_shape(info)
        if info['dimensions'] not in ((), tuple(sorted((height, width)))):
            stated = ' by '.join(f'{side:g}' for side in info['dimensions'])
            return f'{path} is {width}x{height}, but its label is for {stated}: use the original'
        return None
