"""The working resolution: the size at which a network sees an image, and its tiles.

A config asks for one with its key ``working_resolution``, such as ``'auto'`` or ``'tile:384'``.
A training completes that from its images, and stores the result in ``model.test_cfg``. From there
it reaches the checkpoint, and every command that uses the model.
"""

import dataclasses
import re
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

from mmseg_hyp.errors import InputError
from mmseg_hyp.ops.tiling import Tiling

#: The key of a config's request, and that of the record in ``model.test_cfg``.
KEY = 'working_resolution'
#: The largest size that is chosen from the data. Larger ones have to be asked for.
MAX_DEFAULT_SIZE = 512
#: Networks reduce an image 32 times, and so need about this many pixels.
MIN_SIZE = 32
#: Enlarging an image further would cost time and show nothing new.
MAX_ENLARGEMENT = 4
_MAX_SIZE = 16384
_REQUEST = re.compile(r'(auto|resize|tile)(?::([0-9]{1,9}))?|full')


@dataclass(frozen=True)
class WorkingResolution:
    """How a model is shown an image.

    Attributes:
        mode: ``'resize'`` for photographs, whose content scales with the image. ``'tile'`` where a
            pixel has a fixed scale, as in aerial and microscopy images.
        size: The short side to which images are resized, or else the side of a tile.
        tile: The side of a tile. In the first mode, only panoramas are long enough to be split.

    Example:
        >>> camvid = WorkingResolution('resize', 360, 720)
        >>> camvid.size_of((3000, 4000)), camvid.size_of((4000, 3000))
        ((360, 480), (480, 360))
    """

    mode: str
    size: int
    tile: int

    def __post_init__(self) -> None:
        sizes = (self.size, self.tile)
        if self.mode not in ('resize', 'tile') or not all(
            isinstance(size, int) and size >= MIN_SIZE for size in sizes
        ):
            raise InputError(f'{self!r} is no valid working resolution: give --resolution')

    @classmethod
    def of(cls, mode: str, size: int, long_side: int = 0) -> 'WorkingResolution':
        """Choose the tile, which holds a resized training image with the given long side."""
        return cls(mode, size, size if mode == 'tile' else max(2 * size, long_side))

    def size_of(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """Return the height and width at which the network sees an image (H, W, ...)."""
        height, width = shape[:2]
        if self.mode == 'tile':
            return height, width
        short = min(height, width)
        target = min(self.size, MAX_ENLARGEMENT * short)
        return (height * target + short // 2) // short, (width * target + short // 2) // short

    def tilings(self, size: tuple[int, ...]) -> tuple[Tiling, Tiling]:
        """Return the tiles along the height and the width of an image at its working size."""
        return Tiling(size[0], self.tile), Tiling(size[1], self.tile)

    def tiles_of(self, shape: tuple[int, ...]) -> tuple[int, tuple[int, int]]:
        """Return the number of tiles of an image (H, W, ...), and their height and width."""
        down, across = (side.windows for side in self.tilings(self.size_of(shape)))
        return len(down) * len(across), (down[0].stop, across[0].stop)

    def to_settings(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        return f'{self.mode}:{self.size}'

    def describe(self) -> str:
        """Say what happens to images, as a sentence without its full stop."""
        if self.mode == 'resize':
            return f'Images are resized to {self.size} pixels on their short side'
        return f'Images keep their scale, and large ones are cut into tiles of {self.size} pixels'


def parse_request(text: Any) -> tuple[str, int | None]:
    """Split a value of the config's key or of ``--resolution`` into its mode and its size."""
    match = _REQUEST.fullmatch(str(text).strip().lower())
    if not match:
        raise InputError(
            'the working resolution is auto, resize or tile, with an optional size in pixels as '
            f'in resize:360, or full for whole images at their own size; got {text!r}'
        )
    size = int(match[2]) if match[2] else None
    if size is not None and not MIN_SIZE <= size <= _MAX_SIZE:
        raise InputError(
            f'the size of a working resolution is from {MIN_SIZE} to {_MAX_SIZE}, got {text!r}'
        )
    return match[1] or 'full', size


def overridden(recorded: WorkingResolution | None, request: Any) -> WorkingResolution | None:
    """Return what a user's request makes of a trained model's record. ``None`` asks for nothing."""
    mode, size = parse_request('auto' if request is None else request)
    if mode == 'full' or (mode == 'auto' and not (recorded or size)):
        return None
    if recorded is None:
        if mode == 'auto' or (mode == 'resize' and not size):
            raise InputError(
                'the checkpoint does not record the size of its training images: give their '
                'short side, as in resize:360, or give tile'
            )
        return WorkingResolution.of(mode, size or MAX_DEFAULT_SIZE)
    mode, size = recorded.mode if mode == 'auto' else mode, size or recorded.size
    return WorkingResolution.of(mode, size, recorded.tile * size // recorded.size)


def resolution_of(model: Any) -> WorkingResolution | None:
    """Return the record of a built segmentor or of its settings, such as ``config.model``."""
    if isinstance(model, Mapping):
        test_cfg = model.get('module', model).get('test_cfg')
    else:
        test_cfg = getattr(model, 'test_cfg', None)
    record = (test_cfg or {}).get(KEY)
    if not record:
        return None
    try:
        return WorkingResolution(**record)
    except TypeError:
        raise InputError(
            f'model.test_cfg.{KEY} is written by `train`, and {record!r} is not what it writes: '
            f'set {KEY} at the top level of the config'
        ) from None


def record_resolution(
    model: MutableMapping[str, Any], resolution: WorkingResolution | None
) -> None:
    """Write the record into a segmentor's settings, or take it out of them."""
    model = model.get('module', model)
    others = {key: value for key, value in (model.get('test_cfg') or {}).items() if key != KEY}
    if resolution:
        model['test_cfg'] = {'mode': 'whole', **others, KEY: resolution.to_settings()}
    elif KEY in (model.get('test_cfg') or {}):
        model['test_cfg'] = others
