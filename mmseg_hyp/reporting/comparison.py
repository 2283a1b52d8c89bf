"""Comparing runs by a paired bootstrap."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mmseg_hyp.evaluation.intervals import interval_around
from mmseg_hyp.reporting.results import Run, declared_scores, differences, domain_names
from mmseg_hyp.reporting.seeds import seed_variances
from mmseg_hyp.utils.files import csv_text

#: A lead below this share of the score can come from rounding, as between a model and its export.
_ROUNDING = 1e-4


class Difference(NamedTuple):
    """One run's score minus another's, with the ends of its 95% interval."""

    value: float
    low: float
    high: float


def paired_difference(first: Run, second: Run, domain: str, key: str) -> Difference | None:
    """Compare two runs that were scored on the same images, if both have the score's interval.

    Both saw the same resamples, so what makes a resample hard for both cancels out.
    """
    one, other = first.bootstraps[domain], second.bootstraps[domain]
    if key not in one.deviations or key not in other.deviations:
        return None
    entries = first.domains[domain], second.domains[domain]
    value = entries[0]['metrics'][key] - entries[1]['metrics'][key]
    deviations, of_seeds = (
        one.deviations[key] - other.deviations[key],
        seed_variances(*entries, key),
    )
    return Difference(value, *interval_around(value, deviations, one.blocks, of_seeds))


def leader(runs: Sequence[Run], domain: str, key: str, network: str | None = None) -> Run | None:
    """Return the run whose score is significantly better than that of each other run.

    Args:
        runs: All runs of the report. If any two cannot be compared on the domain, none leads.
        domain: The domain's name.
        key: The score's key. A score whose direction no run declares is not ranked.
        network: Rank only the runs of this network.
    """
    rivals = [
        run
        for run in runs
        if key in run.domains.get(domain, {}).get('metrics', ()) and network in (None, run.network)
    ]
    declared = declared_scores(runs).get(key) if len(rivals) > 1 else None
    if not declared or declared['higher_is_better'] is None or differences(runs, domain):
        return None
    sign = 1 if declared['higher_is_better'] else -1
    best, *others = sorted(rivals, key=lambda run: -sign * run.domains[domain]['metrics'][key])
    leads = (paired_difference(best, other, domain, key) for other in others)
    least = _ROUNDING * abs(best.domains[domain]['metrics'][key])
    is_significant = all(
        lead and min(sign * lead.low, sign * lead.high) > 0 and abs(lead.value) > least
        for lead in leads
    )
    return best if is_significant else None


def _all_differences(runs: Sequence[Run]) -> Iterator[list[object]]:
    for domain in domain_names(runs):
        for first, second in itertools.combinations([r for r in runs if domain in r.domains], 2):
            if not differences([first, second], domain):
                for key in first.domains[domain]['metrics']:
                    if difference := paired_difference(first, second, domain, key):
                        yield [domain, first.name, second.name, key, *difference]


def difference_csv(runs: Sequence[Run]) -> str:
    """Write one row for each domain, pair of runs and score that can be compared."""
    header = ['domain', 'run', 'minus run', 'score', 'difference', 'low', 'high']
    return csv_text(header, _all_differences(runs))


def legend(runs: Sequence[Run], mark: str = 'Bold') -> list[str]:
    """Return the sentences that explain a table's intervals, errors and marks of a lead."""
    entries = [entry for run in runs for entry in run.domains.values()]
    has_intervals = any(entry.get('intervals') for entry in entries)
    sentences = []
    if has_intervals:
        sentences.append('Below each score is its 95% interval.')
    if any(run.members for run in runs):
        sentences.append(
            'A score with \N{PLUS-MINUS SIGN} is a mean over seeds, with its standard error.'
        )
    if len(runs) < 2:
        return sentences
    if has_intervals:
        sentences.append(f'{mark} marks a lead that is significant in a paired bootstrap.')
        if sum(not run.members for run in runs) > 1:
            sentences.append('Between runs of one seed each, a lead may be luck in training.')
    if any(not entry.get('intervals') for entry in entries):
        sentences.append('Where a run has no intervals, no lead can be tested or marked.')
    return sentences
