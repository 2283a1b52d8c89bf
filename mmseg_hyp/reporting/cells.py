"""The text of a score and of its interval, as every table shows them."""

from collections.abc import Mapping
from typing import Any

from mmseg_hyp.utils.tables import format_score


def score_text(entry: Mapping[str, Any], key: str) -> str | None:
    """Format a domain's score, with its standard error if it is a mean over seeds."""
    if key not in entry.get('metrics', ()):
        return None
    text = format_score(entry['metrics'][key])
    if key not in entry.get('errors', ()):
        return text
    decimals = max(len(text.partition('.')[2]), 2)
    return f'{text} \N{PLUS-MINUS SIGN} {entry["errors"][key]:.{decimals}f}'


def interval_text(entry: Mapping[str, Any], key: str, pattern: str = '[{}, {}]') -> str:
    """Format a score's interval, or return ``''``. One that is wider than 1 gets one decimal.

    Example:
        >>> entry = {'intervals': {'mIoU': [53.14, 57.88], 'ECE': [2.104, 2.526]}}
        >>> [interval_text(entry, key) for key in ('mIoU', 'ECE', 'mAcc')]
        ['[53.1, 57.9]', '[2.10, 2.53]', '']
    """
    if key not in entry.get('intervals', ()):
        return ''
    low, high = entry['intervals'][key]
    return pattern.format(*(f'{x:.1f}' if high - low > 1 else format_score(x) for x in (low, high)))
