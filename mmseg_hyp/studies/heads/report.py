"""Writing the study's report, its figure and its data."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmseg_hyp.reporting.figures import save_figure
from mmseg_hyp.reporting.markup import markdown_table
from mmseg_hyp.studies.heads.design import Design
from mmseg_hyp.studies.heads.figure import draw_differences
from mmseg_hyp.studies.heads.outcome import BASELINE, Outcome
from mmseg_hyp.studies.heads.tables import all_tables
from mmseg_hyp.utils.files import csv_text, write_text
from mmseg_hyp.utils.tables import text_table

FIGURE = 'differences.png'
SMOKE_NOTE = 'SMOKE RUN, of a few steps from random weights: these numbers mean nothing.'
_LEGEND = (
    'Brackets hold 95% intervals, which need two seeds. They cover the seeds and the images. For '
    'the measures of embeddings, and for domains of very few frames, they cover only the seeds.'
)


def write_report(design: Design, work_dir: Path) -> str:
    """Write ``report.md``, its figure and two CSV files, and return the main table as text."""
    outcome = Outcome(design, work_dir)
    tables = all_tables(outcome)
    notes = [SMOKE_NOTE] if design.smoke else []
    if outcome.progress.jobs:
        notes.append('The study is not finished: repeat its command to go on.')
    parts = [f'# Heads trained on {design.dataset}', *notes, f'![Differences]({FIGURE})', _LEGEND]
    for title, header, rows, names in tables.values():
        parts += [f'## {title}', markdown_table(header, rows, names).rstrip()]
    write_text(work_dir / 'report.md', '\n\n'.join(parts) + '\n')
    figure = draw_differences(outcome)
    if design.smoke:
        figure.supxlabel(SMOKE_NOTE)
    save_figure(figure, work_dir / FIGURE)
    write_text(work_dir / 'scores.csv', _scores_csv(outcome))
    header = ['backbone', 'head', 'minus', 'domain', 'score', 'difference', 'low', 'high']
    write_text(work_dir / 'differences.csv', csv_text(header, _differences(outcome)))
    goal = tables['goal']
    return '\n'.join([f'{goal.title}:', text_table(goal.header, goal.rows), *notes])


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f'{value:.4g}')


def _scores_csv(outcome: Outcome) -> str:
    """Write a row for each run and domain."""
    rows = [
        {
            **{key: record[key] for key in ('backbone', 'head', 'rate', 'seed')},
            'temperature': _rounded(record['temperature']),
            'domain': domain,
            'images': entry['images'],
            **{key: _rounded(value) for key, value in entry['metrics'].items()},
        }
        for records in outcome.progress.records.values()
        for record in records
        for domain, entry in record['domains'].items()
    ]
    header = list(dict.fromkeys(key for row in rows for key in row))
    return csv_text(header, ([row.get(key) for key in header] for row in rows))


def _differences(outcome: Outcome) -> Iterator[list[Any]]:
    """Compare each head with the Euclidean one and with the cosine one, on every score."""
    for backbone, head in outcome.models():
        domains = outcome.progress.records[backbone, head][0]['domains']
        for other in {BASELINE: (), 'cosine': (BASELINE,)}.get(head, (BASELINE, 'cosine')):
            for domain, entry in domains.items():
                for key in entry['metrics']:
                    if difference := outcome.difference(backbone, head, other, domain, key):
                        yield [backbone, head, other, domain, key, *map(_rounded, difference)]
