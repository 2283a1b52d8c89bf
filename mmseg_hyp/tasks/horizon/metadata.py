"""Readers for the text files of Horizon Lines in the Wild."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.reading import read_text

_DELIMITERS = ',;\t'
#: A row of version 1 has the path and two points. Version 2 has the image's two dimensions between
#: the path and the points.
_COLUMN_COUNTS = (5, 7)
_ORIGIN_LINE = re.compile(r'^[\s"]*#\s*origin\s*[:=]([^,;\t\n]*)', re.IGNORECASE | re.MULTILINE)
_ORIGINS = {'centre': 'centre', 'center': 'centre', 'topleft': 'top-left'}

#: The number and the cells of each row.
_Table = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Row:
    """The label of one image.

    Attributes:
        points: The x1, y1, x2 and y2 of two points on the horizon, in pixels.
        dimensions: The image's two sides in pixels, in ascending order. It is empty in version 1.
    """

    points: tuple[float, ...]
    dimensions: tuple[float, ...]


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
    """Read ``metadata.csv`` of either version, also after a spreadsheet program has saved it.

    Args:
        path: The file. Its delimiter may be a comma, a semicolon or a tab.

    Returns:
        The label of each image, by its path below ``images/``.

    Raises:
        InputError: If the file is empty, or a row is malformed or ambiguous.
    """
    text = read_text(path)
    try:
        tables = {delimiter: _split_rows(text, delimiter) for delimiter in _DELIMITERS}
    except csv.Error as error:
        raise InputError(f'{path} is not a CSV file: {error}') from None
    delimiter = _choose_delimiter(tables)
    table = tables[delimiter]
    may_group_thousands = _may_group_thousands(table)

    rows: dict[str, Row] = {}
    separators: set[str] = set()  # the points and commas seen in numbers so far
    columns = 0
    for number, cells in table:
        try:
            if not rows and _is_header(cells):
                continue
            columns = columns or len(cells)
            if len(cells) != columns or columns not in _COLUMN_COUNTS:
                if rows:
                    expected = f'{columns} like the rows above'
                else:
                    expected = '5 (version 1) or 7 (version 2)'
                raise InputError(f'has {len(cells)} columns; expected {expected}')

            separators |= set(''.join(cells[1:])) & {'.', ','}
            if delimiter == ',':
                is_decimal = separators == {'.'}
            else:
                is_decimal = len(separators) == 1 and not may_group_thousands
            if separators and not is_decimal:
                raise InputError('has a "," or "." that may group thousands: save plain numbers')

            values = [_parse_number(cell) for cell in cells[1:]]
            row = Row(points=tuple(values[-4:]), dimensions=tuple(sorted(values[:-4])))
            first_row = rows.setdefault(_image_name(cells[0]), row)
            if repr(first_row) != repr(row):  # compared as text, so that NaN equals itself
                raise InputError(f'gives {cells[0]} another horizon than an earlier row')
        except InputError as error:
            raise InputError(f'{path}: row {number} {error}') from None
    if not rows:
        raise InputError(f'{path} has no rows. Each row should hold: image path, x1, y1, x2, y2')
    return rows


def _choose_delimiter(tables: dict[str, _Table]) -> str:
    """Choose the delimiter, given the table that each candidate produces."""
    # Decimal commas split a row too, so the comma is chosen only if nothing else splits the rows.
    for delimiter in (';', '\t'):
        if any(len(cells) > 2 for _, cells in tables[delimiter]):
            return delimiter
    return ','


def _may_group_thousands(table: _Table) -> bool:
    """Return whether every point or comma in a number could be a thousands separator."""
    for _, cells in table:
        for cell in cells[1:]:
            has_separator = re.search(r'\d[.,]\d', cell)
            if has_separator and not re.fullmatch(r'-?[1-9]\d{0,2}([.,]\d{3})+', cell):
                return False
    return True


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


def _is_header(cells: list[str]) -> bool:
    """Return whether a row names the columns. If it does, check the order of the coordinates."""
    has_only_names = all(cell[0].isalpha() for cell in cells[1:] if cell)
    if not has_only_names or '.jp' in cells[0].lower():
        return False
    axes = [''.join(axis for axis in 'xy' if axis in cell.lower()) for cell in cells[1:]]
    if len(''.join(axes)) == 4 and axes[-4:] != ['x', 'y', 'x', 'y']:
        raise InputError(f'names the last columns {cells[-4:]}; they must be x1, y1, x2, y2')
    return True


def _parse_number(cell: str) -> float:
    try:
        return float(cell.replace(',', '.'))
    except ValueError:
        raise InputError(f'has {cell!r} where a number should be') from None
