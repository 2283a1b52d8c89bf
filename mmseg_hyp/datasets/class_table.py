"""A folder's ``class_ids.csv``."""

import csv
import re
from pathlib import Path

from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import name_key
from mmseg_hyp.inputs import read_text

_LARGEST_ID = 65535


def read_class_table(path: Path) -> dict[int, str]:
    """Each id's class, in the order of the ids; '' for one that is ignored.

    Below a header with ``id`` and ``name``, those columns are read. Without one, there are two.
    """
    lines = read_text(path).splitlines(keepends=True)
    delimiter = max(',;\t', key=lambda mark: sum(mark in line for line in lines))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [' '.join(cell.split()) for cell in row]) for row in reader]
    columns = None
    for at, (_, row) in enumerate(rows):
        if {'id', 'name'} <= set(titles := [cell.lower() for cell in row]):
            rows, columns = rows[at + 1 :], (titles.index('id'), titles.index('name'))
            break

    ids: dict[int, str] = {}
    spellings: dict[str, str] = {}
    for number, row in rows:
        if not any(row):
            continue
        fits = len(row) > max(columns) if columns else len(row) > 1 and not any(row[2:])
        value, name = (row[at] for at in columns or (0, 1)) if fits else ('', '')
        if not (whole := re.fullmatch(r'(\d+)(\.0+)?', value)) or int(whole[1]) > _LARGEST_ID:
            raise InputError(
                f'{path}, line {number}: expected an id and a name, such as "3,car", under the '
                f'header "id,name"; got {delimiter.join(row)!r}'
            )
        if int(whole[1]) in ids:
            raise InputError(f'{path}, line {number}: the id {value} is repeated')
        ids[int(whole[1])] = spellings.setdefault(name_key(name), name)
    if not any(ids.values()):
        raise InputError(f'{path} names no class: write lines such as "3,car", or remove it')
    return dict(sorted(ids.items()))
