"""What group labels are worth on CamVid: ``python -m benchmarks.group_labels --data-root DIR``.

Trains on class labels for a tenth of the frames, on the same with group labels for the others, and
on class labels for all. Each seed takes another tenth. A second call skips what is finished.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.pages import train_and_test
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.data.class_table import ClassTable
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.reporting.markup import markdown_table
from mmseg_hyp.tasks.segmentation.datasets.catalogue import CamVid
from mmseg_hyp.utils.files import write_text

_LABELS = {
    'tenth': 'Classes on a tenth',
    'groups': 'Classes on a tenth, groups on the rest',
    'all': 'Classes on all',
}
_SEEDS = range(3)
_SCORES = {'L0/mIoU': 'Level 0 mIoU', 'L1/mIoU': 'Level 1 mIoU'}
_Scores = Mapping[str, float]


def write_group_folder(camvid: CamVid, root: Path) -> None:
    """Copy the training frames, with a ``class_ids.csv`` that tells only the group of each id."""
    tree = Hierarchy.load('cityscapes').for_classes(camvid.metainfo['classes'])
    groups = {leaf: branch[0] for leaf, branch in enumerate(tree.branches)}
    table = root / 'class_ids.csv'
    if table.exists():
        return
    for index in range(len(camvid)):
        for kind, path in zip(('images', 'masks'), camvid.files_at(index), strict=True):
            (root / kind / 'train').mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, root / kind / 'train' / Path(path).name)
    names = {value: groups.get(leaf, '') for value, leaf in camvid.table.by_id.items()}
    write_text(table, ClassTable(names).to_csv())


def training_data(
    labels: str, seed: int, camvid: Mapping[str, Any], frames: int, folder: Path, repeats: int
) -> dict[str, Any]:
    """Return the settings of one run's dataset. Both parts list the frames in the same order."""
    tenth = range(3 * seed, frames, 10)
    if labels == 'all':
        return dict(camvid)
    classes = {**camvid, 'indices': list(tenth)}
    if labels == 'tenth':
        return classes
    rest = [index for index in range(frames) if index not in tenth]
    groups = {**camvid, 'type': 'Folder', 'data_root': str(folder), 'indices': rest}
    repeated = {'type': 'RepeatDataset', 'times': repeats, 'dataset': classes}
    return {'type': 'ConcatDataset', 'datasets': [repeated, groups]}


def write_configs(args: argparse.Namespace) -> dict[tuple[str, int], Path]:
    """Write the data and the config of every run, and return each config's path."""
    camvid, folder = CamVid(args.data_root, 'train'), args.work_dir / 'group_frames'
    config = load_config(args.config)
    for phase in ('train', 'val', 'test'):
        config[f'{phase}_dataloader'].dataset.data_root = str(args.data_root)
    source = config.train_dataloader.dataset.to_dict()
    _require_same_settings(args)
    write_group_folder(camvid, folder)
    paths = {}
    for seed in _SEEDS:
        for labels in _LABELS:
            dataset = training_data(labels, seed, source, len(camvid), folder, args.repeats)
            config.train_dataloader.dataset = dataset
            paths[labels, seed] = args.work_dir / 'configs' / f'{labels}_seed{seed}.py'
            write_text(paths[labels, seed], config.pretty_text)
    return paths


def _require_same_settings(args: argparse.Namespace) -> None:
    """Keep runs with other settings, such as those of a short trial, out of the table."""
    names = ('data_root', 'config', 'repeats', 'cfg_options')
    settings = json.dumps({name: getattr(args, name) for name in names}, default=str)
    path = args.work_dir / 'settings.json'
    if path.exists() and path.read_text() != settings:
        raise InputError(
            f'{args.work_dir} holds runs with the settings {path.read_text()}: give those, or '
            'another --work-dir'
        )
    write_text(path, settings)


def summary(runs: Mapping[str, Sequence[_Scores]]) -> str:
    """Lay out each score's mean and standard deviation, and the share of the gap that is closed."""
    rows = [[title] for title in (*_LABELS.values(), 'Share of the gap closed')]
    for key in _SCORES:
        values = [[run[key] for run in runs[labels]] for labels in _LABELS]
        cells = [f'{statistics.fmean(row):.2f} ± {statistics.stdev(row):.2f}' for row in values]
        tenth, groups, full = map(statistics.fmean, values)
        cells.append(f'{(groups - tenth) / (full - tenth):.0%}' if full > tenth else 'no gap')
        for row, cell in zip(rows, cells, strict=True):
            row.append(cell)
    return markdown_table(['Training labels', *_SCORES.values()], rows, 1)


def _absolute(text: str) -> Path:
    return Path(text).expanduser().resolve()


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f'must be at least 1, got {text}')
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--data-root', type=_absolute, default='data/camvid', help='CamVid')
    parser.add_argument('--work-dir', type=_absolute, default='work_dirs/group_labels')
    parser.add_argument('--config', default='configs/camvid/flat_euc_r18.py')
    parser.add_argument('--jobs', type=_positive, default=1, help='the runs at once')
    parser.add_argument(
        '--repeats',
        type=_positive,
        default=9,
        help='how much more often a frame with class labels is drawn than one with group labels; '
        'the default of 9 gives each kind half of the crops',
    )
    parser.add_argument(
        '--cfg-options', nargs='+', default=[], metavar='KEY=VALUE', help='for every run'
    )
    return parser


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    try:
        configs = write_configs(args)
    except (InputError, FileNotFoundError) as error:
        parser.error(str(error))
    if args.jobs > 1:
        os.environ.setdefault('OMP_NUM_THREADS', str(max((os.cpu_count() or 1) // args.jobs, 1)))

    def measure(run: tuple[str, int]) -> _Scores:
        options = [f'randomness.seed={run[1]}', *args.cfg_options]
        config = configs[run]
        return train_and_test(str(config), args.work_dir / config.stem, options)['camvid']

    runs: dict[str, list[_Scores]] = {labels: [] for labels in _LABELS}
    pool = ThreadPoolExecutor(args.jobs)
    try:
        for (labels, seed), scores in zip(configs, pool.map(measure, configs), strict=True):
            runs[labels].append(scores)
            figures = ', '.join(f'{key} {scores[key]:.2f}' for key in _SCORES)
            print(f'{_LABELS[labels]}, seed {seed}: {figures}', flush=True)
    except subprocess.CalledProcessError:
        raise SystemExit('A run has stopped. The same command goes on from there.') from None
    finally:
        pool.shutdown(cancel_futures=True)
    print(f'\nThe mean and the standard deviation of {len(_SEEDS)} seeds:\n\n{summary(runs)}')


if __name__ == '__main__':
    main()
