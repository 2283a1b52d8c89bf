"""``report.html``: one file, with its pictures inside and no script."""

import base64
import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.ticker import MaxNLocator

from mmseg_hyp.reporting import panels, summary
from mmseg_hyp.reporting.cells import interval_text, score_text
from mmseg_hyp.reporting.comparison import leader, legend
from mmseg_hyp.reporting.results import (
    Run,
    caveats,
    declared_scores,
    domain_names,
    level_names,
    protocol_note,
    sections,
    short_name,
    units_note,
)
from mmseg_hyp.reporting.severity import severity_plots
from mmseg_hyp.utils.tables import format_score

#: In a bin with fewer, the accuracy is mostly noise, so the diagram leaves it out.
_FEWEST_PIXELS = 100
_PICTURE_TYPES = {'.png': 'image/png', '.jpg': 'image/jpeg'}


def render_page(runs: Sequence[Run]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / 'templates'),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        leader=functools.partial(leader, runs),
        score_text=score_text,
        interval_text=interval_text,
        scored_on=functools.partial(_scored_on, runs),
        curves_of=functools.partial(_curves_of, runs),
        chart_frame=_chart_frame,
        shared_ending=_shared_ending,
        confusion=_confusion,
        reliability=_reliability,
        class_scores_shown=[name for name in summary.class_columns(runs) if name != 'pixels'],
        reliability_scores=_reliability_scores(runs),
        remarks_on=summary.remarks_on,
        picture=_picture,
        fewest_pixels=_FEWEST_PIXELS,
        outcome_colours=panels.OUTCOME_COLOURS,
        confidence_colours=panels.CONFIDENCE_COLOURS.tolist(),
    )
    environment.filters.update(
        score=lambda value: '\N{EN DASH}' if value is None else format_score(value),
        rgb=lambda colour: f'rgb({",".join(str(int(channel)) for channel in colour)})',
    )
    return environment.get_template('report.html.jinja').render(
        runs=runs,
        domains={name: [run for run in runs if name in run.domains] for name in domain_names(runs)},
        sections={title: _columns(runs, keys) for title, keys in sections(runs).items()},
        levels=level_names(runs),
        protocol=protocol_note(runs),
        units=units_note(runs),
        legend=legend(runs),
        caveats=caveats(runs),
        severity_plots=severity_plots(runs),
        declared={short_name(key): score for key, score in declared_scores(runs).items()},
    )


def _reliability_scores(runs: Sequence[Run]) -> set[str]:
    scores = declared_scores(runs).items()
    return {short_name(key) for key, score in scores if score.get('summarises_reliability')}


def _shared_ending(keys: Sequence[str]) -> str:
    """Return the ``_word`` in which several scores all end, for their headings to leave out."""
    endings = {''.join(short_name(key).partition('_')[1:]) for key in keys}
    return endings.pop() if len(keys) > 1 and len(endings) == 1 else ''


def _columns(runs: Sequence[Run], keys: Sequence[str]) -> dict[str, list[str]]:
    """Return the metric keys under each level or parameter, and under '' those that have none."""
    columns: dict[str, list[str]] = {level: [] for level in level_names(runs)}
    for key in keys:
        columns.setdefault(key.rpartition('/')[0].rpartition('/')[2], []).append(key)
    return {level: keys for level, keys in columns.items() if keys}


def _scored_on(runs: Sequence[Run], domain: str, level: str) -> list[tuple[Run, dict[str, Any]]]:
    found = ((run, run.domains.get(domain, {}).get('levels', {}).get(level)) for run in runs)
    return [(run, scores) for run, scores in found if scores]


def _curves_of(runs: Sequence[Run], domain: str) -> dict[str, list[tuple[Run, dict[str, Any]]]]:
    charts: dict[str, list[tuple[Run, dict[str, Any]]]] = {}
    for run in runs:
        for title, curve in run.domains.get(domain, {}).get('curves', {}).items():
            charts.setdefault(title, []).append((run, curve))
    return charts


def _chart_frame(curves: list[dict[str, Any]]) -> dict[str, list[float]]:
    """Choose round ticks that span every point, for each axis."""
    heights = [y for curve in curves for values in curve['series'].values() for y in values]
    bottom = 0 if curves[0].get('from_zero', True) else min(heights)
    spans = {'x': (0, max(max(curve['x']) for curve in curves)), 'y': (bottom, max(heights))}
    ticks = MaxNLocator(5, steps=[1, 2, 2.5, 5]).tick_values
    return {axis: list(ticks(low, max(high, low + 0.01))) for axis, (low, high) in spans.items()}


def _confusion(level: dict[str, Any]) -> dict[str, Any]:
    """Order a confusion matrix by parent, and give each row as percentages of its true class."""
    parents = level.get('parents') or [''] * len(level['classes'])
    order = sorted(range(len(parents)), key=lambda node: parents.index(parents[node]))
    groups = [list(group) for _, group in itertools.groupby(order, parents.__getitem__)]
    totals = [sum(row) for row in level['confusion']]
    return {
        'groups': [(parents[group[0]], group) for group in groups],
        'shares': [
            [100 * count / total for count in row] if total else None
            for row, total in zip(level['confusion'], totals, strict=True)
        ],
    }


def _reliability(level: dict[str, Any]) -> list[dict[str, float]]:
    """Describe each occupied bin: its start, width, share of pixels, confidence and accuracy."""
    bins = level['reliability']
    count, total = len(bins['pixels']), sum(bins['pixels'])
    rows = zip(bins['pixels'], bins['confidence_sum'], bins['hits'], strict=True)
    return [
        {
            'start': index / count,
            'width': 1 / count,
            'share': pixels / total,
            'confidence': confidence / pixels,
            'accuracy': hits / pixels,
        }
        for index, (pixels, confidence, hits) in enumerate(rows)
        if pixels >= _FEWEST_PIXELS
    ]


def _picture(run: Run, name: str) -> str | None:
    """Return a picture as a data URI, if it is still there.

    Its path starts at the work directory, which holds the results file or that file's folder. A
    results file from elsewhere cannot pull other files into the page.
    """
    path = Path(name)
    if path.is_absolute() or '..' in path.parts or path.parts[1:2] != ('pictures',):
        return None
    for base in (run.folder, run.folder.resolve().parent):
        if path.suffix in _PICTURE_TYPES and (base / path).is_file():
            content = base64.b64encode((base / path).read_bytes()).decode()
            return f'data:{_PICTURE_TYPES[path.suffix]};base64,{content}'
    return None
