"""Readers for tables of horizons: that of Horizon Lines in the Wild (HLW), and a user's own."""

import csv
import io
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from mmseg_hyp.data.directories import IMAGE_EXTENSIONS
from mmseg_hyp.engine.datasets import list_problems
from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.reading import read_text

_DELIMITERS = ',;\t'
#: Without a header, a row has the path and two points. HLW version 2 has the image's two dimensions
#: between the path and the points.
_COLUMN_COUNTS = (5, 7)
_IMAGE_ENDINGS = tuple(f'.{extension}' for extension in IMAGE_EXTENSIONS)
#: The words of a column's name, as in ``x1``, ``left_x``, ``StartY`` and ``X 2 (px)``.
_WORD = re.compile(r'[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+')
#: An axis is a word of its own, or is joined to one such as ``left``.
_AXIS = re.compile(r'(?:\b|(?<=left)|(?<=right))([xy])(?=\b|left|right|start|end|min|max)')
_ORIGIN_LINE = re.compile(r'^[\s"]*#\s*origin\s*[:=]([^,;\t\n]*)', re.IGNORECASE | re.MULTILINE)
_ORIGINS = {'centre': 'centre', 'center': 'centre', 'topleft': 'top-left'}

#: The number and the cells of each row.
_Table = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Row:
    """The label of one image.

    Attributes:
        points: The x1, y1, x2 and y2 of two points on the horizon, in pixels.
        dimensions: The image's two sides in pixels, in ascending order, if the table has them.
        shape: Its height and width, if a header tells which side is which.
        split: The cell of a column called ``split``.
        sequence: The cell of a column called ``sequence``.
        number: The row's number in the file.
    """

    points: tuple[float, ...]
    dimensions: tuple[float, ...] = ()
    shape: tuple[float, ...] = ()
    split: str = ''
    sequence: str = ''
    number: int = field(default=0, repr=False)

    @property
    def has_line(self) -> bool:
        """Whether the points are finite and distinct."""
        return all(map(math.isfinite, self.points)) and self.points[:2] != self.points[2:]


@dataclass(frozen=True)
class _Columns:
    """The position of each thing in a row.

    Attributes:
        count: The number of columns.
        image: The image's path.
        points: The x1, y1, x2 and y2.
        sides: The image's two dimensions, if there are any.
        named: Every column by its name, if a header tells the coordinates.
    """

    count: int
    image: int
    points: tuple[int, ...]
    sides: tuple[int, ...]
    named: dict[str, int] = field(default_factory=dict)


def read_names(path: Path) -> list[str]:
    """Read the image names in a split list, in order and without duplicates."""
    names = [_image_name(line) for line in read_text(path).splitlines() if line.strip()]
    return list(dict.fromkeys(names))


def _image_name(text: str) -> str:
    return PureWindowsPath(text.strip()).as_posix()


def read_origin(path: Path) -> str | None:
    """Return the origin that ``metadata.csv`` states: ``'centre'``, ``'top-left'`` or ``None``."""
    line = _ORIGIN_LINE.search(read_text(path))
    if line is None:
        return None
    letters = re.sub('[^a-z]', '', line[1].lower())
    if letters not in _ORIGINS:
        raise InputError(f'{path}: the origin must be centre or top-left, got {line[1].strip()!r}')
    return _ORIGINS[letters]


def read_metadata(path: Path) -> dict[str, Row]:
    """Read a table of horizons, and raise an ``InputError`` that names every bad row."""
    rows, problems = read_rows(path)
    if len(problems) > 1:
        raise InputError(f'{len(problems)} rows cannot be used:\n{list_problems(problems)}')
    if problems:
        raise InputError(problems[0])
    return rows


def read_rows(path: Path) -> tuple[dict[str, Row], list[str]]:
    """Read a table of horizons, also after a spreadsheet program has saved it.

    Args:
        path: The file. Its delimiter may be a comma, a semicolon or a tab. With a header, its
            columns may be in any order.

    Returns:
        The label of each image by its path, and a message for each malformed or ambiguous row.

    Raises:
        InputError: If the file has no rows, or its header cannot be understood.
    """
    text = read_text(path)
    try:
        tables = {delimiter: _split_rows(text, delimiter) for delimiter in _DELIMITERS}
    except csv.Error as error:
        raise InputError(f'{path} is not a CSV file: {error}') from None
    delimiter = _choose_delimiter(tables)
    table = [(number, cells) for number, cells in tables[delimiter] if not _is_comment(cells)]
    start = next((index for index, (_, cells) in enumerate(table) if _is_data(cells)), len(table))
    headers, table = table[:start], table[start:]
    if not table:
        raise InputError(f'{path} has no rows. Each row should hold: image path, x1, y1, x2, y2')
    columns = _find_columns(path, headers, table)
    numbers = [
        cell
        for _, cells in table
        for position, cell in enumerate(cells)
        if position in columns.points + columns.sides
    ]
    separator = _decimal_separator(numbers, delimiter)

    rows: dict[str, Row] = {}
    problems = []
    for number, cells in table:
        if any(cells == header for _, header in headers):  # several files were joined
            continue
        try:
            name, row = _parse_row(number, cells, columns, separator)
            first = rows.setdefault(name, row)
            if repr(first) != repr(row):  # compared as text, so that NaN equals itself
                raise InputError(f'gives {name} another horizon or split than row {first.number}')
        except InputError as error:
            problems.append(f'{path}: row {number} {error}')
    return rows, problems


def _parse_row(number: int, cells: list[str], columns: _Columns, separator: str) -> tuple[str, Row]:
    if columns.named:
        cells = cells + [''] * (columns.count - len(cells))
    elif columns.count not in _COLUMN_COUNTS:
        raise InputError(
            f'has {len(cells)} columns; expected 5 (image, x1, y1, x2, y2), 7 (HLW version 2), or '
            'a header that names them'
        )
    if len(cells) != columns.count:
        others = 'the header' if columns.named else 'the other rows'
        raise InputError(f'has {len(cells)} columns; expected {columns.count} like {others}')
    if not cells[columns.image]:
        raise InputError('names no image')

    points, sides = (
        tuple(_parse_number(cells[position], separator) for position in positions)
        if any(cells[position] for position in positions)
        else ()
        for positions in (columns.points, columns.sides)
    )
    named = {name: cells[position] for name, position in columns.named.items()}
    row = Row(
        points=points or (math.nan,) * 4,
        dimensions=tuple(sorted(sides)),
        shape=sides if named else (),
        split=named.get('split', ''),
        sequence=named.get('sequence', ''),
        number=number,
    )
    return _image_name(cells[columns.image]), row


def _find_columns(path: Path, headers: _Table, table: _Table) -> _Columns:
    """Take the columns from the last header that names coordinates, or else by their position."""
    for number, header in reversed(headers):
        words = [[word.lower() for word in _WORD.findall(cell)] for cell in header]
        points = _coordinate_columns(words)
        if points is None:
            continue
        if not points:
            raise InputError(
                f'{path}: row {number} names the columns {", ".join(header)}, which are not two '
                'points: call the coordinates x1, y1, x2 and y2'
            )
        named = {' '.join(name).removeprefix('image '): index for index, name in enumerate(words)}
        sides = (named['height'], named['width']) if {'height', 'width'} <= named.keys() else ()
        votes = Counter(
            position for _, cells in table for position, cell in enumerate(cells) if _is_image(cell)
        )
        others = [position for position in range(len(header)) if position not in points + sides]
        if not any(votes[position] for position in others):
            raise InputError(
                f'{path} has no column of image files: add their paths, with their extensions'
            )
        return _Columns(len(header), max(others, key=votes.__getitem__), points, sides, named)
    count = Counter(len(cells) for _, cells in table).most_common(1)[0][0]
    return _Columns(count, 0, tuple(range(count - 4, count)), tuple(range(1, count - 4)))


def _coordinate_columns(names: list[list[str]]) -> tuple[int, ...] | None:
    """Return the positions of x1, y1, x2 and y2, given the words of each column's name.

    The result is ``None`` if no name has an axis, and empty if the names are not two points.
    """
    by_point: dict[str, dict[str, list[int]]] = {}
    for position, words in enumerate(names):
        name = ' '.join(word for word in words if word not in ('px', 'pixels'))
        if found := _AXIS.search(name):
            point = (name[: found.start()] + name[found.end() :]).replace(' ', '')
            by_point.setdefault(point, {'x': [], 'y': []})[found[1]].append(position)
    if not by_point:
        return None
    points = [by_point['1'], by_point['2']] if {'1', '2'} <= by_point.keys() else by_point.values()
    pairs = [pair for axes in points for pair in zip(axes['x'], axes['y'], strict=False)]
    # The corners of a box do not tell whether its line rises or falls.
    if len(pairs) != 2 or by_point.keys() == {'min', 'max'}:
        return ()
    return (*pairs[0], *pairs[1])


def _choose_delimiter(tables: dict[str, _Table]) -> str:
    """Choose the delimiter, given the table that each candidate produces."""
    # Decimal commas split a row too, so the comma is chosen only if nothing else splits the rows.
    for delimiter in (';', '\t'):
        if any(len(cells) > 2 for _, cells in tables[delimiter]):
            return delimiter
    return ','


def _decimal_separator(numbers: list[str], delimiter: str) -> str:
    """Return the decimal separator, or '' if every point or comma could group thousands."""
    if delimiter == ',':
        return '.'
    separators = Counter(
        found[1]
        for cell in numbers
        if (found := re.search(r'([.,])\d+([eE].*)?$', cell))
        and not re.fullmatch(r'-?[1-9]\d{0,2}([.,]\d{3})+', cell)
    )
    return separators.most_common(1)[0][0] if separators else ''


def _split_rows(text: str, delimiter: str) -> _Table:
    """Split the text into numbered rows, and drop blank rows and trailing empty cells."""
    rows = []
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for number, row in enumerate(reader, 1):
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((number, cells))
    return rows


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(_IMAGE_ENDINGS)


def _is_comment(cells: list[str]) -> bool:
    """Return whether a row is a remark. NumPy puts a ``#`` before a header too."""
    names_axes = len(cells) >= min(_COLUMN_COUNTS) and not _is_data(cells)
    return cells[0].startswith('#') and not _is_image(cells[0]) and not names_axes


def _is_data(cells: list[str]) -> bool:
    """Return whether a row is a label, and not a title or a header."""
    numbers = sum(bool(re.fullmatch(r'[-+]?[\d.,]+', cell)) for cell in cells)
    return numbers >= 2 or any(map(_is_image, cells))


def _parse_number(cell: str, separator: str) -> float:
    try:
        value = float(cell.replace(',', '.').replace('\N{MINUS SIGN}', '-'))
    except ValueError:
        value = None
    is_numeric = value is not None or re.fullmatch(r'[-+]?\d[\d.,]*', cell)
    if is_numeric and set(cell) & ({'.', ','} - {separator}):
        raise InputError(f'has {cell!r}, whose "," or "." may group thousands: save plain numbers')
    if value is None:
        raise InputError(f'has {cell!r} where a number should be')
    return value
