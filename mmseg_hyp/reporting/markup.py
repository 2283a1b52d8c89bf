"""Helpers that escape text and format tables in Markdown and LaTeX."""

import re
from collections.abc import Iterable, Sequence

LATEX_PREAMBLE = r'% Needs \usepackage{booktabs}.'
_LATEX_ESCAPES = {
    '\\': r'\textbackslash{}',
    '~': r'\textasciitilde{}',
    '^': r'\textasciicircum{}',
    '<': r'\textless{}',
    '>': r'\textgreater{}',
    '|': r'\textbar{}',
    '\N{PLUS-MINUS SIGN}': r'$\pm$',
    # After a line break, these would be read as its arguments.
    '[': '{[}',
    '*': '{*}',
    **{character: f'\\{character}' for character in '&%$#_{}'},
}


def markdown_text(text: str) -> str:
    """Escape text for Markdown, and collapse its whitespace to single spaces."""
    return re.sub(r'([\\`*_|<>\[\]&~$#])', r'\\\1', ' '.join(text.split()))


def latex_text(text: str) -> str:
    """Escape text for LaTeX, and collapse its whitespace to single spaces."""
    return ' '.join(text.split()).translate(str.maketrans(_LATEX_ESCAPES))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]], names: int) -> str:
    """Format a Markdown table.

    Args:
        header: The column titles, already escaped.
        rows: The cells of each row, already escaped.
        names: The number of leading columns that hold names. The others are aligned right.
    """
    rule = ['---'] * names + ['---:'] * (len(header) - names)
    return ''.join(f'| {" | ".join(row)} |\n' for row in (header, rule, *rows))


def latex_table(caption: str, columns: int, head: Iterable[str], body: Iterable[str]) -> str:
    """Format a LaTeX table in the style of ``booktabs``.

    Args:
        caption: The caption, which is escaped here.
        columns: The number of numeric columns. They follow two columns of names.
        head: The LaTeX lines of the header.
        body: The LaTeX lines of the body.
    """
    lines = [
        r'\begin{table*}',
        r'\centering',
        rf'\caption{{{latex_text(caption)}}}',
        rf'\begin{{tabular}}{{ll{"r" * columns}}}',
        r'\toprule',
        *head,
        *body,
        r'\bottomrule',
        r'\end{tabular}',
        r'\end{table*}',
    ]
    return '\n'.join(lines) + '\n'


def latex_row(cells: Iterable[str]) -> str:
    """Join cells, which must be escaped already, into one row of a LaTeX table."""
    return ' & '.join(cells) + r' \\'
