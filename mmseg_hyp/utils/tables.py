"""Format scores as text tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from prettytable import PrettyTable

#: A smaller score is a rounding error, and is shown as zero.
_NEGLIGIBLE = 1e-7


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


def format_score(value: float) -> str:
    """Show two decimals, or two significant digits for a score that they would round to zero.

    Example:
        >>> [format_score(value) for value in (55.456, 0.000596, 0.0, 7)]
        ['55.46', '0.0006', '0.00', '7']
    """
    if isinstance(value, int):
        return str(value)
    return f'{value:.2g}' if _NEGLIGIBLE < abs(value) < 0.005 else f'{value:.2f}'


def _cell(value: Any) -> str:
    if value is None:
        return '-'
    return format_score(value) if isinstance(value, float) else str(value)
