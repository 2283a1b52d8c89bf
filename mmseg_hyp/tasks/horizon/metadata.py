"""The text files of Horizon Lines in the Wild."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.reading import read_text

_DELIMITERS = ',;\t'
#: Version 1 has the path and two points; version 2 has the image's two dimensions between them.
_WIDTHS = (5, 7)
_ORIGIN_LINE = re.compile(r'^[\s"]*#\s*origin\s*[:=]([^,;\t\n]*)', re.IGNORECASE | re.MULTILINE)
_ORIGINS = {'centre': 'centre', 'center': 'centre', 'topleft': 'top-left'}


@dataclass(frozen=True)
class Row:
    """One image: x1, y1, x2, y2 on its horizon, and its sorted dimensions if they are given."""

    points: tuple[float, ...]
    dimensions: tuple[float, ...]


def read_names(path: Path) -> list[str]:
    """The images of a split list, once each."""
    return list(dict.fromkeys(_name(line) for line in read_text(path).splitlines() if line.strip()))


def _name(text: str) -> str:
    return PureWindowsPath(text.strip()).as_posix()


def read_origin(path: Path) -> str | None:
    """Return ``'centre'`` or ``'top-left'`` if ``metadata.csv`` has a line that states so."""
    line = _ORIGIN_LINE.search(read_text(path))
    if line is None:
        return None
    letters = re.sub('[^a-z]', '', line[1].lower())
    if letters not in _ORIGINS:
        raise InputError(f'{path}: the origin must be centre or top-left, got {line[1].strip()!r}')
    return _ORIGINS[letters]


def read_metadata(path: Path) -> dict[str, Row]:
    """Read ``metadata.csv`` of either version, also as a spreadsheet saves it."""
    text = read_text(path)
    try:
        tables = {delimiter: _cells(text, delimiter) for delimiter in _DELIMITERS}
    except csv.Error as error:
        raise InputError(f'{path} is not a CSV file: {error}') from None
    # Decimal commas split a row too, so commas separate only where nothing else does.
    delimiter = next((d for d in ';\t' if any(len(cells) > 2 for _, cells in tables[d])), ',')
    rows: dict[str, Row] = {}
    marks: set[str] = set()
    width = 0
    marked = [
        cell for _, cells in tables[delimiter] for cell in cells[1:] if re.search(r'\d[.,]\d', cell)
    ]
    grouped = all(re.fullmatch(r'-?[1-9]\d{0,2}([.,]\d{3})+', cell) for cell in marked)
    for number, cells in tables[delimiter]:
        try:
            if not rows and _is_heading(cells):
                continue
            width = width or len(cells)
            if len(cells) != width or width not in _WIDTHS:
                expected = f'{width} like the rows above' if rows else '5 (version 1) or 7 (2)'
                raise InputError(f'has {len(cells)} columns; expected {expected}')
            marks |= set(''.join(cells[1:])) & set('.,')
            decimal = marks == {'.'} if delimiter == ',' else len(marks) == 1 and not grouped
            if marks and not decimal:
                raise InputError('has a "," or "." that may group thousands: save plain numbers')
            values = [_number(cell) for cell in cells[1:]]
            row = Row(tuple(values[-4:]), tuple(sorted(values[:-4])))
            if repr(rows.setdefault(_name(cells[0]), row)) != repr(row):  # NaN equals itself here
                raise InputError(f'gives {cells[0]} another horizon than an earlier row')
        except InputError as error:
            raise InputError(f'{path}: row {number} {error}') from None
    if not rows:
        raise InputError(f'{path} has no rows of: image path, x1, y1, x2, y2')
    return rows


def _cells(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows that are not blank, with their numbers and without empty cells at their end."""
    rows = []
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for number, row in enumerate(reader, 1):
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((number, cells))
    return rows


def _is_heading(cells: list[str]) -> bool:
    if not all(cell[:1].isalpha() or not cell for cell in cells[1:]) or '.jp' in cells[0].lower():
        return False
    axes = [''.join(axis for axis in 'xy' if axis in cell.lower()) for cell in cells[1:]]
    if len(''.join(axes)) == 4 and axes[-4:] != list('xyxy'):
        raise InputError(f'names the last columns {cells[-4:]}; they must be x1, y1, x2, y2')
    return True


def _number(cell: str) -> float:
    try:
        return float(cell.replace(',', '.'))
    except ValueError:
        raise InputError(f'has {cell!r} where a number should be') from None
