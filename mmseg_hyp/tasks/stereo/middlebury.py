"""Finding Middlebury's scenes, in the forms of all its releases.

The older releases store 8-bit disparities with a scale that the files do not state. Their names and
their size tell it, so it depends neither on a folder's name nor on what the user asks for.
"""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.rbc.stereo import read_size
from mmseg_hyp.tasks.stereo.layouts import Pair, files_by_folder
from mmseg_hyp.utils.reading import open_image, reading

#: Each size, with the factor by which it is smaller than the full one.
SIZES = {'full': 1, 'half': 2, 'third': 3, 'quarter': 4}
_SIZE_FOLDERS = {'trainingf': 'full', 'trainingh': 'half', 'trainingq': 'quarter'}
#: The scenes with PFM files are 277 to 504 px high at quarter size, and 1080 px or more at full.
_LARGEST_HEIGHTS = {'quarter': 525, 'half': 1040}
#: The names of the disparities, each with those of its left and right view.
_VIEWS = {
    'disp0gt.pfm': ('im0', 'im1'),
    'disp0.pfm': ('im0', 'im1'),
    'disp2.png': ('im2', 'im6'),
    'disp2.pgm': ('im2', 'im6'),
    'disp1.png': ('view1', 'view5'),
    'truedisp.row3.col3.pgm': ('scene1.row3.col3', 'scene1.row3.col4'),
}
_VIEW_SUFFIXES = ('.png', '.ppm')
#: The published scenes with disparities. 2005 stands for 2006 too, and 2014 for every PFM file.
_SCENES = {
    2001: 'barn1 barn2 bull poster sawtooth tsukuba venus',
    2003: 'cones teddy',
    2005: 'aloe art baby1 baby2 baby3 books bowling1 bowling2 cloth1 cloth2 cloth3 cloth4 dolls '
    'flowerpots lampshade1 lampshade2 laundry midd1 midd2 moebius monopoly plastic reindeer rocks1 '
    'rocks2 wood1 wood2',
    2014: 'adirondack artl backpack bicycle1 cable classroom1 couch flowers jadeplant mask '
    'motorcycle motorcyclee piano pianol pipes playroom playtable playtablep recycle shelves '
    'shopvac sticks storage sword1 sword2 teddy umbrella vintage',
}
#: The scenes that show another scene in other light, or with another rectification.
_VARIANTS = {
    'artl': 'art',
    'motorcyclee': 'motorcycle',
    'pianol': 'piano',
    'playtablep': 'playtable',
}
_VALIDATION = frozenset({'aloe', 'bowling', 'laundry', 'midd', 'moebius', 'reindeer', 'wood'})
_THUMBNAIL_SIZE = (32, 24)
#: The mean difference, in grey levels, up to which two thumbnails are of the same photograph.
_SAME_PICTURE = 2


@dataclass(frozen=True)
class Scene:
    """One form of a scene.

    Attributes:
        pair: Its files.
        folder: Its folder.
        release: A key of ``_SCENES``.
        size: A key of ``SIZES``, or ``None`` for the scenes of 2001, which have only one size.
        aspect: Its width over its height.
        name: Its published name in lower case, or '' if the folder has another name.
    """

    pair: Pair
    folder: Path
    release: int
    size: str | None
    aspect: float
    name: str

    @property
    def family(self) -> str:
        """The name that it shares with its variants, as Midd1 does with Midd2."""
        if self.name:
            return _VARIANTS.get(self.name, self.name).rstrip('0123456789')
        if self.release == 2014 and (numbered := re.fullmatch(r'(\D+)\d', self.folder.name)):
            return str(self.folder.with_name(numbered[1]))  # as artroom1 and artroom2, of 2021
        return str(self.folder)

    @property
    def split(self) -> str | None:
        """Its split, or ``None`` if that would take its name."""
        if self.release == 2001:
            return 'train'
        if self.release != 2005 or self.family == 'art':
            return 'test'
        if not self.name:
            return None
        return 'val' if self.family in _VALIDATION else 'train'

    @functools.cached_property
    def thumbnails(self) -> np.ndarray:
        """Both views, small and grey. They are NaN if a view cannot be read."""
        try:
            return np.stack([_thumbnail(self.pair.left), _thumbnail(self.pair.right)])
        except InputError:  # The check of the dataset names that file.
            return np.array(np.nan)

    def is_same(self, other: 'Scene') -> bool:
        """Whether both are forms of one scene. The pictures tell where the names do not."""
        if self.name and other.name:
            return self.name == other.name
        if abs(self.aspect / other.aspect - 1) > 0.01:
            return False
        return bool(np.abs(self.thumbnails - other.thumbnails).mean() <= _SAME_PICTURE)


def find_scenes(root: Path, size: str | None) -> tuple[list[Scene], dict[str, list[Scene]]]:
    """Find the scenes that have disparities.

    Args:
        root: The folder to search.
        size: Take only the scenes of this size, and those of 2001.

    Returns:
        One form of each scene, and the forms that are left out, by the reason.
    """
    files = {
        folder: {name.lower(): folder / name for name in names}
        for folder, names in files_by_folder(root).items()
    }
    forms, problems = [], []
    for folder, named in files.items():
        if key := next((key for key in _VIEWS if key in named), None):
            try:
                forms.append(_read_scene(named[key], *_find_views(folder, _VIEWS[key], files)))
            except InputError as error:
                problems.append(str(error))
    if problems:
        raise InputError('\n'.join(problems))

    sized = [form for form in forms if not size or form.size in (size, None)]
    if forms and not sized:
        sizes = ' or '.join(sorted({f'middlebury/{form.size}' for form in forms}))
        raise InputError(f'{root} has no scenes of {size} size: name middlebury, or {sizes}')
    scenes, repeats = _without_repeats(sized)
    other_sizes = [form for form in forms if form not in sized]
    return scenes, {'scenes_of_another_size': other_sizes, 'other_forms_of_a_scene': repeats}


def in_split(scenes: Sequence[Scene], split: str) -> list[Scene]:
    """Select the scenes of a split. Refuse if a renamed scene could belong to any."""
    if split == 'all':
        return list(scenes)
    if unknown := [str(scene.folder) for scene in scenes if scene.split is None]:
        raise InputError(
            f'the scenes of 2005 and 2006 are split by name, and {abbreviate(unknown)} cannot be '
            'placed: give each folder its published name, such as Aloe, or use the split all'
        )
    return [scene for scene in scenes if scene.split == split]


def _find_views(
    folder: Path, stems: Sequence[str], files: Mapping[Path, Mapping[str, Path]]
) -> list[Path]:
    """Return a scene's two views. One that is missing gets the path that it should have."""
    for place in _places_of_views(folder, files):
        views = [
            next(filter(None, (files[place].get(stem + end) for end in _VIEW_SUFFIXES)), None)
            for stem in stems
        ]
        if found := next(filter(None, views), None):
            return [
                view or place / (stem + found.suffix)
                for view, stem in zip(views, stems, strict=True)
            ]
    return [folder / f'{stem}.png' for stem in stems]


def _places_of_views(folder: Path, files: Mapping[Path, Mapping[str, Path]]) -> Iterator[Path]:
    yield folder
    # The archives with all illuminations have nine pairs. The middle exposure comes first.
    lit = [
        place
        for place in files
        if place.parent.parent == folder and place.parent.name.lower().startswith('illum')
    ]
    yield from sorted(lit, key=lambda place: (place.name.lower() != 'exp1', place))
    # MiddEval3 has the views in one archive and the disparities in another.
    if folder.parent.name.lower() in _SIZE_FOLDERS:
        yield from (place for place in files if place.parts[-2:] == folder.parts[-2:])


def _read_scene(disparity: Path, left: Path, right: Path) -> Scene:
    folder = disparity.parent
    width, height = read_size(disparity)
    size: str | None
    if disparity.suffix.lower() == '.pfm':
        by_height = (name for name, largest in _LARGEST_HEIGHTS.items() if height <= largest)
        size = _SIZE_FOLDERS.get(folder.parent.name.lower()) or next(by_height, 'full')
        release, scale = 2014, 1
    else:
        with reading(disparity):
            release, size, scale = _identify_8_bit(disparity, width, height)
    # Archives and their users add to a name, as in conesQ, Piano-perfect and "Aloe (1)".
    word = re.split(r'[^a-z0-9]', folder.absolute().name.lower())[0]
    names = (word, word.rstrip('qhf')) if release == 2003 else (word,)
    name = next((name for name in names if name in _SCENES[release].split()), '')
    return Scene(Pair(left, right, disparity, scale), folder, release, size, width / height, name)


def _identify_8_bit(path: Path, width: int, height: int) -> tuple[int, str | None, int]:
    """Return the release, the size and the scale of a disparity file. Call within ``reading``."""
    advice = (
        'so its scale is unknown. Use the published file, or read the pairs as your own folder, '
        'whose layout.yaml states the scale: see docs/stereo-data.md'
    )
    with open_image(path) as image:
        if image.mode.startswith(('I', 'F')):
            raise InputError(f"has more than the 8 bits of Middlebury's files, {advice}")
    if path.stem.lower() == 'disp1':
        for size, factor in SIZES.items():
            if height * factor == 1110 and 1230 <= width * factor <= 1400:
                return 2005, size, factor
    elif (width, height) == (384, 288):  # Tsukuba
        return 2001, None, 16
    elif 430 <= width <= 435 and 380 <= height <= 383:
        return 2001, None, 8
    else:
        for size in ('full', 'half', 'quarter'):
            if (width * SIZES[size], height * SIZES[size]) == (1800, 1500):
                return 2003, size, SIZES[size]
    raise InputError(f'is {width}x{height}, which no Middlebury scene with such files is, {advice}')


def _without_repeats(forms: Sequence[Scene]) -> tuple[list[Scene], list[Scene]]:
    """Return the preferred form of each scene in the order of their folders, and the others."""
    kept: list[Scene] = []
    repeats = []
    for form in sorted(forms, key=_preference):
        index = next((index for index, scene in enumerate(kept) if scene.is_same(form)), None)
        if index is None:
            kept.append(form)
            continue
        repeats.append(form)
        if form.name and not kept[index].name:
            kept[index] = replace(kept[index], name=form.name)
    return sorted(kept, key=lambda scene: scene.folder), repeats


def _preference(scene: Scene) -> tuple[bool, int, bool, bool, bool, Path]:
    """Complete forms come first, then the smallest, PFM files and perfect rectifications."""
    return (
        not (scene.pair.left.is_file() and scene.pair.right.is_file()),
        -SIZES.get(scene.size or '', 1),
        scene.release != 2014,
        'imperfect' in scene.folder.name.lower(),
        not scene.name,
        scene.folder,
    )


def _thumbnail(path: Path) -> np.ndarray:
    with reading(path), open_image(path) as image:
        small = image.convert('L').resize(_THUMBNAIL_SIZE, Image.Resampling.BOX)
    return np.asarray(small, np.float32)
