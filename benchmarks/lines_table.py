"""Table 1 of "Hinge-Wasserstein" at reduced scale: ``python -m benchmarks.lines_table``.

Trains each loss over several seeds, skipping finished runs, and rewrites its table in the docs.
"""

import argparse
from pathlib import Path

from benchmarks.pages import publish, train_and_test
from mmseg_hyp.reporting import results
from mmseg_hyp.studies.reproduction.comparison import formatted

_CONFIG = 'configs/horizon/lines_small.py'
_KEYS = ('AUC', 'alpha/AUSE', 'rho/AUSE', 'alpha/CRPS', 'rho/CRPS')
#: Each row's loss, hinge, sigma, normalisation and labelled lines.
_ROWS = {
    'plain W1': ('w1', 0, 4, 'softplus', 'first'),
    'hinge 0.005': ('w1', 0.005, 4, 'softplus', 'first'),
    'hinge 0.01': ('w1', 0.01, 4, 'softplus', 'first'),
    'hinge 0.015': ('w1', 0.015, 4, 'softplus', 'first'),
    'NLL': ('cross_entropy', 0, 0, 'softmax', 'first'),
    'Cramér': ('cramer', 0, 4, 'softplus', 'first'),
    'smoothed cross-entropy': ('cross_entropy', 0, 4, 'softmax', 'first'),
    'plain W1, both lines labelled': ('w1', 0, 4, 'softplus', 'both'),
}
_SETTINGS = (
    'model.head.loss.kind',
    'model.head.loss.hinge',
    'model.head.loss.sigma',
    'model.head.normalisation',
    'train_dataloader.dataset.labelled',
)


def _scores(row: str, seed: int, work_dir: Path) -> dict[str, dict[str, float]]:
    options = [f'{key}={value}' for key, value in zip(_SETTINGS, _ROWS[row], strict=True)]
    folder = work_dir / f'{results.slug(row)}_seed{seed}'
    return train_and_test(_CONFIG, folder, [f'randomness.seed={seed}', *options], ['--fp32'])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/lines_table'))
    parser.add_argument('--seeds', type=int, default=3, choices=range(2, 11))
    args = parser.parse_args()

    columns = [('lines/clear', 'AUC'), *(('lines/ambiguous', key) for key in _KEYS)]
    rows = []
    for row in _ROWS:
        runs = [_scores(row, seed, args.work_dir) for seed in range(args.seeds)]
        values = ([run[domain][key] for run in runs] for domain, key in columns)
        digits = (1 + ('CRPS' in key) for _, key in columns)
        rows.append([row, *map(formatted, values, digits)])
    publish('lines', ['Loss', 'AUC, one line', *(key.replace('/', ' ') for key in _KEYS)], rows, 1)


if __name__ == '__main__':
    main()
