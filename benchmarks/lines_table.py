"""Table 1 of "Hinge-Wasserstein" at reduced scale: ``python -m benchmarks.lines_table``.

Trains each loss over several seeds, skipping finished runs, and prints the table in Markdown.
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

from mmseg_hyp.reporting import results

_ROOT = Path(__file__).resolve().parents[1]
_CONFIG = _ROOT / 'configs/horizon/lines_small.py'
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
    folder = work_dir / f'{results.slug(row)}_seed{seed}'
    if not (folder / results.FILE_NAME).exists():
        print(f'{row}, seed {seed}', file=sys.stderr, flush=True)
        options = [f'{key}={value}' for key, value in zip(_SETTINGS, _ROWS[row], strict=True)]
        flags = ['--work-dir', folder, '--cfg-options', f'randomness.seed={seed}', *options]
        _run('train', '--fp32', *flags)
        _run('test', folder, *flags)
    domains = results.load(folder / results.FILE_NAME)['domains']
    return {name: entry['metrics'] for name, entry in domains.items()}


def _run(command: str, *arguments: object) -> None:
    line = [sys.executable, _ROOT / f'tools/{command}.py', _CONFIG, *map(str, arguments)]
    subprocess.run(line, check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/lines_table'))
    parser.add_argument('--seeds', type=int, default=3, choices=range(2, 11))
    args = parser.parse_args()

    columns = [('lines/clear', 'AUC'), *(('lines/ambiguous', key) for key in _KEYS)]
    print('| Loss | AUC, one line |', ' | '.join(key.replace('/', ' ') for key in _KEYS), '|')
    print('|---|' + '---:|' * len(columns))
    for row in _ROWS:
        runs = [_scores(row, seed, args.work_dir) for seed in range(args.seeds)]
        cells = []
        for domain, key in columns:
            values = [run[domain][key] for run in runs]
            error, digits = statistics.stdev(values) / len(values) ** 0.5, 1 + ('CRPS' in key)
            cells.append(f'{statistics.mean(values):.{digits}f} ± {error:.{digits}f}')
        print(f'| {row} | {" | ".join(cells)} |', flush=True)


if __name__ == '__main__':
    main()
