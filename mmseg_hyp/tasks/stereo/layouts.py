"""Finding the pairs of each stereo dataset below a folder."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.reading import is_system_file, open_image, reading

#: Folders between the root and the files, at most. It ends a loop of links too.
_DEEPEST = 9
_SCENE_FLOW_PART = re.compile(r'(?:frames|image)_(clean|final)(?:pass)?(?:_webp)?$|disparity$')
_IMAGES = ('.png', '.webp', '.jpg')
#: The left and right colour folders, and the disparities' with a gap for 'occ' or 'noc'.
KITTI = {2012: ('colored_0', 'colored_1', 'disp_{}'), 2015: ('image_2', 'image_3', 'disp_{}_0')}
#: Middlebury's sizes, each with the scale of its 8-bit files.
MIDDLEBURY_SCALES = {'full': 1, 'half': 2, 'third': 3, 'quarter': 4}
_MIDDLEBURY_FOLDERS = {'trainingF': 'full', 'trainingH': 'half', 'trainingQ': 'quarter'}
#: Of the scenes with 8-bit files, as they are published.
_FULL_WIDTHS = {'disp2.png': range(1800, 1801), 'disp1.png': range(1230, 1400)}
_MIDDLEBURY_FILES = (
    ('im0.png', 'im1.png', 'disp0GT.pfm'),
    ('im0.png', 'im1.png', 'disp0.pfm'),
    ('im2.png', 'im6.png', 'disp2.png'),
    ('view1.png', 'view5.png', 'disp1.png'),
)


@dataclass(frozen=True)
class Pair:
    """The files of one pair. ``disparity`` is ``None`` where it was not found."""

    left: Path
    right: Path
    disparity: Path | None
    scale: float | None = None


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files, in order, and without the litter of archivers."""
    for folder, below, files in os.walk(root, followlinks=True):
        deep = len(Path(folder).parts) - len(root.parts) >= _DEEPEST
        below[:] = sorted(n for n in below if not (deep or is_system_file(n)))
        yield Path(folder), sorted(name for name in files if not is_system_file(name))


def scene_flow_pairs(root: Path, test: bool) -> dict[str, list[Pair]]:
    """The pairs of each pass, ``'clean'`` and ``'final'``.

    What follows the folder of a pass repeats below that of the disparities, and never between the
    three subsets. So that part pairs the files, wherever the archives were unpacked.
    """
    found: dict[str, dict[tuple[str, ...], Path]] = {'clean': {}, 'final': {}, '': {}}
    for folder, names in _walk(root):
        marks = [(at, _SCENE_FLOW_PART.search(part)) for at, part in enumerate(folder.parts)]
        marks = [(at, mark) for at, mark in marks if mark]
        if folder.name != 'left' or not marks:
            continue
        at, mark = marks[-1]
        # FlyingThings3D_subset has nothing after that folder, and its split before it.
        scene = folder.parts[at + 1 : -1] or ('', folder.parts[at - 1])
        if ('TEST' in scene or scene == ('', 'val')) == test:
            kind = (mark and mark[1]) or ''
            for file in map(folder.joinpath, names):
                if file.suffix.lower() in (_IMAGES if kind else ('.pfm',)):
                    found[kind].setdefault((*scene, file.stem), file)
    disparities = found.pop('')
    whole = any(key[0] for key in disparities)  # the subset's frames are among the whole set's
    return {
        kind: [
            Pair(left, left.parent.with_name('right') / left.name, disparities.get(key))
            for key, left in sorted(images.items())
            if key[0] or not whole
        ]
        for kind, images in found.items()
    }


def kitti_pairs(root: Path, year: int, occluded: bool = True) -> list[Pair]:
    """The pairs of ``training/``. ``_11`` frames and ``testing/`` have no disparities."""
    left, right, labels = KITTI[year]
    labels = labels.format('occ' if occluded else 'noc')
    pairs: list[Pair] = []
    for folder, names in _walk(root):
        if folder.name == left and folder.with_name(labels).is_dir():
            if pairs:
                raise InputError(f'{root} holds KITTI {year} more than once: name one copy')
            for name in (name for name in names if re.fullmatch(r'\d+_10\.png', name)):
                files = [folder.with_name(part) / name for part in (left, right, labels)]
                pairs.append(Pair(files[0], files[1], files[2] if files[2].is_file() else None))
    return pairs


def middlebury_pairs(root: Path, size: str | None) -> list[Pair]:
    """The scenes at one size. Without a size, 8-bit disparities have no scale."""
    pairs, sizes = [], set()
    for folder, names in _walk(root):
        own = _MIDDLEBURY_FOLDERS.get(folder.parent.name)
        files = next((files for files in _MIDDLEBURY_FILES if files[2] in names), None)
        if files and (not size or own in (size, None)):
            scale = MIDDLEBURY_SCALES.get(size or '') if files[2].endswith('.png') else 1
            if size and files[2] in _FULL_WIDTHS:
                _check_width(folder / files[2], size)
            pairs.append(Pair(folder / files[0], folder / files[1], folder / files[2], scale))
            sizes.add(own)
    if len(sizes - {None}) > 1:
        choices = ' or '.join(f'middlebury/{own}' for own in sorted(filter(None, sizes)))
        raise InputError(f'{root} holds the same scenes at several sizes: choose {choices}')
    return pairs


def _check_width(path: Path, size: str) -> None:
    """Under another size's scale, every label would be off by a factor."""
    with reading(path), open_image(path) as image:
        full = _FULL_WIDTHS[path.name]
        fitting = [name for name, scale in MIDDLEBURY_SCALES.items() if image.width * scale in full]
        if fitting and size not in fitting:
            raise InputError(f'is {image.width} px wide, so it is of middlebury/{fitting[0]}')
