"""Dividing images into the blocks that a bootstrap draws.

A block holds images that are neighbours by name. The frames of a video stay together in runs that
are long enough to be nearly independent of each other. The number of blocks is bounded, so their
counts fit into memory for any number of images.
"""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

MOST_BLOCKS = 64
#: A video is cut into runs of at least this many frames, and a shorter one stays whole.
RUN_LENGTH = 20
#: A long video is cut into longer runs, which depend less on each other, and not into more.
MOST_RUNS = 12
#: The last number in a name that no letter follows, as one follows the 8 of ``leftImg8bit``.
_FRAME_NUMBER = re.compile(r'(.*)(?<!\d)(\d+)(?![\dA-Za-z])(.*)')
_VIDEO_WORD = re.compile(r'frame|video|clip|seq|mp4', re.IGNORECASE)
#: How cameras and phones name their photos.
_CAMERA_NAME = re.compile(r'_?(IMG|DSC[NF]?|PXL|DJI|GOPR)_?[\d#]', re.IGNORECASE)
#: A file's extension, after the hash that Roboflow appends to each name.
_ENDING = re.compile(r'(\.rf\.\w+)?\.\w+$')


@dataclass(frozen=True)
class Blocks:
    """A division of images into blocks.

    Attributes:
        block_of: The block of each image, from 0, by its path.
        videos: The number of sequences that have several frames.
    """

    block_of: dict[str, int]
    videos: int

    @property
    def sizes(self) -> np.ndarray:
        """The number of images in each block."""
        return np.bincount(list(self.block_of.values()))

    @classmethod
    def of(cls, paths: Collection[str], sequence_of: Mapping[str, str] | None = None) -> 'Blocks':
        """Divide images by their paths, whatever order those are in.

        Args:
            paths: The images.
            sequence_of: The video of each path, where the dataset tells. For other paths, that is
                read from the names, by :func:`sequences_by_name`.

        Example:
            >>> Blocks.of([f'{clip}_{frame}.png' for clip in 'ab' for frame in range(45)]).sizes
            array([23, 22, 23, 22])
            >>> Blocks.of([f'IMG_{number}.png' for number in range(5)]).sizes
            array([1, 1, 1, 1, 1])
        """
        sequences = {**sequences_by_name(paths), **(sequence_of or {})}

        def position(path: str) -> tuple[str, int, str]:
            series, number = _split_name(path)
            return sequences.get(path, series), number, path

        ordered = sorted(set(paths), key=position)
        runs, videos = [], 0
        for _, frames in itertools.groupby(ordered, lambda path: sequences.get(path, path)):
            length = len(list(frames))
            count = min(max(length // RUN_LENGTH, 1), MOST_RUNS)
            runs += [length // count + (run < length % count) for run in range(count)]
            videos += length > 1
        blocks = np.arange(len(runs))
        if len(runs) > MOST_BLOCKS:
            starts = np.cumsum(runs) - runs
            blocks = np.unique(starts * MOST_BLOCKS // len(ordered), return_inverse=True)[1]
        return cls(dict(zip(ordered, blocks.repeat(runs).tolist(), strict=True)), videos)


def sequences_by_name(paths: Collection[str]) -> dict[str, str]:
    """Return the video of each path that looks like a frame.

    The frames of a video are in one folder, and their names differ only in the last number. Photos
    are numbered in that way too. A single such series, or one that a camera named, is therefore a
    video only if its name or folder has a word such as "frame" or "clip".

    Example:
        >>> sequences_by_name(['frame_7_8bit.png', 'frame_12_8bit.png', 'cover.png'])
        {'frame_7_8bit.png': 'frame_#_8bit', 'frame_12_8bit.png': 'frame_#_8bit'}
        >>> sequences_by_name([f'{trip}/IMG_{number}.jpg' for trip in 'ab' for number in (1, 2)])
        {}
    """
    series = {path: _split_name(path)[0] for path in paths}
    lengths = Counter(series.values())
    numbered = {name for name, length in lengths.items() if length > 1}
    videos = {
        name
        for name in numbered
        if _VIDEO_WORD.search('/'.join(Path(name).parts[-2:]))
        or (len(numbered) > 1 and not _CAMERA_NAME.match(Path(name).name))
    }
    return {path: name for path, name in series.items() if name in videos}


def _split_name(path: str) -> tuple[str, int]:
    """Return a path with ``#`` for its frame number and without its extension, and that number."""
    folder, slash, name = path.rpartition('/')
    found = _FRAME_NUMBER.fullmatch(_ENDING.sub('', name))
    if not found:
        return path, 0
    return f'{folder}{slash}{found[1]}#{found[3]}', int(found[2])


def frame_of(path: str) -> tuple[str, int] | None:
    """Return the video and the number of a path whose name or folder says that it is a frame.

    Example:
        >>> frame_of('clip_a/0012.jpg'), frame_of('IMG_0012.jpg')
        (('clip_a/#', 12), None)
    """
    series, number = _split_name(path)
    is_frame = series != path and _VIDEO_WORD.search('/'.join(Path(series).parts[-2:]))
    return (series, number) if is_frame else None
