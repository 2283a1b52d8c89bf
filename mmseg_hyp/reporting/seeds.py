"""Pooling the results of runs that differ only in their seed."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mmseg_hyp.evaluation.intervals import Bootstrap, Variance
from mmseg_hyp.reporting.stored_bootstrap import encode, read_bootstrap
from mmseg_hyp.task import Entry


def mean_and_error(values: Sequence[float]) -> tuple[float | None, float | None]:
    """Return the mean and its standard error. Each is ``None`` if there are too few values."""
    error = float(np.std(values, ddof=1)) / len(values) ** 0.5 if len(values) > 1 else None
    return statistics.fmean(values) if values else None, error


def pool_seeds(members: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return results whose scores are the means of those of several seeds on the same images.

    Each domain also gets ``seeds`` and the standard ``errors`` of its means. Its intervals cover
    the choice of the images and that of the seeds. All other fields are the first member's.
    """
    seeds = [member['seed'] for member in members]
    domains = {
        name: {**_pool_domain([member['domains'][name] for member in members]), 'seeds': seeds}
        for name in members[0]['domains']
    }
    return {**members[0], 'domains': domains}


def seed_variances(first: Entry, second: Entry, key: str) -> list[Variance]:
    """Return the variances that the seeds of two runs give the difference of their scores.

    A single run is taken to depend on its seed as much as the members of a pooled one do.
    """
    pooled = [entry for entry in (first, second) if 'seeds' in entry]
    variances = []
    for entry in pooled:
        count, of_mean = len(entry['seeds']), entry['errors'][key] ** 2
        of_single_run = count * of_mean if len(pooled) == 1 else 0
        variances.append(Variance(of_mean + of_single_run, count - 1))
    return variances


def _pool_domain(entries: Sequence[Entry]) -> Entry:
    first = entries[0]
    keys = [key for key in first['metrics'] if all(key in entry['metrics'] for entry in entries)]
    pooled: Entry = {**first, 'metrics': {}, 'errors': {}}
    for key in keys:
        values = [entry['metrics'][key] for entry in entries]
        pooled['metrics'][key], pooled['errors'][key] = mean_and_error(values)
    if 'bootstrap' not in first:
        return pooled

    members = [read_bootstrap(entry) for entry in entries]
    deviations = {
        key: np.mean([member.deviations[key] for member in members], 0)
        for key in keys
        if all(key in member.deviations for member in members)
    }
    bootstrap = Bootstrap(deviations, members[0].blocks)
    pooled['intervals'] = {
        key: bootstrap.interval(
            key, pooled['metrics'][key], Variance(pooled['errors'][key] ** 2, len(entries) - 1)
        )
        for key in deviations
    }
    encoded = {key: encode(values) for key, values in deviations.items()}
    return {**pooled, 'bootstrap': {**first['bootstrap'], 'deviations': encoded}}
