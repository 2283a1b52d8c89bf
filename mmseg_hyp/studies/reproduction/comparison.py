"""Write a table of a paper with the reproduced value next to each published one."""

import json
from collections.abc import Sequence
from pathlib import Path

from mmseg_hyp.reporting import markup
from mmseg_hyp.reporting.seeds import mean_and_error
from mmseg_hyp.studies.reproduction.plans import Plan, scores_in
from mmseg_hyp.utils.files import csv_text, write_text

SMOKE_NOTE = 'SMOKE RUN on generated data: our values mean nothing.'


def formatted(values: Sequence[float], digits: int = 2) -> str:
    """Format the mean and standard error as in ``'1.50 ± 0.50'``, or return ``''`` if empty."""
    numbers = mean_and_error(values)
    return ' ± '.join(f'{number:.{digits}f}' for number in numbers if number is not None)


def write_tables(plan: Plan) -> str:
    """Write ``table.md``, ``.csv`` and ``.tex`` from the results so far, and return the first."""
    rows = plan.entry.rows
    keys = list(rows[0])[2:]
    header = ['Run', 'On']
    for key in keys:
        header += [f'{key}, paper', f'{key}, ours']
    header.append('Seeds')
    lines, csv_rows = [], []
    for row in rows:
        found = _scores(plan, row['run'], row['domain'])
        line = [row['run'], row['domain']]
        for key in keys:
            values = [scores[key] for scores in found if key in scores]
            published_digits = len(row[key].partition('.')[2])
            line += [row[key], formatted(values, max(published_digits, 2))]
            paper = float(row[key]) if row[key] else None
            mean, error = mean_and_error(values)
            csv_rows.append(
                [row['run'], row['domain'], key, paper, mean, error, len(values), plan.smoke]
            )
        lines.append([*line, str(len(found) or '')])

    note = SMOKE_NOTE if plan.smoke else ''
    caption = (
        f'{note} {plan.entry.name}: {plan.entry.title}. The values of the paper '
        'are quoted. Ours are means over seeds, with standard errors; an empty cell was not run.'
    )
    text = markup.markdown_table(
        [markup.markdown_text(cell) for cell in header],
        [[markup.markdown_text(cell) for cell in line] for line in lines],
        2,
    )
    text = f'{markup.markdown_text(caption)}\n\n{text}'
    body = [_latex_row(line) for line in lines]
    latex = markup.latex_table(caption, len(header) - 2, [_latex_row(header), r'\midrule'], body)
    columns = ['run', 'on', 'score', 'paper', 'ours', 'standard error', 'seeds', 'smoke run']
    write_text(plan.out / 'table.md', text)
    write_text(plan.out / 'table.tex', f'{markup.LATEX_PREAMBLE}\n{latex}')
    write_text(plan.out / 'table.csv', csv_text(columns, csv_rows))
    return text


def _latex_row(cells: Sequence[str]) -> str:
    return markup.latex_row(map(markup.latex_text, cells))


def _scores(plan: Plan, run: str, domain: str) -> list[dict[str, float]]:
    """Return the scores of each finished seed. In the table of a study, the domain is a class."""
    if run not in plan.recipes():
        return []
    if plan.entry.studies:
        found = [_classes(plan.studied(run) / 'embeddings.json')]
    else:
        found = [scores_in(folder) for folder in plan.tested(run)]
    return [scores[domain] for scores in found if domain in scores]


def _classes(path: Path) -> dict[str, dict[str, float]]:
    return json.loads(path.read_bytes())['classes'] if path.exists() else {}
