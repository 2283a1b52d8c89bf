"""The files of a stereo pair, and finding those of Scene Flow and KITTI below a folder."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from mmseg_hyp.data.directories import Directories
from mmseg_hyp.errors import InputError

#: Matches the folder of a rendering pass, whose name it captures, or that of the disparities.
_SCENE_FLOW_PART = re.compile(r'(?:frames|image)_(clean|final)(?:pass)?(?:_webp)?$|disparity$')
_IMAGE_SUFFIXES = ('.png', '.webp', '.jpg')
#: The folders of the left images, the right images and the disparities. The last has a placeholder
#: for 'occ' or 'noc'.
KITTI = {2012: ('colored_0', 'colored_1', 'disp_{}'), 2015: ('image_2', 'image_3', 'disp_{}_0')}
#: A view is recognised by its size and by this many bytes from its middle.
_SAMPLED_BYTES = 4096


@dataclass(frozen=True)
class Pair:
    """The files of one stereo pair.

    Attributes:
        left: The left image.
        right: The right image.
        disparity: The left image's disparities, or ``None`` if they were not found.
        scale: The stored value of a disparity of one pixel, if the dataset determines it.
        scene: What it shares with other pairs that show the same scene, if the dataset tells.
        published_as: Names that scene in any copy of the dataset, at any size.
    """

    left: Path
    right: Path
    disparity: Path | None
    scale: float | None = None
    scene: str = ''
    published_as: str = ''

    def identifiers(self) -> set[str]:
        """Return short texts by which the pair is recognised after it was moved or renamed."""
        digest = hashlib.sha256()
        for view in filter(Path.is_file, (self.left, self.right)):
            with view.open('rb') as stream:
                size = stream.seek(0, os.SEEK_END)
                stream.seek(max(size - _SAMPLED_BYTES, 0) // 2)
                digest.update(str(size).encode() + stream.read(_SAMPLED_BYTES))
        return {digest.hexdigest()[:12], self.published_as} - {''}


def files_by_folder(root: Path) -> dict[Path, list[str]]:
    """Return the sorted file names of each folder at or below ``root`` that has any files."""
    names: dict[str, list[str]] = {}
    for file in Directories().walk(str(root)):
        folder, _, name = file.rpartition('/')
        names.setdefault(folder, []).append(name)
    return {root / folder: sorted(files) for folder, files in names.items()}


def scene_flow_pairs(root: Path, test: bool) -> dict[str, list[Pair]]:
    """Find the pairs of Scene Flow.

    A frame has the same path below the folder of its rendering pass as below the folder of the
    disparities, and no such path occurs in two of FlyingThings3D, Monkaa and Driving. That path
    therefore matches images with disparities, wherever the archives were unpacked.

    Args:
        root: The folder to search.
        test: Whether to return the test split instead of the training split.

    Returns:
        The pairs of each rendering pass, ``'clean'`` and ``'final'``.
    """
    found: dict[str, dict[tuple[str, ...], Path]] = {'clean': {}, 'final': {}, 'disparity': {}}
    for folder, names in files_by_folder(root).items():
        parsed = _parse_scene_flow_folder(folder)
        if parsed is None:
            continue
        kind, scene = parsed
        is_test = 'TEST' in scene or scene == ('', 'val')
        if is_test != test:
            continue
        suffixes = ('.pfm',) if kind == 'disparity' else _IMAGE_SUFFIXES
        for name in names:
            file = folder / name
            if file.suffix.lower() in suffixes:
                found[kind].setdefault((*scene, file.stem), file)

    disparities = found.pop('disparity')
    # The frames of FlyingThings3D_subset are also in the full release, which takes precedence.
    has_full_release = any(key[0] for key in disparities)
    return {
        kind: [
            Pair(left, left.parent.with_name('right') / left.name, disparities.get(key))
            for key, left in sorted(images.items())
            if key[0] or not has_full_release
        ]
        for kind, images in found.items()
    }


def _parse_scene_flow_folder(folder: Path) -> tuple[str, tuple[str, ...]] | None:
    """Identify a folder of Scene Flow's left views.

    Returns:
        The content (``'clean'``, ``'final'`` or ``'disparity'``) and the path of the scene, or
        ``None`` for any other folder. A scene of FlyingThings3D_subset is ``('', split)``.
    """
    if folder.name != 'left':
        return None
    parts = folder.parts
    for index in reversed(range(len(parts))):
        if match := _SCENE_FLOW_PART.search(parts[index]):
            # FlyingThings3D_subset has no scene after this folder, and has its split before it.
            scene = parts[index + 1 : -1] or ('', parts[index - 1])
            return match[1] or 'disparity', scene
    return None


def kitti_pairs(root: Path, year: int, occluded: bool = True) -> list[Pair]:
    """Find the pairs in KITTI's ``training/`` folder.

    The ``_11`` frames and the ``testing/`` folder are skipped, because they have no disparities.

    Args:
        root: The folder to search.
        year: 2012 or 2015.
        occluded: Whether to use the disparities that include occluded pixels.
    """
    left_folder, right_folder, disparity_pattern = KITTI[year]
    disparity_folder = disparity_pattern.format('occ' if occluded else 'noc')
    pairs: list[Pair] = []
    for folder, names in files_by_folder(root).items():
        if folder.name != left_folder or not folder.with_name(disparity_folder).is_dir():
            continue
        if pairs:
            raise InputError(f'{root} holds KITTI {year} more than once: name one copy')
        for name in names:
            if re.fullmatch(r'\d+_10\.png', name):
                right = folder.with_name(right_folder) / name
                disparity = folder.with_name(disparity_folder) / name
                pairs.append(Pair(folder / name, right, disparity if disparity.is_file() else None))
    return pairs
