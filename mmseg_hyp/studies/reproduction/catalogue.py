"""Every table and figure of the two papers."""

import csv
from dataclasses import dataclass
from pathlib import Path

_HYP = 'Flat-Hyp DeepLabV3+'
_EUC = 'Flat-Euc DeepLabV3+'
_HSSN = 'HSSN DeepLabV3+'
#: The dataset that each qualitative figure shows, by the number of the figure.
_FIGURE_DATASETS = {
    4: 'wilddash',
    8: 'cityscapes',
    9: 'mapillary',
    10: 'idd',
    11: 'acdc',
    12: 'bdd100k',
    13: 'wilddash',
}


@dataclass(frozen=True)
class Study:
    """An ``analyze`` command.

    Attributes:
        name: The name of the analysis.
        runs: The training runs. The first is analysed, and the others are drawn next to it.
        domain: The dataset to analyse it on.
        flags: Further command-line arguments.
    """

    name: str
    runs: tuple[str, ...] = ()
    domain: str = 'cityscapes'
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Entry:
    """A table or figure of a paper.

    Attributes:
        name: The name of the entry. A table has a CSV file of this name in ``tables/``.
        title: A short description.
        studies: The analyses that produce the entry.
        reported: The training runs to pass to the ``report`` command, which draws the figure.
    """

    name: str
    title: str
    studies: tuple[Study, ...] = ()
    reported: tuple[str, ...] = ()

    @property
    def rows(self) -> list[dict[str, str]]:
        """The table's rows. Each has a ``run``, a ``domain``, and the paper's value per metric."""
        path = Path(__file__).parent / 'tables' / f'{self.name}.csv'
        return list(csv.DictReader(path.read_text().splitlines())) if path.is_file() else []


def _embeddings(*runs: str) -> Study:
    return Study('embeddings', runs, flags=('--classes', 'road', 'sky'))


_DISTANCES = (_embeddings(_EUC), _embeddings(_HYP, _EUC))
_ENTRIES = (
    Entry('bias-table-1', 'Calibration on six datasets'),
    Entry('bias-table-2', 'Accuracy on six datasets'),
    Entry('bias-table-3', 'Embedding norms', (_embeddings(_HYP),)),
    Entry('bias-figure-1', 'Hyperplanes and gyroplanes', (Study('planes', (_EUC,)),)),
    Entry('bias-figure-2', 'HSSN with non-semantic trees'),
    Entry('bias-figure-3', 'Concavity of the distance', (Study('concavity'),)),
    Entry('bias-figure-5', 'Distances between embeddings', _DISTANCES),
    Entry('bias-figure-6', 'Distances to planes', _DISTANCES),
    Entry('bias-figure-7', 'The hierarchy', (Study('hierarchy', flags=('cityscapes',)),)),
    *(
        Entry(
            f'bias-figure-{n}',
            f'Examples of {name}',
            (Study('compare', (_HSSN, _EUC, _HYP), name),),
        )
        for n, name in _FIGURE_DATASETS.items()
    ),
    Entry('hinge-table-1', 'Synthetic lines'),
    Entry('hinge-table-2', 'Stereo'),
    Entry('hinge-table-3', 'Horizon Lines in the Wild'),
    Entry('hinge-table-4', 'Stereo, by uncertainty measure'),
    Entry('hinge-table-5', 'Horizon Lines in the Wild, all hinges'),
    Entry('hinge-table-6', 'Synthetic lines, Dirac targets'),
    Entry('hinge-table-7', 'Stereo, all hinges'),
    Entry('hinge-figure-1', "Single pixels' disparities", reported=('stereo hinge=0.01',)),
    Entry('hinge-figure-2', 'Horizons with their densities', reported=('hlw hinge=0.01',)),
    Entry('hinge-figure-3', 'Synthetic images', reported=('lines hinge=0.01',)),
    Entry(
        'hinge-figure-4',
        'Sparsification errors',
        reported=('hlw nll', 'hlw hinge=0', 'hlw hinge=0.02'),
    ),
    Entry('hinge-figure-5', 'Densities for two lines', reported=('lines hinge=0.01',)),
    Entry(
        'hinge-figure-6',
        'Entropy for one line and two',
        reported=('lines nll', 'lines hinge=0', 'lines hinge=0.01'),
    ),
    Entry('hinge-figure-7', 'More horizons', reported=('hlw hinge=0.01',)),
)


def _sort_key(entry: Entry) -> tuple[str, bool, int]:
    paper, kind, number = entry.name.split('-')
    return paper, kind == 'figure', int(number)


ENTRIES = {entry.name: entry for entry in sorted(_ENTRIES, key=_sort_key)}
