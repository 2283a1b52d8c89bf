"""The first paper at CamVid's scale: ``python -m benchmarks.camvid_tables DATA``.

Trains, tests, studies and calibrates, skipping what is finished, and rewrites the docs' tables.
"""

import argparse
import itertools
import json
import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.pages import folder_of, publish, run, train_and_test
from mmseg_hyp.cli import main as command
from mmseg_hyp.data.corruptions import Corruption
from mmseg_hyp.reporting import results
from mmseg_hyp.studies.reproduction.comparison import formatted

_SEEDS = {'flat_euc': 3, 'flat_hyp': 3, 'hssn': 1}
_NAMES = {'flat_euc': 'Flat-Euc', 'flat_hyp': 'Flat-Hyp', 'hssn': 'HSSN'}
_CORRUPTIONS = [Corruption(name, 3) for name in ('fog', 'dark', 'noise')]
_SCORES = [f'L{n}/{key}' for n in '01' for key in ('mIoU', 'ECE', 'cwECE', 'cwECE_top1')]
_ACCURACIES = (95, 99)
_IN_PROCESS = ['test_dataloader.num_workers=0']


def write_frames(camvid: Path, root: Path) -> dict[str, Path]:
    """Every third test frame under each shift, and the two halves of each test sequence.

    The shifted frames are files, because the studies read them too.
    """
    masks = {path.stem: path for path in (camvid / 'testannot').glob('*.png')}
    frames = sorted(path for path in (camvid / 'test').iterdir() if path.stem in masks)

    def place(frame: Path, folder: Path) -> Path:
        for own in (folder, folder.with_name(f'{folder.name}annot')):
            own.mkdir(parents=True, exist_ok=True)
        shutil.copy(masks[frame.stem], own)
        return folder / f'{frame.stem}.png'

    shifts = {'clear': np.asarray, **{str(corruption): corruption for corruption in _CORRUPTIONS}}
    folders = {name: root / results.slug(name) for name in shifts}
    if not all(folder.exists() for folder in folders.values()):
        for (name, shift), frame in itertools.product(shifts.items(), frames[::3]):
            picture = Image.fromarray(shift(np.asarray(Image.open(frame))))
            picture.save(place(frame, folders[name] / 'test'), compress_level=1)
        for _, group in itertools.groupby(frames, lambda frame: frame.stem.partition('_')[0]):
            sequence = list(group)
            for at, frame in enumerate(sequence):
                half = root / 'halves' / ('val' if at < len(sequence) // 2 else 'test')
                shutil.copy(frame, place(frame, half).with_suffix(frame.suffix))
    return folders


def measure(method: str, seed: int, data: Path, work_dir: Path) -> dict[str, dict[str, Any]]:
    """One model's scores by domain, with the studies for a flat model's first seed."""
    config, folder = f'configs/camvid/{method}_r18.py', work_dir / f'{method}_seed{seed}'
    shifted = write_frames(data / 'camvid', work_dir / 'frames')
    domains = {f'CamVid, {name}': f'camvid={path}' for name, path in shifted.items()}
    domains.update(Mapillary=f'mapillary={data}/mapillary', BDD100K=f'bdd100k:train={data}/bdd100k')
    root = ['--data-root', data / 'camvid']
    scores = train_and_test(config, folder, [f'randomness.seed={seed}'], root, root)
    found = {'CamVid `test`': scores['camvid']}
    for name, domain in domains.items():
        out = folder / results.slug(name)
        given = [config, str(folder), '--cfg-options', *_IN_PROCESS]
        steps = {results.FILE_NAME: ['test', *given, '--domains', domain, '--work-dir']}
        for study in ('embeddings', 'parent_bias') if method != 'hssn' and not seed else ():
            steps[f'{study}.json'] = ['analyze', study, *given, '--domain', domain, '--out']
        for file, arguments in steps.items():
            if not (out / file).exists() and command([*arguments, str(out)]):
                raise SystemExit(1)
        tested, *studies = (json.loads((out / file).read_bytes()) for file in steps)
        found[name] = {**next(iter(tested['domains'].values()))['metrics'], **_digest(*studies)}
    return found


def _digest(embeddings: Any = None, bias: Any = None) -> dict[str, float]:
    if not embeddings:
        return {}
    classes = embeddings['classes'].values()
    return {
        '% at the cap': statistics.fmean(own['at_cap'] for own in classes),
        **{
            f'CV to {kind}': statistics.fmean(cv for own in classes for cv in own[kind].values())
            for kind in ('embeddings', 'planes')
        },
        **{f'spread of {key}': bias['scores'][key]['deviation'] for key in ('mIoU', 'aAcc', 'ECE')},
        'own tree over the mean, aAcc': (own := bias['scores']['aAcc'])['own tree'] - own['mean'],
    }


def _digits(key: str) -> int:
    return 1 if key.endswith(('/mIoU', 'top1', 'cap')) else 2 + key.startswith('CV')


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
    parser.add_argument(
        'data',
        type=folder_of('camvid', 'mapillary', 'bdd100k'),
        help='the folder of camvid, mapillary and bdd100k',
    )
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/camvid_tables'))
    args = parser.parse_args()
    runs = {
        method: [measure(method, seed, args.data, args.work_dir) for seed in range(count)]
        for method, count in _SEEDS.items()
    }

    def table(name: str, keys: list[str]) -> None:
        rows = [
            [
                domain,
                _NAMES[method],
                *(
                    formatted([r[domain][key] for r in own if key in r[domain]], _digits(key))
                    for key in keys
                ),
            ]
            for domain in runs['hssn'][0]
            for method, own in runs.items()
            if keys[0] in own[0][domain]
        ]
        publish(name, ['On', 'Model', *(key.replace('/', ' ') for key in keys)], rows, 2)

    table('camvid', _SCORES)
    table('studies', [key for key in runs['flat_hyp'][0]['BDD100K'] if not key.startswith('L')])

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
