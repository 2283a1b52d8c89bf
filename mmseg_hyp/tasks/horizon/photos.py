"""A user's own photos, with a CSV that gives two points on each horizon."""

import logging
import os
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from mmseg.registry import DATASETS

from mmseg_hyp.data.directories import IMAGE_EXTENSIONS, Directories
from mmseg_hyp.data.folders.base import SPLIT_NAMES, UNSPLIT
from mmseg_hyp.data.images import Header, read_header
from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.tasks.horizon.datasets import HorizonDataset, photo_problem
from mmseg_hyp.tasks.horizon.geometry import line_through, to_pixels
from mmseg_hyp.tasks.horizon.metadata import Row, read_origin, read_rows
from mmseg_hyp.tasks.horizon.origin import looks_centred
from mmseg_hyp.tasks.horizon.splits import assign_splits, divided_videos
from mmseg_hyp.tasks.horizon.transforms import read_photo, upright_shape
from mmseg_hyp.utils.files import file_identity

_LOGGER = logging.getLogger(__name__)
#: The key of ``metainfo``, and so of a checkpoint's ``dataset_meta``, for a few training photos.
TRAINING_PHOTOS = 'training_photos'
_RECORDED_PHOTOS = 16
#: Each process keeps this many bytes of a split's downscaled photos.
_CACHE_BYTES = 1 << 29
#: Coordinates up to 100 are taken for percentages if every photo is wider than this.
_WIDTH_FOR_PERCENT = 250


@DATASETS.register_module()
class Photos(HorizonDataset):
    """A folder of photos with a CSV of their horizons, as in ``docs/horizon.md``.

    The points count pixels from the top left of the photo as a viewer shows it, which is after its
    EXIF rotation.

    Args:
        data_root: The folder, or its CSV file.
        split: ``'train'``, ``'val'``, ``'test'``, which is the default, or ``'all'``.
        short_side: Larger photos are downscaled to this short side, in pixels, and then kept in
            memory. Keep it above the size that the pipeline produces.
        is_domain: Without a ``split``, take all of a folder that states no splits, unless it has
            any photo of ``trained_on``.
        trained_on: The names and digests of a few photos that the model was trained on.
        default_split: The split to take otherwise.
        **settings: Arguments of ``HorizonDataset``, such as ``pipeline``.

    Attributes:
        notes: What the user should know, although it stops no command.
        left_out: The photos that are not used, by the reason.
    """

    has_training_split = True

    def __init__(
        self,
        data_root: str | os.PathLike[str],
        split: str | None = None,
        short_side: int = 288,
        is_domain: bool = False,
        trained_on: Collection[str] = (),
        default_split: str = 'test',
        **settings: Any,
    ) -> None:
        if split not in (None, UNSPLIT, *SPLIT_NAMES):
            raise InputError(f'the split must be train, val, test or all, got {split!r}')
        self.table = _find_table(Path(data_root).expanduser())
        self.root, self.short_side = self.table.parent, short_side
        self.notes: list[str] = []
        self._cache: dict[str, tuple[np.ndarray, tuple[int, int]]] = {}
        self._cached_bytes = 0

        rows, self._problems = read_rows(self.table)
        self._paths = {name: self._find_photo(name) for name in rows}
        self._rows = {name: row for name, row in rows.items() if row.has_line}
        self.left_out = {
            'images_without_a_finite_line': [name for name in rows if name not in self._rows],
            'images_without_label': self._unlabelled(),
        }
        self._splits, self._division = assign_splits(self._rows, self.table, self._problems)
        if is_domain and not self._division.is_stated and not self._has_any(trained_on):
            default_split = UNSPLIT
        self.split = split or default_split
        super().__init__(**settings)
        for note in self.notes:
            _LOGGER.warning(note)

    def _find_photo(self, name: str) -> Path:
        below_images = self.root / 'images' / name
        return below_images if below_images.is_file() else self.root / name

    def _unlabelled(self) -> list[str]:
        labelled = set(self._paths.values())
        return sorted(
            name
            for name in Directories().walk(str(self.root))
            if name.rpartition('.')[2].lower() in IMAGE_EXTENSIONS
            and self.root / name not in labelled
        )

    def _has_any(self, identities: Collection[str]) -> bool:
        names = {identity.rpartition(' ')[0] for identity in identities}
        paths = (path for path in self._paths.values() if path.name in names and path.is_file())
        return any(file_identity(path) in identities for path in paths)

    def load_data_list(self) -> list[dict[str, Any]]:
        headers = {}
        for name in self._rows:
            with suppress(InputError, OSError):  # `find_problems` reports it if a split uses it
                headers[name] = read_header(self._paths[name])
        if self._rows and not any(path.is_file() for path in self._paths.values()):
            raise InputError(
                f'none of the photos that {self.table} names is there '
                f'({abbreviate([*self._rows])}): give their paths below {self.root} or its '
                'images/, with their extensions'
            )
        origin = read_origin(self.table) or self._checked_top_left(headers)
        names = self._choose_names()
        infos: list[dict[str, Any]] = []
        for name in names:
            row = self._rows[name]
            shape = upright_shape(headers[name]) if name in headers else (1, 1)
            line = line_through(*np.reshape(row.points, (2, 2)))
            infos.append(
                {
                    'img_path': str(self._paths[name]),
                    'name': name,
                    'subset': '',
                    'sequence': row.sequence,
                    'shape': shape,
                    'lines': (line @ to_pixels(*shape) if origin == 'top-left' else line)[None],
                }
            )
        readable = [info for info in infos if info['name'] in headers]
        self._note_doubts(readable, headers)
        if self.split == 'train':
            recorded = readable[:: max(len(readable) // _RECORDED_PHOTOS, 1)]
            self._metainfo[TRAINING_PHOTOS] = [file_identity(Path(i['img_path'])) for i in recorded]
        remark = '' if self.split == UNSPLIT else self._division.remark
        self.description = {
            'folder': str(self.root),
            'split': self.split,
            'layout': ', '.join(filter(None, [f'photos with {self.table.name}', remark])),
            'left_out': {reason: len(names) for reason, names in self.left_out.items()},
        }
        return infos

    def _choose_names(self) -> list[str]:
        present = set(self._splits.values())
        if self.split == 'test' and 'test' not in present and 'val' in present:
            self.notes.append(f'{self.table} has no test photos, so its val split is scored')
            self.split = 'val'
        names = sorted(
            name for name, split in self._splits.items() if self.split in (split, UNSPLIT)
        )
        if not names:
            problem = (
                f'{self.table} has no {self.split} photos among its {len(self._rows)} usable rows '
                f'({self._division.remark}): add photos, or give each its split in a column "split"'
            )
            raise InputError('\n  '.join([problem, *self._problems[:20]]))
        return names

    def _checked_top_left(self, headers: Mapping[str, Header]) -> str:
        """Return the origin of a table that states none, unless its points speak against it."""
        points = [np.reshape(self._rows[name].points, (2, 2)) for name in headers]
        shapes = [upright_shape(header) for header in headers.values()]
        if looks_centred(points, shapes):
            raise InputError(
                f'{self.table} does not seem to count pixels from the top left. Add the first line '
                '"# origin: centre" if it counts from the centre with y up, as HLW does, or '
                '"# origin: top-left" if it does count from there'
            )
        largest = np.abs(points).max(initial=0)
        is_wide = all(width > _WIDTH_FOR_PERCENT for _, width in shapes)
        if points and (largest <= 2 or (largest <= 100 and is_wide)):
            raise InputError(
                f'the coordinates in {self.table} go only up to {largest:g}, so they seem to be '
                "fractions or percentages of the photo's size: convert them to pixels. If they "
                'are pixels, add the first line "# origin: top-left"'
            )
        return 'top-left'

    def _note_doubts(self, infos: list[dict[str, Any]], headers: Mapping[str, Header]) -> None:
        outside, sideways = [], []
        for info in infos:
            (a, b, c), (height, width) = np.abs(info['lines'][0]), info['shape']
            row = f'{info["name"]} (row {self._rows[info["name"]].number})'
            if a > b and info['shape'] != headers[info['name']].shape:
                sideways.append(row)
            elif c > (a * width + b * height) / 2:
                outside.append(row)
        doubts = {
            'these photos are left out, because their points do not define a line': (
                self.left_out['images_without_a_finite_line']
            ),
            'these horizons miss their photos. Check that the points are in pixels of the '
            'photos at their present size': outside,
            'these horizons are nearly vertical, on photos with an EXIF rotation. Check that the '
            'points refer to the photos as a viewer shows them': sideways,
            'these names look like frames of videos, which are divided between the splits and '
            'would flatter the scores. If they are, name each video in a column "sequence"': (
                divided_videos(self._rows, self._splits)
                if self.split == 'train' and not self._division.is_stated
                else []
            ),
        }
        self.notes += [
            f'{self.table}: {doubt}: {abbreviate(names, 5)}'
            for doubt, names in doubts.items()
            if names
        ]

    def image_shape(self, info: dict[str, Any]) -> tuple[int, int]:
        return info['shape']

    def load_image(self, info: dict[str, Any]) -> tuple[np.ndarray, tuple[int, int]]:
        path = info['img_path']
        if path in self._cache:
            return self._cache[path]
        photo = read_photo(Path(path), self.short_side, upright=True)
        if self.split == 'train' and self._cached_bytes < _CACHE_BYTES:
            self._cache[path] = photo
            self._cached_bytes += photo[0].nbytes
        return photo

    def find_problems(self, indices: range) -> Iterator[str]:
        """Yield a message for each bad row, and for each bad photo among ``indices``."""
        if 0 in indices:
            yield from self._problems
        with ThreadPoolExecutor() as pool:
            yield from filter(None, pool.map(self._find_problem, map(self.get_data_info, indices)))

    def _find_problem(self, info: dict[str, Any]) -> str | None:
        path, row = Path(info['img_path']), self._rows[info['name']]
        if not path.is_file():
            return f'{self.table}: row {row.number} names {info["name"]}, which is missing'
        return photo_problem(path) or _size_problem(path, info['shape'], row)


def _size_problem(path: Path, shape: tuple[int, int], row: Row) -> str | None:
    stated, found = (row.shape, shape) if row.shape else (row.dimensions, tuple(sorted(shape)))
    if not stated or stated == found:
        return None
    return (
        f'{path} is {shape[1]}x{shape[0]} as a viewer shows it, but row {row.number} is for '
        f'{stated[1]:g}x{stated[0]:g}: give the points for that photo, after its EXIF rotation'
    )


def _find_table(root: Path) -> Path:
    if root.is_file():
        return root
    if not root.is_dir():
        raise FileNotFoundError(f'there is no folder {root}: give yours with --data-root')
    names = [
        name for name in Directories().files(str(root)) if name.lower()[-4:] in ('.csv', '.tsv')
    ]
    if len(names) == 1 or 'labels.csv' in names:
        return root / (names[0] if len(names) == 1 else 'labels.csv')
    if names:
        raise InputError(
            f'{root} has the tables {abbreviate(sorted(names))}: call that of the horizons '
            'labels.csv, or give its path in place of the folder'
        )
    raise FileNotFoundError(
        f'{root} has no CSV file: write labels.csv there, with the columns image, x1, y1, x2, y2'
    )
