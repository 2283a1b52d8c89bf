"""A table of the paper, with our value beside each of its own."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path

from mmseg_hyp.reporting import markup
from mmseg_hyp.studies.reproduction.plans import Plan, scores_in
from mmseg_hyp.utils.files import csv_text, write_text

SMOKE_NOTE = 'SMOKE RUN on generated data: our values mean nothing.'


def mean_and_error(values: Sequence[float]) -> tuple[float | None, float | None]:
    """The mean of one value or more, and the standard error of two or more."""
    error = statistics.stdev(values) / len(values) ** 0.5 if len(values) > 1 else None
    return statistics.fmean(values) if values else None, error


def formatted(values: Sequence[float], digits: int = 2) -> str:
    """Such as ``'1.50 ± 0.50'``; empty without values."""
    return ' ± '.join(f'{own:.{digits}f}' for own in mean_and_error(values) if own is not None)


def write_tables(plan: Plan) -> str:
    """Write ``table.md``, ``.csv`` and ``.tex`` from the results so far, and return the first."""
    rows = plan.entry.rows
    keys = list(rows[0])[2:]
    header = [
        'Run',
        'On',
        *(f'{key}, {whose}' for key in keys for whose in ('paper', 'ours')),
        'Seeds',
    ]
    lines, cells = [], []
    for row in rows:
        found = _scores(plan, row['run'], row['domain'])
        line = [row['run'], row['domain']]
        for key in keys:
            values = [scores[key] for scores in found if key in scores]
            line += [row[key], formatted(values, max(len(row[key].partition('.')[2]), 2))]
            paper = float(row[key]) if row[key] else None
            cells.append([*line[:2], key, paper, *mean_and_error(values), len(values), plan.smoke])
        lines.append([*line, str(len(found) or '')])

    caption = (
        f'{SMOKE_NOTE * plan.smoke} {plan.entry.name}: {plan.entry.title}. The values of the paper '
        'are quoted. Ours are means over seeds, with standard errors; an empty cell was not run.'
    )
    text = markup.markdown_table(
        [*map(markup.markdown_text, header)],
        ([*map(markup.markdown_text, own)] for own in lines),
        2,
    )
    text = f'{markup.markdown_text(caption)}\n\n{text}'
    head, *body = (
        markup.latex_row(markup.latex_text(cell).replace('±', r'$\pm$') for cell in line)
        for line in (header, *lines)
    )
    latex = markup.latex_table(caption, len(header) - 2, [head, r'\midrule'], body)
    columns = ['run', 'on', 'score', 'paper', 'ours', 'standard error', 'seeds', 'smoke run']
    write_text(plan.out / 'table.md', text)
    write_text(plan.out / 'table.tex', f'{markup.LATEX_PREAMBLE}\n{latex}')
    write_text(plan.out / 'table.csv', csv_text(columns, cells))
    return text


def _scores(plan: Plan, run: str, domain: str) -> list[dict[str, float]]:
    """Each finished seed's scores. In a table of a study, the domain is a class."""
    if run not in plan.recipes():
        return []
    if plan.entry.studies:
        found = [_classes(plan.studied(run) / 'embeddings.json')]
    else:
        found = [scores_in(folder) for folder in plan.tested(run)]
    return [scores[domain] for scores in found if domain in scores]


def _classes(path: Path) -> dict[str, dict[str, float]]:
    return json.loads(path.read_bytes())['classes'] if path.exists() else {}
