"""A user's own stereo pairs: left views, right views and the left views' disparities."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from mmseg_hyp.data.directories import IMAGE_EXTENSIONS, Directories
from mmseg_hyp.data.folders.base import OUTSIDE_SPLITS, SPLIT_NAMES, UNSPLIT, FolderFormat
from mmseg_hyp.data.folders.patterns import (
    MatchingFiles,
    Pattern,
    find_layout,
    read_layout,
    share_labels,
)
from mmseg_hyp.data.layouts import MAX_WRAPPERS, REPEATED, UNSUPPORTED, Listing
from mmseg_hyp.errors import InputError, abbreviate

_VIEW_EXTENSIONS = (*IMAGE_EXTENSIONS, 'ppm', 'pgm')
#: The extensions of each kind of file, in order of preference.
_EXTENSIONS = {
    'left': _VIEW_EXTENSIONS,
    'right': _VIEW_EXTENSIONS,
    'disparity': ('pfm', 'npy', 'npz', 'tif', 'tiff', 'png', 'pgm'),
}
_EXAMPLE = '"left: a/*.jpg", "right: b/*.jpg" and "disparity: maps/*.png"'
#: Names of a whole folder or file, as published datasets have them.
_WHOLE_NAMES = {
    **dict.fromkeys(('im0', 'cam0', 'image_2'), 'left'),
    **dict.fromkeys(('im1', 'cam1', 'image_3'), 'right'),
    **dict.fromkeys(('disp0', 'disp0gt', 'disp_occ_0', 'gt', 'ground_truth'), 'disparity'),
}
#: The words that tell a file's kind, and those that often go with them.
_WORD = re.compile(
    r'[-_. ]?(?<![a-z])(left|right|disp|disparity|disparities|images?|imgs?|rgb|maps?)(?![a-z])'
    r'|(?:^|[-_. ])([lr])$',
    re.IGNORECASE,
)
_SPLIT_OF = {name: split for split, names in SPLIT_NAMES.items() for name in names}


@dataclass(frozen=True)
class _Files:
    """The paths of each kind of file by split and name, and the unused ones by the reason."""

    by_kind: dict[str, dict[str, dict[str, str]]]
    unused: dict[str, list[str]]


@dataclass(frozen=True)
class StereoSettings:
    """What ``layout.yaml`` says.

    Attributes:
        patterns: The pattern of each kind of file. Without any, the usual names are looked for.
        scale: The stored value of a disparity of one pixel.
        check_views: Whether views and labels are compared with each other.
    """

    patterns: Mapping[str, Pattern] = field(default_factory=dict)
    scale: float | None = None
    check_views: bool = True

    @classmethod
    def read(cls, path: Path) -> Self:
        settings = read_layout(path)
        known = (*_EXTENSIONS, 'scale', 'check_views')
        unknown = [key for key in settings if key not in known]
        if unknown or not settings or not all(isinstance(v, str) for v in settings.values()):
            found = f'has {abbreviate(unknown)}, but for stereo pairs it ' if unknown else ''
            raise InputError(
                f'{path} {found}must have the three lines {_EXAMPLE}, or a line such as '
                '"scale: 256", or all four'
            )
        try:
            scale = float(settings['scale']) if 'scale' in settings else None
        except ValueError:
            scale = math.nan
        if scale is not None and not 0 < scale < math.inf:
            raise InputError(
                f'{path}: scale is the stored value of a disparity of one pixel, a positive number '
                f'such as 256 or 0.5; got {settings["scale"]!r}'
            )
        check_views = settings.get('check_views', 'true').lower()
        if check_views not in ('true', 'false'):
            raise InputError(f'{path}: check_views must be true or false, got {check_views!r}')
        return cls(_read_patterns(path, settings), scale, check_views == 'true')


def _read_patterns(path: Path, settings: Mapping[str, str]) -> dict[str, Pattern]:
    patterns = {
        kind: Pattern(settings[kind].strip().removeprefix('./'))
        for kind in _EXTENSIONS
        if kind in settings
    }
    if not patterns:
        return {}
    if missing := [kind for kind in _EXTENSIONS if kind not in patterns]:
        raise InputError(f'{path} lacks {" and ".join(missing)}: give all three, as in {_EXAMPLE}')
    stars = [pattern.stars for pattern in patterns.values()]
    if len(set(stars)) > 1 or not stars[0]:
        raise InputError(
            f'{path}: files pair by what the stars match, so all three patterns need the same '
            f'number of them; got {", ".join(map(str, stars))}'
        )
    if len(set(patterns.values())) < len(patterns):
        raise InputError(f'{path}: left, right and disparity must be three different patterns')
    left, right, disparity = ('{split}' in pattern.text for pattern in patterns.values())
    if left != right or (disparity and not left):
        raise InputError(f'{path}: if any pattern has {{split}}, those of both views need it')
    return patterns


class StereoFormat(FolderFormat):
    """Its listings have the left views as images, and their disparities as labels.

    Attributes:
        right_of: The right view of each listed left view.
        settings: What ``layout.yaml`` says, if there is one.
    """

    name = 'own stereo folder'
    right_of: Mapping[str, str]
    settings: StereoSettings

    @classmethod
    def detect(cls, root: str, directories: Directories) -> Self | None:
        root = _unwrap(root, directories)
        layout = find_layout(root)
        settings = StereoSettings.read(layout) if layout else StereoSettings()
        if layout and settings.patterns:
            files = _by_patterns(layout, settings.patterns, directories)
        else:
            files = _by_usual_names(root, directories)
        lefts, rights, disparities = (files.by_kind[kind] for kind in _EXTENSIONS)
        if not (lefts and rights):
            return None
        if len(lefts) > 1 and UNSPLIT in lefts:
            outside = [*lefts.pop(UNSPLIT).values(), *rights.pop(UNSPLIT, {}).values()]
            if len(disparities) > 1:
                outside += disparities.pop(UNSPLIT, {}).values()
            files.unused[OUTSIDE_SPLITS] += outside

        sources, right_of = {}, {}
        for split, left in lefts.items():
            right = rights.get(split, {})
            right_of.update({path: right[name] for name, path in left.items() if name in right})
            single = [
                path
                for views, others in ((left, right), (right, left))
                for name, path in views.items()
                if name not in others
            ]
            sources[split] = Listing(
                {name: path for name, path in left.items() if name in right},
                disparities.get(split, {}),
                {**files.unused, 'views_without_the_other_view': single},
            )
        if list(disparities) == [UNSPLIT] and UNSPLIT not in sources:
            sources = share_labels(sources, disparities[UNSPLIT])
        found = cls(root, directories, sources)
        found.right_of, found.settings = right_of, settings
        return found

    def list_source(self, source: Listing) -> Listing:
        return source

    @property
    def has_pairs(self) -> bool:
        """Whether any pair has its disparities."""
        return any(self.sources.values())


def detect_stereo_format(root: Path) -> StereoFormat:
    """Recognise the pairs in ``root``, or say what is there instead."""
    if not root.is_dir():
        raise FileNotFoundError(
            f'there is no folder {root}: name the folder of your views and disparities with '
            '--data-root, or as NAME=DIR'
        )
    directories = Directories()
    if found := StereoFormat.detect(str(root), directories):
        return found
    held = [*directories.subfolders(str(root)), *sorted(directories.files(str(root)))]
    raise InputError(
        f'{root} has no left and right views in a known arrangement. It holds '
        f'{abbreviate(held, 8) or "nothing"}.\n'
        '  Expected: the folders left, right and disparity, or files with those words in their '
        'names.\n'
        '  A published dataset is read under its own name, as in --domains middlebury=DIR.\n'
        f'  For anything else, write layout.yaml there, with three lines such as {_EXAMPLE}.'
    )


def _unwrap(root: str, directories: Directories) -> str:
    """Skip the folders that unpacking has put around the data, so that they change no name."""
    for _ in range(MAX_WRAPPERS):
        subfolders = directories.subfolders(root)
        extensions = {name.rpartition('.')[2].lower() for name in directories.files(root)}
        if find_layout(root) or len(subfolders) != 1 or extensions & {*_VIEW_EXTENSIONS}:
            break
        name, words = _without_words(subfolders[0])
        if name.lower() in _SPLIT_OF or (words and not name):
            break
        root = f'{root}/{subfolders[0]}'
    return root


def _by_patterns(layout: Path, patterns: Mapping[str, Pattern], directories: Directories) -> _Files:
    found: dict[str, MatchingFiles] = {}
    taken: set[str] = set()
    # The narrowest pattern goes first, so that `*.png` does not take the files of `*_right.png`.
    for kind in sorted(patterns, key=lambda kind: -len(patterns[kind].text)):
        pattern = patterns[kind]
        found[kind] = files = MatchingFiles(
            str(layout.parent), pattern, directories, _EXTENSIONS[kind], taken
        )
        files.require_any(layout)
        taken = taken | files.taken
    endings = tuple(Path(pattern.text).suffix.lower() for pattern in patterns.values())
    unmatched = {path for files in found.values() for path in files.unmatched} - taken
    unused = {
        'files_that_fit_no_pattern': [path for path in unmatched if path.lower().endswith(endings)],
        REPEATED: [path for files in found.values() for path in files.repeats],
        UNSUPPORTED: [path for files in found.values() for path in files.unsupported],
        OUTSIDE_SPLITS: [path for files in found.values() for path in files.outside],
    }
    return _Files({kind: files.by_split for kind, files in found.items()}, unused)


def _by_usual_names(root: str, directories: Directories) -> _Files:
    """Files pair if their paths differ only in the words that tell their kind."""
    unnamed = 'images_that_are_named_as_no_view'
    files = _Files(
        {kind: {} for kind in _EXTENSIONS},
        {REPEATED: [], UNSUPPORTED: [], OUTSIDE_SPLITS: [], unnamed: []},
    )
    for file in sorted(directories.walk(root)):
        path, (stem, _, extension) = f'{root}/{file}', file.rpartition('.')
        kind, split, name = _parse(stem.split('/'))
        if kind is None and extension.lower() in _VIEW_EXTENSIONS:
            files.unused[unnamed].append(path)
        if kind not in _EXTENSIONS or FolderFormat.describes_data(path):
            continue
        extensions = _EXTENSIONS[kind]
        if extension.lower() not in extensions:
            files.unused[UNSUPPORTED].append(path)
            continue
        paths = files.by_kind[kind].setdefault(split, {})
        if (other := paths.setdefault(name, path)) != path:
            paths[name], repeat = sorted(
                (other, path), key=lambda one: extensions.index(one.rpartition('.')[2].lower())
            )
            files.unused[REPEATED].append(repeat)
    return files


def _parse(parts: Sequence[str]) -> tuple[str | None, str, str]:
    """Return the kind of a file, its split and the name that it shares with its partners.

    Example:
        >>> _parse(['images', 'left', 'train', '001']), _parse(['desk', 'disp_left'])
        (('left', 'train', '001'), ('disparity', 'all', 'desk'))
    """
    split, names = UNSPLIT, []
    # A folder that is called `left` counts for more than that word in a name, as in `left_turn`.
    alone: list[str] = []
    among_others: list[str] = []
    for index, part in enumerate(parts):
        name, words = _without_words(part)
        (among_others if name else alone).extend(words)
        if name.lower() in _SPLIT_OF and split == UNSPLIT and index < len(parts) - 1:
            split = _SPLIT_OF[name.lower()]
        elif name:
            names.append(name)
    sides = [word for word in (*among_others, *alone) if word != 'disparity']
    kind = sides[-1] if sides else None
    if 'disparity' in (*alone, *among_others):
        kind = 'right disparity' if kind == 'right' else 'disparity'
    return kind, split, '/'.join(names)


def _without_words(part: str) -> tuple[str, list[str]]:
    """Return a name without the words of ``_WORD``, and the kinds that those stand for."""
    if part.lower() in _WHOLE_NAMES:
        return '', [_WHOLE_NAMES[part.lower()]]
    initials = {'l': 'left', 'r': 'right', 'd': 'disparity'}
    words = [(word or letter).lower() for word, letter in _WORD.findall(part)]
    kinds = [initials[word[0]] for word in words if word[0] in initials and word != 'rgb']
    return _WORD.sub('', part).strip('-_. '), kinds
