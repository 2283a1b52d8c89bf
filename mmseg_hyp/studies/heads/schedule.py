"""Deciding what to train next, from the results that a work directory has."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mmseg_hyp.studies.heads.design import BEST_HYPERBOLIC, HEADS, Design

#: Every head starts its search from this learning rate of the classifier.
_FIRST_RATE = 0.03
_RATE_FACTOR = 4
TRIAL_FILE, SCORES_FILE = 'trial.json', 'scores.json'


class Run(NamedTuple):
    """One training. A trial has the seed 0, and the best one is also the head's first seed."""

    backbone: str
    head: str
    rate: float
    seed: int = 0

    def folder(self, work_dir: Path) -> Path:
        return work_dir / 'runs' / self.backbone / self.head / f'rate{self.rate:g}_seed{self.seed}'


class Job(NamedTuple):
    """A run, and the file that its scoring writes."""

    run: Run
    file: str

    def path(self, work_dir: Path) -> Path:
        return self.run.folder(work_dir) / self.file


def best_of[Key](scores: Mapping[Key, float]) -> Key:
    return max(scores, key=lambda key: scores[key])


def next_rate(scores: Mapping[float, float], first: float) -> float:
    """Step beyond the best rate if it is at an end, and else halfway to its better neighbour.

    Example:
        >>> next_rate({0.03: 60, 0.12: 58}, 0.03), next_rate({0.03: 60, 0.12: 62, 0.48: 61}, 0.03)
        (0.0075, 0.24)
    """
    if not scores:
        return first
    rates, best = sorted(scores), best_of(scores)
    if best == rates[-1]:
        rate = best * _RATE_FACTOR
    elif best == rates[0]:
        rate = best / _RATE_FACTOR
    else:
        at = rates.index(best)
        rate = math.sqrt(
            best * best_of({each: scores[each] for each in rates[at - 1 : at + 2 : 2]})
        )
    return float(f'{rate:.4g}')


@dataclass
class Progress:
    """The state of a study.

    Attributes:
        trials: For each backbone and head, the score on ``val`` of each rate that was tried.
        records: For each backbone and head, the scores of each finished seed.
        best_hyperbolic: The head that ``BEST_HYPERBOLIC`` stands for, once it is known.
        jobs: The work that can start now, most urgent first. It is empty when the study is done.
    """

    trials: dict[tuple[str, str], dict[float, float]]
    records: dict[tuple[str, str], list[dict[str, Any]]]
    best_hyperbolic: str | None
    jobs: list[Job]


def read_progress(design: Design, work_dir: Path) -> Progress:
    """Read all results. Trials come first, and then the seeds in turn, each for all heads."""
    progress = Progress({}, {}, None, [])
    rates: dict[str, float] = {}
    for number, (backbone, settings) in enumerate(design.backbones.items()):
        heads = [
            progress.best_hyperbolic if head == BEST_HYPERBOLIC else head for head in settings.heads
        ]
        starts, rates = rates, {}
        for head in filter(None, heads):
            if number and head not in starts:
                continue
            if tuned_as := HEADS[head].tuned_as:
                rate = rates.get(tuned_as)
            else:
                first = Run(backbone, head, starts.get(head, _FIRST_RATE))
                rate = _tune(first, settings.trials, work_dir, progress)
            if rate is not None:
                rates[head] = rate
                for seed in range(settings.seeds):
                    _read_seed(Run(backbone, head, rate, seed), work_dir, progress)
        hyperbolic = [head for head in heads if head and HEADS[head].is_hyperbolic]
        if not number and hyperbolic and all(head in rates for head in hyperbolic):
            scores = {head: progress.trials[backbone, head][rates[head]] for head in hyperbolic}
            progress.best_hyperbolic = best_of(scores)
    progress.jobs.sort(key=lambda job: (job.file != TRIAL_FILE, job.run.seed))
    return progress


def _tune(first: Run, trials: int, work_dir: Path, progress: Progress) -> float | None:
    """Return a head's best rate, or else add the job of its next trial."""
    scores = progress.trials.setdefault((first.backbone, first.head), {})
    for _ in range(trials):
        job = Job(first._replace(rate=next_rate(scores, first.rate)), TRIAL_FILE)
        if not job.path(work_dir).exists():
            progress.jobs.append(job)
            return None
        scores[job.run.rate] = json.loads(job.path(work_dir).read_bytes())
    return best_of(scores)


def _read_seed(run: Run, work_dir: Path, progress: Progress) -> None:
    job = Job(run, SCORES_FILE)
    if job.path(work_dir).exists():
        record = json.loads(job.path(work_dir).read_bytes())
        progress.records.setdefault((run.backbone, run.head), []).append(record)
    else:
        progress.jobs.append(job)
