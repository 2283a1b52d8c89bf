"""The tables of the study's report."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from mmseg_hyp.reporting.comparison import Difference
from mmseg_hyp.studies.heads.claims import CLAIMS, GOALS
from mmseg_hyp.studies.heads.design import HEADS
from mmseg_hyp.studies.heads.embeddings import PERCENTILES
from mmseg_hyp.studies.heads.outcome import BASELINE, Outcome
from mmseg_hyp.studies.heads.schedule import best_of
from mmseg_hyp.studies.heads.scoring import SCALED
from mmseg_hyp.studies.reproduction.comparison import formatted

_MODEL = ['Backbone', 'Head']


class Table(NamedTuple):
    """A table whose first ``names`` columns hold text."""

    title: str
    header: list[str]
    rows: list[list[str]]
    names: int


def all_tables(outcome: Outcome) -> dict[str, Table]:
    """Return the report's tables in order, each under a short name."""
    return {
        'goal': _goal(outcome),
        'claims': _claims(outcome),
        'accuracy': _accuracy(outcome),
        'calibration': _calibration(outcome),
        'norms': _norms(outcome),
        'distances': _distances(outcome),
        'tuning': _tuning(outcome),
    }


def _names(outcome: Outcome, backbone: str, head: str) -> list[str]:
    return [outcome.design.backbones[backbone].label, HEADS[head].label]


def _interval(difference: Difference | None, is_relative: bool) -> str:
    if difference is None:
        return ''
    digits, unit = (0, '%') if is_relative else (1, '')
    value, low, high = (f'{each:+.{digits}f}' for each in difference)
    return f'{value}{unit} [{low}, {high}]' if math.isfinite(difference.low) else value + unit


def _mean(values: Sequence[float], digits: int) -> str:
    return f'{statistics.fmean(values):.{digits}f}' if values else ''


def _title(key: str) -> str:
    return key.replace('/', ' ')


def _goal(outcome: Outcome) -> Table:
    domains, rows = outcome.domains('shift'), []
    for backbone, head in outcome.models():
        found = [goal.differences(outcome, backbone, head) for goal in GOALS]
        if head != BASELINE and any(found):
            cells = [
                _interval(differences.get(domain), goal.is_relative)
                for goal, differences in zip(GOALS, found, strict=True)
                for domain in domains
            ]
            rows.append([*_names(outcome, backbone, head), *cells])
    header = [f'{_title(goal.key)}, {domain}' for goal in GOALS for domain in domains]
    return Table('Each head minus the Euclidean one, under shift', _MODEL + header, rows, 2)


def _claims(outcome: Outcome) -> Table:
    rows = []
    for claim in CLAIMS:
        text = f'{claim.text} ({_title(claim.key)})'
        for backbone, head in claim.models(outcome):
            if differences := claim.differences(outcome, backbone, head):
                cells = '; '.join(
                    f'{domain} {_interval(difference, claim.is_relative)}'
                    for domain, difference in differences.items()
                )
                verdict = claim.verdict(list(differences.values()))
                rows.append([text, *_names(outcome, backbone, head), cells, f'**{verdict}**'])
                text = ''
    return Table("The paper's claims", ['Claim', *_MODEL, 'Difference', 'Verdict'], rows, 5)


def _accuracy(outcome: Outcome) -> Table:
    columns = [(on, f'L{level}/mIoU') for on in outcome.domains('own', 'shift') for level in (0, 1)]
    columns += [(on, 'L1/mIoU') for on in outcome.domains('extra')]
    rows = [
        [
            *_names(outcome, *model),
            str(len(outcome.progress.records[model])),
            *(formatted(outcome.values(*model, *column), 1) for column in columns),
        ]
        for model in outcome.models()
    ]
    header = [*_MODEL, 'Seeds', *(f'{on}, {key[:2]}' for on, key in columns)]
    return Table('mIoU, with its standard error over seeds', header, rows, 2)


def _calibration(outcome: Outcome) -> Table:
    keys = [f'L{level}/{name}' for level in (0, 1) for name in ('ECE', 'cwECE', 'cwECE_top1')]
    rows = []
    for domain in outcome.domains('own', 'shift'):
        for model in outcome.models():
            cells = [
                [_mean(outcome.values(*model, domain, each), 1) for each in (key, key + SCALED)]
                for key in keys
            ]
            cells.append([_mean(outcome.values(*model, domain, 'L0/AUROC'), 1)])
            joined = (' → '.join(filter(None, cell)) for cell in cells)
            rows.append([domain, *_names(outcome, *model), *joined])
    header = ['On', *_MODEL, *map(_title, keys), 'L0 AUROC']
    return Table('Calibration before and after temperature scaling', header, rows, 3)


def _measures(outcome: Outcome, title: str, columns: dict[str, tuple[str, str, int]]) -> Table:
    """Tabulate the flat models. Each column has a domain, a key and a number of decimals."""
    rows = [
        [
            *_names(outcome, *model),
            *(
                _mean(outcome.values(*model, on, key), digits)
                for on, key, digits in columns.values()
            ),
        ]
        for model in outcome.models()
        if not HEADS[model[1]].is_hssn
    ]
    return Table(title, [*_MODEL, *columns], rows, 2)


def _norms(outcome: Outcome) -> Table:
    (own,) = outcome.domains('own')
    columns = {f'{share}%': (own, f'norm p{share}', 3) for share in PERCENTILES}
    columns['% at the cap'] = (own, '% at the cap', 1)
    for domain in outcome.domains('own', 'shift'):
        columns[f'AUROC, {domain}'] = (domain, 'AUROC of the length', 1)
    title = "Percentiles of the norm, and how well the feature's length before any cap finds errors"
    return _measures(outcome, title, columns)


def _distances(outcome: Outcome) -> Table:
    (own,) = outcome.domains('own')
    columns = {key: (own, key, 3) for key in ('CV to embeddings', 'CV to planes')}
    for domain in outcome.domains('own', 'shift'):
        columns[f'Parent bias, {domain}'] = (domain, 'spread of aAcc', 2)
    return _measures(outcome, 'The variation of distances, and parent bias', columns)


def _tuning(outcome: Outcome) -> Table:
    rows = []
    for model, scores in outcome.progress.trials.items():
        cells = {rate: f'{rate:g}: {score:.1f}' for rate, score in sorted(scores.items())}
        if scores:
            cells[best_of(scores)] = f'**{cells[best_of(scores)]}**'
            rows.append([*_names(outcome, *model), ', '.join(cells.values())])
    header = [*_MODEL, "The classifier's learning rate, and the mean mIoU of both levels"]
    return Table('Tuning on `val`', header, rows, 3)
