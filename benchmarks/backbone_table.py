"""The DINOv2 recipes beside the ResNet one: ``python -m benchmarks.backbone_table DATA``.

Trains and tests on CamVid, skipping what is finished, and rewrites the table in the docs. Set
``OMP_NUM_THREADS=1``, because idle threads would count as CPU time.
"""

import argparse
import os
from pathlib import Path
from typing import NamedTuple

from benchmarks.pages import folder_of, publish, run
from mmseg_hyp.reporting import results
from mmseg_hyp.studies.reproduction.comparison import formatted


class Recipe(NamedTuple):
    label: str
    config: str
    seeds: int = 1
    options: tuple[str, ...] = ()
    #: The recipe whose features it reads. Its own time would not include them, and is not shown.
    features_of: str | None = None


_SHORT = ('model.backbone.input_scale=0.7', 'train_cfg.max_iters=300')
_RECIPES = {
    'hyp': Recipe('DINOv2, Flat-Hyp', 'flat_hyp_dinov2', 3),
    'short': Recipe('DINOv2, Flat-Hyp, short', 'flat_hyp_dinov2', 3, _SHORT),
    'euc': Recipe('DINOv2, Flat-Euc, short', 'flat_euc_dinov2', 1, _SHORT, 'short'),
    'hssn': Recipe('DINOv2, HSSN, short', 'hssn_dinov2', 1, _SHORT, 'short'),
    'resnet': Recipe('ResNet-18, Flat-Hyp', 'flat_hyp_r18'),
}
#: Each column's domain and score, and its number of decimals.
_COLUMNS = {
    'L0 mIoU': ('camvid', 'L0/mIoU', 1),
    'L1 mIoU': ('camvid', 'L1/mIoU', 1),
    'L0 ECE': ('camvid', 'L0/ECE', 2),
    'Mapillary L1 mIoU': ('mapillary', 'L1/mIoU', 1),
    'BDD100K L1 mIoU': ('bdd100k:train', 'L1/mIoU', 1),
}


def _cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def measure(name: str, seed: int, data: Path, work_dir: Path) -> tuple[dict, float]:
    """Return a run's domains, and the CPU minutes of its ``train`` command."""
    recipe, folder = _RECIPES[name], work_dir / f'{name}_seed{seed}'
    config, options = f'configs/camvid/{recipe.config}.py', list(recipe.options)
    if 'dinov2' in config:
        features = work_dir / f'{recipe.features_of or name}_features'
        options += [
            f'default_hooks.feature_cache.{key}' for key in (f'folder={features}', 'in_tests=True')
        ]
    flags = ['--work-dir', folder, *(['--cfg-options', *options] if options else [])]
    minutes = folder / 'cpu_minutes.txt'
    if not minutes.exists():
        start = _cpu_seconds()
        run('train', config, '--data-root', data / 'camvid', '--seed', seed, *flags)
        minutes.write_text(f'{(_cpu_seconds() - start) / 60:.2f}')
    if not (folder / results.FILE_NAME).exists():
        domains = dict.fromkeys(domain for domain, *_ in _COLUMNS.values())
        given = [f'{domain}={data / domain.partition(":")[0]}' for domain in domains]
        run('test', config, folder, '--domains', *given, *flags)
    return results.load(folder / results.FILE_NAME)['domains'], float(minutes.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        'data',
        type=folder_of('camvid', 'mapillary', 'bdd100k'),
        help='the folder of camvid, mapillary and bdd100k',
    )
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/backbone_table'))
    args = parser.parse_args()
    rows = []
    for name, recipe in _RECIPES.items():
        runs = [measure(name, seed, args.data, args.work_dir) for seed in range(recipe.seeds)]
        scores = [
            formatted([domains[domain]['metrics'][key] for domains, _ in runs], digits)
            for domain, key, digits in _COLUMNS.values()
        ]
        minutes = '' if recipe.features_of else f'{runs[0][1]:.1f}'
        rows.append([recipe.label, str(recipe.seeds), *scores, minutes])
    publish('backbones', ['Recipe', 'Seeds', *_COLUMNS, 'CPU minutes'], rows, 1)


if __name__ == '__main__':
    main()
