"""The finished runs of a study, pooled over seeds, and their paired differences."""

import math
from collections.abc import Iterator
from pathlib import Path

from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.intervals import margin
from mmseg_hyp.reporting.comparison import Difference, paired_difference
from mmseg_hyp.reporting.results import Run
from mmseg_hyp.reporting.seeds import pool_seeds, seed_variances
from mmseg_hyp.studies.heads.design import Design, Role
from mmseg_hyp.studies.heads.schedule import read_progress

BASELINE = 'euclidean'


class Outcome:
    """What a work directory holds so far.

    Attributes:
        design: The study.
        progress: Its trials, and the scores of each seed.
    """

    def __init__(self, design: Design, work_dir: Path) -> None:
        self.design, self.progress = design, read_progress(design, work_dir)
        if not self.progress.records:
            raise InputError(
                f'{work_dir} has no finished run of this study, trained and also tested. Tests '
                'follow the tuning of all heads: run the study further, or give its --work-dir'
            )
        self._runs = {
            key: Run(key[1], key[0], pool_seeds(seeds) if len(seeds) > 1 else seeds[0], work_dir)
            for key, seeds in self.progress.records.items()
        }

    def models(self) -> Iterator[tuple[str, str]]:
        """Yield each backbone and head that has a finished seed."""
        yield from self._runs

    def domains(self, *roles: Role) -> list[str]:
        """Return the scored domains that have one of these roles."""
        scored = next(iter(self._runs.values())).domains
        chosen = (domain.name for domain in self.design.domains if domain.role in roles)
        return [name for name in chosen if name in scored]

    def values(self, backbone: str, head: str, domain: str, key: str) -> list[float]:
        """Return a score of each seed that has it."""
        records = self.progress.records.get((backbone, head), ())
        metrics = (record['domains'][domain]['metrics'] for record in records)
        return [scores[key] for scores in metrics if key in scores]

    def mean(self, backbone: str, head: str, domain: str, key: str) -> float | None:
        """Return a score's mean over the seeds, if they all have it."""
        run = self._runs.get((backbone, head))
        return run.domains[domain]['metrics'].get(key) if run else None

    def difference(
        self, backbone: str, head: str, other: str, domain: str, key: str
    ) -> Difference | None:
        """Return one head's mean minus another's, with its 95% interval.

        The interval covers the seeds, and also the images if the score was resampled. It is
        unbounded until both heads have two seeds.
        """
        first, second = (self.mean(backbone, each, domain, key) for each in (head, other))
        if first is None or second is None:
            return None
        runs, value = [self._runs[backbone, each] for each in (head, other)], first - second
        entries = [run.domains[domain] for run in runs]
        if not all('seeds' in entry for entry in entries):
            return Difference(value, -math.inf, math.inf)
        if paired := paired_difference(runs[0], runs[1], domain, key):
            return paired
        half_width = margin(seed_variances(entries[0], entries[1], key))
        return Difference(value, value - half_width, value + half_width)

    def relative_difference(
        self, backbone: str, head: str, other: str, domain: str, key: str
    ) -> Difference | None:
        """Return :meth:`difference` in percent of the other head's mean."""
        difference = self.difference(backbone, head, other, domain, key)
        if not (difference and (base := self.mean(backbone, other, domain, key))):
            return None
        return Difference(*(100 * each / base for each in difference))
