"""Any other arrangement, which ``layout.yaml`` describes by a pattern for each kind of file."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Self

import yaml

from mmseg_hyp.data.directories import IMAGE_EXTENSIONS, MASK_EXTENSIONS, Directories
from mmseg_hyp.data.folders.base import OUTSIDE_SPLITS, UNSPLIT, FolderFormat, split_called
from mmseg_hyp.data.layouts import REPEATED, UNSUPPORTED, Listing
from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.utils.reading import read_text

_EXAMPLE = '"images: photos/{split}/*.jpg" and "masks: labels/{split}/*_mask.png"'
_WILDCARD = re.compile(r'(\*\*/|\*+|\{split\})')
#: YAML would take a pattern that starts with a star for an alias, and ``{split}`` for a mapping.
_UNQUOTED_WILDCARD = re.compile(
    r'^(\s*\w+\s*:\s+)((?:\*|\{split\}).*?)\s*(?:\s#.*)?$', re.MULTILINE
)


@dataclass(frozen=True)
class Pattern:
    """``*`` matches part of a name, ``**/`` any folders, and ``{split}`` the name of a split."""

    text: str

    @property
    def folder(self) -> str:
        """The folder above the first wildcard."""
        return _WILDCARD.split(self.text)[0].rpartition('/')[0]

    @property
    def stars(self) -> int:
        return sum(part != '{split}' for part in _WILDCARD.findall(self.text))

    def compile(self) -> re.Pattern[str]:
        """An expression for paths below :attr:`folder`, which ignores the extension's case."""
        below = self.text.removeprefix(f'{self.folder}/') if self.folder else self.text
        extension = re.search(r'\.\w+$', below)
        expression, has_split = '', False
        for part in _WILDCARD.split(below[: extension.start()] if extension else below):
            if part == '{split}':
                expression += '(?P=split)' if has_split else '(?P<split>[A-Za-z]+[0-9]*)'
                has_split = True
            elif part == '**/':
                expression += '((?:[^/]+/)*)'
            elif part.startswith('*'):
                expression += '([^/]*)'
            else:
                expression += re.escape(part)
        if extension:
            expression += f'(?i:{re.escape(extension[0])})'
        return re.compile(expression)


class PatternFolder(FolderFormat):
    """Files pair by what the stars of the two patterns match."""

    name = 'layout.yaml'

    @classmethod
    def detect(cls, root: str, directories: Directories) -> Self | None:
        path = find_layout(root)
        if path is None:
            return None
        image_pattern, mask_pattern = _read_patterns(path)
        masks = MatchingFiles(root, mask_pattern, directories, MASK_EXTENSIONS, set())
        images = MatchingFiles(root, image_pattern, directories, IMAGE_EXTENSIONS, masks.taken)
        images.require_any(path)
        masks.require_any(path)

        # A file that fits no pattern is worth a word if it has the extension of one.
        endings = {PurePosixPath(p.text).suffix.lower() for p in (image_pattern, mask_pattern)}
        unmatched = {*images.unmatched, *masks.unmatched} - images.taken - masks.taken
        unused = {
            'files_that_fit_no_pattern': [
                f for f in unmatched if f.lower().endswith(tuple(endings))
            ],
            REPEATED: images.repeats + masks.repeats,
            UNSUPPORTED: images.unsupported + masks.unsupported,
            OUTSIDE_SPLITS: images.outside + masks.outside,
        }
        sources = {
            split: Listing(
                paths, masks.by_split.get(split, masks.by_split.get(UNSPLIT, {})), unused
            )
            for split, paths in images.by_split.items()
        }
        if UNSPLIT in masks.by_split and UNSPLIT not in sources:
            sources = share_labels(sources, masks.by_split[UNSPLIT])
        return cls(root, directories, sources)

    def list_source(self, source: Listing) -> Listing:
        return source


def share_labels(listings: dict[str, Listing], masks: dict[str, str]) -> dict[str, Listing]:
    """Where only the images are divided into splits, each mask belongs to its image's split."""
    with_image = {name for listing in listings.values() for name in listing.images}
    return {
        split: Listing(
            listing.images,
            {
                name: path
                for name, path in masks.items()
                if name in listing.images or name not in with_image
            },
            listing.unused,
        )
        for split, listing in listings.items()
    }


class MatchingFiles:
    """The files that fit a pattern, by split and by what the stars match."""

    def __init__(
        self,
        root: str,
        pattern: Pattern,
        directories: Directories,
        extensions: tuple[str, ...],
        excluded: set[str],
    ) -> None:
        self.pattern = pattern
        self.by_split: dict[str, dict[str, str]] = {}
        self.taken: set[str] = set()
        self.unmatched: list[str] = []
        self.unsupported: list[str] = []
        self.outside: list[str] = []
        self.repeats: list[str] = []
        folder, expression = str(Path(root, pattern.folder)), pattern.compile()
        split_group = expression.groupindex.get('split')
        stars = [group for group in range(1, expression.groups + 1) if group != split_group]
        for file in sorted(directories.walk(folder)):
            path = f'{folder}/{file}'
            if path in excluded:
                continue
            match = expression.fullmatch(file)
            if not match:
                self.unmatched.append(path)
                continue
            self.taken.add(path)
            split = split_called(match['split']) if split_group else UNSPLIT
            name = '/'.join([match[group] for group in stars])
            if file.rpartition('.')[2].lower() not in extensions:
                self.unsupported.append(path)
            elif split is None:
                self.outside.append(path)
            elif self.by_split.setdefault(split, {}).setdefault(name, path) != path:
                self.repeats.append(path)

    def require_any(self, layout: Path) -> None:
        """Refuse a pattern of the file ``layout`` that fits nothing."""
        if not self.by_split:
            found = abbreviate(sorted(self.unsupported or self.unmatched)) or 'no files'
            raise InputError(
                f'{layout}: the pattern {self.pattern.text!r} fits no file that can be used. Its '
                f'folder holds {found}'
            )


def find_layout(root: str) -> Path | None:
    """Return the path of a folder's ``layout.yaml``, if it has one."""
    paths = [Path(root, name) for name in ('layout.yaml', 'layout.yml')]
    return next(filter(Path.is_file, paths), None)


def read_layout(path: Path) -> dict[str, Any]:
    """Read the lines of a ``layout.yaml``, with keys in lower case and every value as text."""
    text = read_text(path).replace('\\', '/').replace(':\N{NO-BREAK SPACE}', ': ')
    try:
        settings = yaml.load(_UNQUOTED_WILDCARD.sub(r'\1"\2"', text), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f'{path} is not valid YAML: {error}') from None
    if not isinstance(settings, dict):
        return {}
    return {key.strip().lower(): value for key, value in settings.items()}


def _read_patterns(path: Path) -> tuple[Pattern, Pattern]:
    settings = read_layout(path)
    if settings.keys() != {'images', 'masks'} or not all(
        isinstance(value, str) for value in settings.values()
    ):
        raise InputError(f'{path} must have the two lines {_EXAMPLE}')
    images, masks = (
        Pattern(settings[key].strip().removeprefix('./')) for key in ('images', 'masks')
    )
    if not images.stars or images.stars != masks.stars:
        raise InputError(
            f'{path}: files pair by what the stars match, so both patterns need the same number '
            f'of them; got {images.stars} and {masks.stars}'
        )
    if '{split}' in masks.text and '{split}' not in images.text:
        raise InputError(
            f'{path}: the pattern of the masks has {{split}}, so that of the images needs it too'
        )
    return images, masks
