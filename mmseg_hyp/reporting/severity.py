"""Scores against the severity of each corruption, laid out for the page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from matplotlib.ticker import MaxNLocator

from mmseg_hyp.reporting.results import Run, declared_scores

#: A score at each severity, where 0 is the domain as it is.
Line = dict[int, float]


@dataclass(frozen=True)
class SeverityPlot:
    """One score on one domain, with a panel for each corruption and a line for each run.

    Attributes:
        domain: The domain without corruption.
        key: The score's key.
        ticks: The marks of the vertical axis, which all panels share.
        panels: Each corruption's runs, with their lines.
    """

    domain: str
    key: str
    ticks: list[float]
    panels: dict[str, list[tuple[Run, Line]]]


def severity_plots(runs: Sequence[Run]) -> Iterator[SeverityPlot]:
    """Yield a plot for each corrupted domain and each score that is declared to have one."""
    entries = [entry for run in runs for entry in run.domains.values()]
    domains = dict.fromkeys(entry['corruption']['of'] for entry in entries if 'corruption' in entry)
    keys = [key for key, score in declared_scores(runs).items() if score.get('against_severity')]
    for domain in domains:
        for key in sorted(keys, key=lambda key: key.rpartition('/')[0]):
            panels: dict[str, list[tuple[Run, Line]]] = {}
            for run in runs:
                for name, line in _lines(run, domain, key).items():
                    panels.setdefault(name, []).append((run, line))
            peaks = [max(line.values()) for lines in panels.values() for _, line in lines]
            if peaks:
                ticks = MaxNLocator(4, steps=[1, 2, 2.5, 5]).tick_values(0, max(*peaks, 0.01))
                yield SeverityPlot(domain, key, list(ticks), panels)


def _lines(run: Run, domain: str, key: str) -> dict[str, Line]:
    clear = run.domains.get(domain, {}).get('metrics', {}).get(key)
    lines: dict[str, Line] = {}
    for entry in run.domains.values():
        corruption, score = entry.get('corruption'), entry['metrics'].get(key)
        if corruption and corruption['of'] == domain and score is not None:
            line = lines.setdefault(corruption['name'], {} if clear is None else {0: clear})
            line[corruption['severity']] = score
    return {name: dict(sorted(line.items())) for name, line in lines.items()}
