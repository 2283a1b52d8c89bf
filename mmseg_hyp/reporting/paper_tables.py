"""Markdown and LaTeX in the layout of Tables 1 and 2 of "Flattening the Parent Bias".

Rows are datasets and, within each, methods. Columns are levels, measures and networks.
Runs without levels, such as those of horizon models, get one table of all their scores.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from mmseg_hyp.reporting.cells import interval_text, score_text
from mmseg_hyp.reporting.comparison import leader, legend
from mmseg_hyp.reporting.markup import (
    LATEX_PREAMBLE,
    latex_row,
    latex_table,
    latex_text,
    markdown_table,
    markdown_text,
)
from mmseg_hyp.reporting.results import (
    Run,
    caveats,
    declared_scores,
    domain_names,
    level_names,
    metric_keys,
    protocol_note,
    short_name,
    units_note,
)


@dataclass(frozen=True)
class _Table:
    """Each column is headed by a level, a measure and perhaps a network."""

    caption: str
    columns: list[tuple[str, ...]]
    #: For each dataset, each method's row of (score, whether it leads, interval).
    blocks: dict[str, dict[str, list[tuple[str, bool, str]]]]


def _headings(runs: Sequence[Run]) -> dict[str, dict[str, tuple[str, ...]]]:
    """Return each table's title with its scores' keys, and the two headings of each key."""
    if not level_names(runs):
        return {
            'Scores': {key: (key.rpartition('/')[0], short_name(key)) for key in metric_keys(runs)}
        }
    names_by_table: dict[str, dict[str, None]] = {}
    for key, score in declared_scores(runs).items():
        if score.get('table'):
            names_by_table.setdefault(score['table'], {})[short_name(key)] = None
    return {
        title: {
            f'{level}/{name}': (f'Level {level[1:]}', name)
            for level, name in itertools.product(level_names(runs), names)
        }
        for title, names in names_by_table.items()
    }


def _tables(runs: Sequence[Run]) -> Iterator[_Table]:
    networks = list(dict.fromkeys(run.network for run in runs))
    for title, headings in _headings(runs).items():
        columns = list(itertools.product(headings, networks))
        blocks = {}
        for domain in domain_names(runs):
            found = {(run.method, run.network): run for run in runs if domain in run.domains}
            rows: dict[str, list[tuple[str, bool, str]]] = {method: [] for method, _ in found}
            for key, network in columns:
                best = leader(runs, domain, key, network)
                for method, row in rows.items():
                    run = found.get((method, network))
                    entry = run.domains[domain] if run else {}
                    leads = best is not None and run is best
                    row.append((score_text(entry, key) or '-', leads, interval_text(entry, key)))
            blocks[domain] = rows
        depth = 3 if len(networks) > 1 else 2
        heads = [(*headings[key], network)[:depth] for key, network in columns]
        about = [title, *filter(None, networks if depth == 2 else ()), protocol_note(runs)]
        yield _Table(
            ' '.join([f'{", ".join(about)}, {units_note(runs)}.', *legend(runs), *caveats(runs)]),
            heads,
            blocks,
        )


def _rows(
    table: _Table, escape: Callable[[str], str], bold: str, small: str
) -> Iterator[tuple[bool, list[str]]]:
    """Yield each row's cells, and whether it starts a dataset. Intervals get a row of their own."""
    for domain, rows in table.blocks.items():
        for position, (method, cells) in enumerate(rows.items()):
            scores = [bold % escape(text) if leads else escape(text) for text, leads, _ in cells]
            yield not position, ['' if position else escape(domain), escape(method), *scores]
            if any(interval for *_, interval in cells):
                yield False, ['', '', *(small % text if text else '' for *_, text in cells)]


def markdown_tables(runs: Sequence[Run]) -> str:
    parts = []
    for table in _tables(runs):
        header = [
            'Dataset',
            'Method',
            *(markdown_text(' '.join(column)) for column in table.columns),
        ]
        rows = (cells for _, cells in _rows(table, markdown_text, '**%s**', '%s'))
        parts += [markdown_text(table.caption), '', markdown_table(header, rows, 2)]
    return '\n'.join(parts)


def latex_tables(runs: Sequence[Run]) -> str:
    parts = [LATEX_PREAMBLE]
    for table in _tables(runs):
        head, body = [], []
        for depth in range(max(map(len, table.columns), default=0)):
            cells = ['', ''] if depth else ['Dataset', 'Method']
            for names, group in itertools.groupby(column[: depth + 1] for column in table.columns):
                cells.append(rf'\multicolumn{{{len(list(group))}}}{{c}}{{{latex_text(names[-1])}}}')
            head.append(latex_row(cells))
        for first, cells in _rows(table, latex_text, r'\textbf{%s}', r'{\scriptsize %s}'):
            if first:
                body.append(r'\midrule')
            body.append(latex_row(cells))
        parts.append(latex_table(table.caption, len(table.columns), head, body))
    return '\n'.join(parts)
