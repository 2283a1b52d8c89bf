"""Timing several contenders against each other."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Case:
    """Our way and the baseline's way to do one piece of work."""

    name: str
    ours: Callable[[], object]
    baseline: Callable[[], object]
    target: float | None = None


def median_seconds(contenders: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    """Run the contenders in turn, so that a change in the machine's load falls on them all."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(1 + repeats):
        for contender, record in zip(contenders, times, strict=True):
            start = _now()
            contender()
            record.append(_now() - start)
    return [statistics.median(record[1:]) for record in times]


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
