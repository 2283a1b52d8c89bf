"""Format scores as text tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from prettytable import PrettyTable


def text_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Format rows of names and scores as a table. A score of ``None`` is shown as a dash."""
    table = PrettyTable(list(header), align='r')
    table.align[header[0]] = 'l'
    for row in rows:
        table.add_row([_cell(value) for value in row])
    return table.get_string()


def class_table(name: str, level: Mapping[str, Any]) -> str:
    """Format the per-class scores of one level that ``score_levels`` returned."""
    columns = level['per_class']
    rows = zip(level['classes'], *columns.values(), strict=True)
    return text_table([f'{name} class', *columns], rows)


def _cell(value: Any) -> str:
    if value is None:
        return '-'
    return f'{value:.2f}' if isinstance(value, float) else str(value)
