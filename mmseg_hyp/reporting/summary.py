"""Results as terminal text and as CSV."""

from collections.abc import Iterator, Sequence
from typing import Any

from mmseg_hyp.reporting.cells import interval_text, score_text
from mmseg_hyp.reporting.comparison import leader, legend
from mmseg_hyp.reporting.results import (
    Run,
    caveats,
    domain_names,
    level_names,
    metric_keys,
    protocol_note,
    sections,
    units_note,
)
from mmseg_hyp.reporting.stored_bootstrap import remark_on_intervals
from mmseg_hyp.utils.files import csv_text
from mmseg_hyp.utils.tables import text_table


def terminal_summary(runs: Sequence[Run]) -> str:
    """Lay out the tables of scores, and then what each domain left out."""
    lines = [
        f'{", ".join(run.name for run in runs)}: {protocol_note(runs)}, scores {units_note(runs)}'
    ]
    for title, keys in sections(runs).items():
        lines += filter(None, [title, _table(runs, keys)])
    remarks: dict[str, None] = {}
    for domain in domain_names(runs):
        for run in (run for run in runs if domain in run.domains):
            owner = f'{domain}, {run.name}' if len(runs) > 1 else domain
            found = remarks_on(run.domains[domain])
            remarks.update(dict.fromkeys(f'{owner}: {remark}' for remark in found))
    return '\n'.join([*lines, *legend(runs, 'A star'), *remarks, *caveats(runs)])


def _table(runs: Sequence[Run], keys: Sequence[str]) -> str:
    """Lay out the scores with these keys, in one row for each domain, run and level."""
    rows: list[tuple[list[Any], dict[str, str]]] = []
    several = len(runs) > 1
    for domain in domain_names(runs):
        for run in (run for run in runs if domain in run.domains):
            entry = run.domains[domain]
            by_level: dict[str, dict[str, str]] = {}
            for key in (key for key in entry['metrics'] if key in keys):
                level, _, measure = key.rpartition('/')
                level = level or ('other metric' if 'levels' in entry else '')
                mark = '*' if leader(runs, domain, key) is run else ''
                lines = f'{mark}{score_text(entry, key)}', interval_text(entry, key, '{}..{}')
                by_level.setdefault(level, {})[measure] = '\n'.join(filter(None, lines))
            for level, scores in by_level.items():
                names = [domain, run.name] if several else [domain]
                rows.append(([*names, entry['images'], level], scores))

    measures = list(dict.fromkeys(measure for _, scores in rows for measure in scores))
    headings = ['domain', 'run'] if several else ['domain']
    has_levels = any(f'{level}/' in key for level in level_names(runs) for key in keys)
    headings += ['images', 'level' if has_levels else 'part']
    if not any(head[-1] for head, _ in rows):  # No score has a level or a prefix.
        headings.pop()
    return text_table(
        [*headings, *measures],
        ([*head[: len(headings)], *map(scores.get, measures)] for head, scores in rows),
    )


def remarks_on(entry: dict[str, Any]) -> Iterator[str]:
    """Say which files a domain left out, and which classes stayed out of which mean."""
    for reason, count in entry.get('left_out', {}).items():
        if count:
            yield f'left out {count} {reason.replace("_", " ")}'
    yield from entry.get('notes', ())
    if remark := remark_on_intervals(entry):
        yield remark
    if seeds := entry.get('seeds'):
        yield (
            f'the scores are means over the seeds {", ".join(map(str, seeds))}, and other details '
            f'are those of seed {seeds[0]}'
        )
    if backoff := entry.get('backoff'):
        yield (
            'back-off at the stored threshold of {threshold:g}: accuracy {accuracy:.2f}, '
            'specificity {specificity:.2f}'.format(**backoff)
        )
    for name, level in entry.get('levels', {}).items():
        means: dict[tuple[str, ...], list[str]] = {}
        for mean, counted in level['classes_in_mean'].items():
            absent = tuple(item for item in level['classes'] if item not in counted)
            means.setdefault(absent, []).append(mean)
        for absent, names in means.items():
            if absent:
                total = len(level['classes'])
                yield (
                    f'{name} {", ".join(names)}: mean of {total - len(absent)} of {total} classes, '
                    f'without {", ".join(absent)}'
                )


def domain_csv(runs: Sequence[Run]) -> str:
    """Write one row for each run and domain, unrounded. The intervals follow the scores."""
    entries = [(run, *item) for run in runs for item in run.domains.items()]
    keys = metric_keys(runs)
    header = ['run', 'protocol', 'domain', 'images', *keys]
    header += [f'{key} {end}' for key in keys for end in ('low', 'high')]
    has_means = any(run.members for run in runs)
    if has_means:
        header += ['seeds', *(f'{key} standard error' for key in keys)]
    rows = []
    for run, name, entry in entries:
        row = [run.name, run.results['protocol'], name, entry['images']]
        row += map(entry['metrics'].get, keys)
        row += (end for key in keys for end in entry.get('intervals', {}).get(key, (None, None)))
        if has_means:
            row += [len(run.members) or 1, *map(entry.get('errors', {}).get, keys)]
        rows.append(row)
    return csv_text(header, rows)


def class_columns(runs: Sequence[Run]) -> list[str]:
    """Return the names of everything that any run has for each class."""
    entries = [entry for run in runs for entry in run.domains.values()]
    levels = [level for entry in entries for level in entry.get('levels', {}).values()]
    return list(dict.fromkeys(name for level in levels for name in level['per_class']))


def _each_seed(runs: Sequence[Run]) -> Iterator[tuple[str, Run]]:
    for run in runs:
        if not run.members:
            yield run.name, run
        for member in run.members:
            yield f'{run.name} (seed {member.results["seed"]})', member


def class_csv(runs: Sequence[Run]) -> str:
    """Write one row for each run, domain, level and class. An empty cell is not in its mean."""
    columns, rows = class_columns(runs), []
    for title, run in _each_seed(runs):
        for domain, entry in run.domains.items():
            for level_name, level in entry.get('levels', {}).items():
                values = level['per_class']
                for index, name in enumerate(level['classes']):
                    cells = [values[key][index] if key in values else None for key in columns]
                    rows.append([title, run.results['protocol'], domain, level_name, name, *cells])
    return csv_text(['run', 'protocol', 'domain', 'level', 'class', *columns], rows)
