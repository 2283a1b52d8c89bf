"""Time and peak memory of several contenders."""

import itertools
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch.profiler import ProfilerActivity, profile

#: A slow case is repeated only until it has taken this many seconds.
_PATIENCE = 6


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: float


@dataclass(frozen=True)
class Case:
    """Our way and the baseline's way to do one piece of work, and the ratios that we aim for.

    A contender that returns a ``Cost`` has measured itself, and runs three times at most.
    """

    name: str
    ours: Callable[[], object]
    baseline: Callable[[], object]
    target: float | None = None
    memory_target: float | None = None


def measure(contenders: Sequence[Callable[[], object]], repeats: int, device: str) -> list[Cost]:
    """Run the contenders in turn, so that a change in the machine's load falls on them all."""
    first = [_with_peak(contender, device) for contender in contenders]
    if all(isinstance(result, Cost) for result, _ in first):
        rounds = [[result for result, _ in first]]
        rounds += [[run() for run in contenders] for _ in range(min(repeats, 3) - 1)]
        return [
            sorted(own, key=lambda cost: cost.seconds)[len(own) // 2]
            for own in zip(*rounds, strict=True)
        ]
    times: list[list[float]] = [[] for _ in contenders]
    while len(times[0]) < repeats and (len(times[0]) < 2 or sum(map(sum, times)) < _PATIENCE):
        for contender, record in zip(contenders, times, strict=True):
            start = now()
            contender()
            record.append(now() - start)
    return [Cost(statistics.median(own), peak) for own, (_, peak) in zip(times, first, strict=True)]


def _with_peak(contender: Callable[[], object], device: str) -> tuple[object, int]:
    """Its result, and the most bytes of new tensors that it held at once."""
    if device.startswith('cuda'):
        if isinstance(result := contender(), Cost):
            return result, 0
        # The first call is left out, because cuDNN tries large workspaces in it.
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return contender(), torch.cuda.max_memory_allocated() - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as record:
        result = contender()
    events = [e for e in record.profiler.kineto_results.events() if e.name() == '[memory]']
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return result, max(itertools.accumulate(changes), default=0)


def top_entries(contender: Callable[[], object], device: str) -> str:
    """The four operations that take most of a contender's time, with their shares."""
    with profile() as record:
        contender()
    kind = 'self_cpu_time_total' if device == 'cpu' else 'self_device_time_total'
    times = Counter({event.key: getattr(event, kind) for event in record.key_averages()})
    return ', '.join(
        f'`{key.removeprefix("aten::")}` {100 * own / times.total():.0f}%'
        for key, own in times.most_common(4)
    )


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
