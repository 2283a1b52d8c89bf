"""Scores as text tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from prettytable import PrettyTable


def text_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Lay out rows of names and scores. A score of ``None`` shows as a dash."""
    table = PrettyTable(list(header), align='r')
    table.align[header[0]] = 'l'
    for row in rows:
        table.add_row([_cell(value) for value in row])
    return table.get_string()


def class_table(name: str, level: Mapping[str, Any]) -> str:
    """One row for each class of a level that ``score_levels`` returned."""
    columns = level['per_class']
    rows = zip(level['classes'], *columns.values(), strict=True)
    return text_table([f'{name} class', *columns], rows)


def _cell(value: Any) -> str:
    if value is None:
        return '-'
    return f'{value:.2f}' if isinstance(value, float) else str(value)
