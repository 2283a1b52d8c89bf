"""The ResNet-18 recipes on CamVid: ``python -m benchmarks.camvid_tables DATA``.

Trains, tests and calibrates, skipping what is finished, and rewrites the docs' tables.
"""

import argparse
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.pages import folder_of, publish, run, train_and_test
from mmseg_hyp.reporting import results
from mmseg_hyp.studies.reproduction.comparison import formatted

_SEEDS = {'flat_euc': 3, 'flat_hyp': 3, 'hssn': 1}
_NAMES = {'flat_euc': 'Flat-Euc', 'flat_hyp': 'Flat-Hyp', 'hssn': 'HSSN'}
_SCORES = [f'L{n}/{key}' for n in '01' for key in ('mIoU', 'ECE', 'cwECE', 'cwECE_top1')]
_ACCURACIES = (95, 99)


def write_halves(camvid: Path, root: Path) -> None:
    """Copy the first half of each test sequence to ``val``, and the second half to ``test``."""
    masks = {path.stem: path for path in (camvid / 'testannot').glob('*.png')}
    frames = sorted(path for path in (camvid / 'test').iterdir() if path.stem in masks)
    for _, group in itertools.groupby(frames, lambda frame: frame.stem.partition('_')[0]):
        sequence = list(group)
        for at, frame in enumerate(sequence):
            half = 'val' if at < len(sequence) // 2 else 'test'
            for file, folder in ((frame, root / half), (masks[frame.stem], root / f'{half}annot')):
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, folder)


def measure(method: str, seed: int, camvid: Path, work_dir: Path) -> dict[str, float]:
    """One model's scores on ``test``."""
    config, folder = f'configs/camvid/{method}_r18.py', work_dir / f'{method}_seed{seed}'
    root = ['--data-root', camvid]
    return train_and_test(config, folder, [f'randomness.seed={seed}'], root, root)['camvid']


def calibrated(method: str, work_dir: Path) -> Iterator[dict[str, Any]]:
    """The second halves' entries: as trained, and then calibrated for each wanted accuracy."""
    config, folder = f'configs/camvid/{method}_r18.py', work_dir / f'{method}_seed0'
    root = ['--data-root', work_dir / 'frames/halves']
    for accuracy in (None, *_ACCURACIES):
        out = folder / f'halves_{accuracy}'
        checkpoint = out / 'model.pth' if accuracy else folder
        if not (out / results.FILE_NAME).exists():
            if accuracy:
                flags = ['--accuracy', accuracy, '--confidence', 0, '--out', checkpoint]
                run('calibrate', config, folder, *root, '--one-temperature', *flags)
            run('test', config, checkpoint, *root, '--work-dir', out)
        saved = results.load(out / results.FILE_NAME)
        yield {**saved['domains']['camvid'], **(saved['calibration'] or {})}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('data', type=folder_of('camvid'), help='the folder that holds camvid')
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/camvid_tables'))
    args = parser.parse_args()
    camvid, rows = args.data / 'camvid', []
    for method, count in _SEEDS.items():
        runs = [measure(method, seed, camvid, args.work_dir) for seed in range(count)]
        digits = {key: 2 if key.endswith('ECE') else 1 for key in _SCORES}
        cells = (formatted([scores[key] for scores in runs], digits[key]) for key in _SCORES)
        rows.append([_NAMES[method], *cells])
    publish('camvid', ['Model', *(key.replace('/', ' ') for key in _SCORES)], rows, 1)

    write_halves(camvid, args.work_dir / 'frames/halves')
    keys, before_and_after, backoff = [key for key in _SCORES if key.endswith('ECE')], [], []
    for method, name in _NAMES.items():
        plain, *fitted = calibrated(method, args.work_dir)
        pairs = (
            ' → '.join(f'{own["metrics"][key]:.2f}' for own in (plain, fitted[0])) for key in keys
        )
        before_and_after.append([name, f'{fitted[0]["temperature"]:.2f}', *pairs])
        backoff.append(
            [
                name,
                *('{accuracy:.1f} ({specificity:.0f})'.format(**own['backoff']) for own in fitted),
            ]
        )
    publish(
        'calibration',
        ['Model', 'Temperature', *(key.replace('/', ' ') for key in keys)],
        before_and_after,
        1,
    )
    publish('backoff', ['Model', *(f'{accuracy} asked' for accuracy in _ACCURACIES)], backoff, 1)


if __name__ == '__main__':
    main()
