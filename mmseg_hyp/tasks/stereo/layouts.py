"""Finding the pairs of each stereo dataset below a folder."""

import re
from dataclasses import dataclass
from pathlib import Path

from mmseg_hyp.data.directories import Directories
from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.reading import open_image, reading

#: Matches the folder of a rendering pass, whose name it captures, or that of the disparities.
_SCENE_FLOW_PART = re.compile(r'(?:frames|image)_(clean|final)(?:pass)?(?:_webp)?$|disparity$')
_IMAGE_SUFFIXES = ('.png', '.webp', '.jpg')
#: The folders of the left images, the right images and the disparities. The last has a placeholder
#: for 'occ' or 'noc'.
KITTI = {2012: ('colored_0', 'colored_1', 'disp_{}'), 2015: ('image_2', 'image_3', 'disp_{}_0')}
#: Middlebury's sizes, each with the scale of its 8-bit files.
MIDDLEBURY_SCALES = {'full': 1, 'half': 2, 'third': 3, 'quarter': 4}
_MIDDLEBURY_FOLDERS = {'trainingF': 'full', 'trainingH': 'half', 'trainingQ': 'quarter'}
#: The published widths, at full size, of the scenes with 8-bit disparity files.
_FULL_WIDTHS = {'disp2.png': range(1800, 1801), 'disp1.png': range(1230, 1400)}
#: The names of the left image, the right image and the disparities in each release.
_MIDDLEBURY_FILES = (
    ('im0.png', 'im1.png', 'disp0GT.pfm'),
    ('im0.png', 'im1.png', 'disp0.pfm'),
    ('im2.png', 'im6.png', 'disp2.png'),
    ('view1.png', 'view5.png', 'disp1.png'),
)


@dataclass(frozen=True)
class Pair:
    """The files of one stereo pair.

    Attributes:
        left: The left image.
        right: The right image.
        disparity: The left image's disparities, or ``None`` if they were not found.
        scale: The stored value of a disparity of one pixel, if the dataset determines it.
    """

    left: Path
    right: Path
    disparity: Path | None
    scale: float | None = None


def _files_by_folder(root: Path) -> dict[Path, list[str]]:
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
    for folder, names in _files_by_folder(root).items():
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
    for folder, names in _files_by_folder(root).items():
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


def middlebury_pairs(root: Path, size: str | None) -> list[Pair]:
    """Find the Middlebury scenes of one size.

    Args:
        root: The folder to search.
        size: A key of ``MIDDLEBURY_SCALES``. Without it, 8-bit disparities get no scale.
    """
    pairs = []
    found_sizes = set()
    for folder, names in _files_by_folder(root).items():
        files = next((files for files in _MIDDLEBURY_FILES if files[2] in names), None)
        folder_size = _MIDDLEBURY_FOLDERS.get(folder.parent.name)
        if files is None or (size and folder_size and folder_size != size):
            continue
        left, right, disparity = files
        scale = MIDDLEBURY_SCALES.get(size or '') if disparity.endswith('.png') else 1
        if size and disparity in _FULL_WIDTHS:
            _check_width(folder / disparity, size)
        pairs.append(Pair(folder / left, folder / right, folder / disparity, scale))
        if folder_size:
            found_sizes.add(folder_size)
    if len(found_sizes) > 1:
        choices = ' or '.join(f'middlebury/{name}' for name in sorted(found_sizes))
        raise InputError(f'{root} holds the same scenes at several sizes: choose {choices}')
    return pairs


def _check_width(path: Path, size: str) -> None:
    """Raise an error if the width of a disparity file shows that it has another size.

    With the scale of the wrong size, every label would be off by a constant factor.
    """
    with reading(path), open_image(path) as image:
        full_widths = _FULL_WIDTHS[path.name]
        sizes = [
            name for name, scale in MIDDLEBURY_SCALES.items() if image.width * scale in full_widths
        ]
        if sizes and size not in sizes:
            raise InputError(f'is {image.width} px wide, so it is of middlebury/{sizes[0]}')
