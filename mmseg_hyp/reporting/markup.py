"""Users' text in Markdown and LaTeX."""

import re
from collections.abc import Iterable, Sequence

LATEX_PREAMBLE = r'% Needs \usepackage{booktabs}.'
_LATEX = {
    '\\': r'\textbackslash{}',
    '~': r'\textasciitilde{}',
    '^': r'\textasciicircum{}',
    '<': r'\textless{}',
    '>': r'\textgreater{}',
    '|': r'\textbar{}',
    # After a line break, these would be read as its arguments.
    '[': '{[}',
    '*': '{*}',
    **{character: f'\\{character}' for character in '&%$#_{}'},
}


def markdown_text(text: str) -> str:
    return re.sub(r'([\\`*_|<>\[\]&~$#])', r'\\\1', ' '.join(text.split()))


def latex_text(text: str) -> str:
    return ' '.join(text.split()).translate(str.maketrans(_LATEX))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]], names: int) -> str:
    """Cells must be escaped already. Columns after the first ``names`` are aligned right."""
    rule = ['---'] * names + ['---:'] * (len(header) - names)
    return ''.join(f'| {" | ".join(row)} |\n' for row in (header, rule, *rows))


def latex_table(caption: str, columns: int, head: Iterable[str], body: Iterable[str]) -> str:
    """``head`` and ``body`` are lines. Two columns of names precede ``columns`` of numbers."""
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
    return '\n'.join([*lines, ''])


def latex_row(cells: Iterable[str]) -> str:
    return ' & '.join(cells) + r' \\'
