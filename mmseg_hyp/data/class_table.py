"""What the values in a folder's masks mean, and the files that say so."""

import csv
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mmseg_hyp.data.label_tables import IGNORED
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import name_key
from mmseg_hyp.utils.files import csv_text
from mmseg_hyp.utils.reading import read_text

Colour = tuple[int, ...]
BACKGROUND = 'background'
#: What labelling tools and their users call pixels without a class, as ``name_key`` spells it.
IGNORED_NAMES = frozenset({'ignore', 'ignored', 'unlabeled', 'unlabelled', 'void'})
#: In an export, these are classes only if the hierarchy has them.
OPTIONAL_NAMES = IGNORED_NAMES | {BACKGROUND}
_LARGEST_ID = 65535
_ID_TITLES = ('id', 'pixel value')
_NAME_TITLES = ('name', 'class')
#: Pascal VOC draws the borders of objects in this colour, and they are ignored.
_VOC_BORDER = (224, 224, 192)


@dataclass(frozen=True)
class ClassTable:
    """The class of each id.

    Attributes:
        names: Each id's class or group, or '' if it is ignored.
        colours: The id of each colour, for masks that are pictures.
        colours_are_stated: Whether a file gives the colours. Otherwise they are Pascal VOC's.
    """

    names: Mapping[int, str]
    colours: Mapping[Colour, int] = field(default_factory=dict)
    colours_are_stated: bool = False

    @property
    def classes(self) -> list[str]:
        """Each name once, in the order of the ids."""
        return list(dict.fromkeys(name for name in self.names.values() if name))

    @cached_property
    def id_of(self) -> dict[str, int]:
        """An id for each class, by its ``name_key``."""
        return {name_key(name): value for value, name in self.names.items() if name}

    def to_csv(self) -> str:
        """The content of a ``class_ids.csv``."""
        return csv_text(['id', 'name'], self.names.items())


def read_class_csv(path: Path) -> ClassTable:
    """Read a ``class_ids.csv``, or Roboflow's ``_classes.csv``.

    Below a header that names the two columns, those are read. Without one, there are only two.
    """
    lines = read_text(path).splitlines(keepends=True)
    delimiter = max(',;\t', key=lambda mark: sum(mark in line for line in lines))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [' '.join(cell.split()) for cell in row]) for row in reader]
    columns, width = None, 2
    for position, (_, row) in enumerate(rows):
        if columns := _columns_of_header(row):
            rows, width = rows[position + 1 :], len(row)
            break

    names: dict[int, str] = {}
    spellings: dict[str, str] = {}
    for number, row in rows:
        if not any(row):
            continue
        if columns and any(row[width:]):
            raise InputError(
                f'{path}, line {number}: {delimiter.join(row)!r} has more cells than the header. '
                f'If the name has a {delimiter!r} in it, put the name in double quotes'
            )
        value = name = ''
        if columns and len(row) > max(columns):
            value, name = row[columns[0]], row[columns[1]]
        elif not columns and len(row) > 1 and not any(row[2:]):
            value, name = row[:2]
        whole = re.fullmatch(r'(-?\d+)(\.0+)?', value)
        if not whole or abs(int(whole[1])) > _LARGEST_ID:
            raise InputError(
                f'{path}, line {number}: expected an id and a name, such as "3,car", under the '
                f'header "id,name" or "Pixel Value,Class"; got {delimiter.join(row)!r}'
            )
        if int(whole[1]) in names:
            raise InputError(f'{path}, line {number}: the id {value} is repeated')
        name = re.sub(r"^'(?=[=+@-])", '', name)  # the apostrophe keeps it from being a formula
        names[int(whole[1])] = spellings.setdefault(name_key(name), name)
    if not any(names.values()):
        raise InputError(f'{path} names no class: write lines such as "3,car", or remove it')
    return ClassTable(dict(sorted(names.items())))


def _columns_of_header(row: list[str]) -> tuple[int, int] | None:
    titles = [name_key(cell) for cell in row]
    ids = [titles.index(title) for title in _ID_TITLES if title in titles]
    names = [titles.index(title) for title in _NAME_TITLES if title in titles]
    return (ids[0], names[0]) if ids and names else None


def read_labelmap(path: Path) -> ClassTable:
    """Read CVAT's ``labelmap.txt``, whose lines are ``name:R,G,B:parts:actions``.

    Ids count the lines from 0. If no line has a colour, the colours are Pascal VOC's.
    """
    names: dict[int, str] = {}
    colours: dict[Colour, int] = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        line = line.strip()
        if not line or line.startswith('#'):
            continue
        name, colour = _parse_labelmap_line(line)
        if not name or (colour and max(colour) > 255):
            raise InputError(
                f'{path}, line {number}: expected a name and a colour, such as "car:0,0,142::"; '
                f'got {line!r}'
            )
        if name_key(name) in map(name_key, names.values()):
            raise InputError(f'{path}, line {number}: the name {name!r} is repeated')
        if colour in colours:
            raise InputError(
                f'{path}, line {number}: {name!r} has the colour of {names[colours[colour]]!r}, '
                'so the masks cannot tell them apart: give each its own colour, and export again'
            )
        if colour:
            colours[colour] = len(names)
        names[len(names)] = name
    if not names:
        raise InputError(f'{path} names no class: write lines such as "car:0,0,142::"')
    if not colours:
        return ClassTable(names, voc_colours())
    return ClassTable(names, {_VOC_BORDER: IGNORED, **colours}, colours_are_stated=True)


def _parse_labelmap_line(line: str) -> tuple[str, Colour]:
    """The name is '' if the line cannot be read. A name may hold colons."""
    if match := re.fullmatch(r'(.+?):\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*(:[^:]*){0,2}', line):
        return ' '.join(match[1].split()), (int(match[2]), int(match[3]), int(match[4]))
    if match := re.fullmatch(r'(.+):\s*:[^:]*:[^:]*', line):
        return ' '.join(match[1].split()), ()
    return '', ()


def voc_colours() -> dict[Colour, int]:
    """The id of each colour of Pascal VOC's palette, which deals an id's bits out to R, G and B.

    Example:
        >>> voc_colours()[(192, 128, 128)], voc_colours()[(224, 224, 192)]
        (15, 255)
    """
    colours: dict[Colour, int] = {}
    for value in range(256):
        channels = [0, 0, 0]
        for bit in range(8):
            if value >> bit & 1:
                channels[bit % 3] |= 128 >> (bit // 3)
        colours[tuple(channels)] = value
    return colours
