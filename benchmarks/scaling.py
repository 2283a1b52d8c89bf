"""Work of ten times the usual size, against the usual size. In proportion, the ratio is 10."""

from collections.abc import Iterator

from benchmarks.losses import loss_case
from benchmarks.scoring import scoring_case
from benchmarks.timing import Case


def cases(device: str) -> Iterator[Case]:
    for work, build, size, large in (
        ('scoring', lambda *own: scoring_case(device, *own), (1024, 2048), (3240, 6472)),
        ('HSSN loss', lambda *own: loss_case(device, *own), (512, 1024), (1620, 3236)),
    ):
        usual = build(19, size, 2).ours
        for name, larger in {
            f'pixels ({large[0]}x{large[1]})': (19, large, 2),
            'classes (190)': (190, size, 2),
            'levels (20)': (19, size, 20),
        }.items():
            yield Case(f'{work}, ten times the {name}', build(*larger).ours, usual)
