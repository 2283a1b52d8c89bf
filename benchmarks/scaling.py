"""Scoring at ten times the usual size, against the usual size. In proportion, the ratio is 10."""

from collections.abc import Iterator

from benchmarks.scoring import scoring_case
from benchmarks.timing import Case


def cases(device: str) -> Iterator[Case]:
    usual = scoring_case(device, 19, (1024, 2048), stride=4).ours
    for name, larger in {
        'pixels (21 million)': (19, (3240, 6472), 2),
        'classes (190)': (190, (1024, 2048), 2),
        'levels (20)': (19, (1024, 2048), 20),
    }.items():
        yield Case(
            f'scoring ten times the {name}', scoring_case(device, *larger, stride=4).ours, usual
        )
