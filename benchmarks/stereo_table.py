"""The stereo recipe beside OpenCV's SGBM, and four losses: ``python -m benchmarks.stereo_table``.

Trains what is not finished, and rewrites the tables in the docs. An interval covers the choice of
the scenes, by a bootstrap that keeps the variants of a scene together, and that of the seeds.
"""

import argparse
import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

import mmseg_hyp.plugin  # noqa: F401
from benchmarks import sgbm
from benchmarks.pages import folder_of, publish, run
from mmseg_hyp import Predictor
from mmseg_hyp.checkpoints.work_dirs import FINISHED
from mmseg_hyp.evaluation.intervals import Bootstrap, Variance, interval_around
from mmseg_hyp.rbc.sparsification import RankedErrors
from mmseg_hyp.tasks.stereo.datasets import BY_NAME, PackPair
from mmseg_hyp.tasks.stereo.metric import image_edges

#: Maps two RGB views to disparities and uncertainties.
Matcher = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_CONFIG = 'configs/stereo/middlebury.py'
_SHORT = 'train_cfg.max_iters=800'
_W1 = ['model.head.loss=w1', 'model.head.normalisation=softplus']
#: Each loss has a folder, a title and options.
_LOSSES = {
    'plain': ('plain W1', _W1),
    'hinge': ('hinge', [*_W1, 'model.head.hinge=0.01']),
    'multimodal': (
        'hinge, multimodal',
        [*_W1, 'model.head.hinge=0.01', 'model.head.neighbourhood=5'],
    ),
    'cross_entropy': ('cross-entropy', []),
}
_SEEDS = range(3)
#: Each domain's title, folder, dataset and split. The losses are compared on the first.
_DOMAINS = (
    ('Middlebury `test`', 'middlebury_scenes', 'middlebury', 'test'),
    ('Middlebury `val`', 'middlebury_scenes', 'middlebury', 'val'),
    ('KITTI 2015', 'kitti2015', 'kitti2015', 'all'),
    ('Scene Flow', 'sceneflow', 'sceneflow', 'train'),
)
_KEYS = ('EPE', '1PE', '3PE', 'AUSE', 'edge 3PE', 'edge AUSE')


def _trained(folder: Path, data: Path, options: Sequence[str], ranking: str = 'entropy') -> Matcher:
    if not (folder / FINISHED).exists():
        flags = ['--data-root', data / 'middlebury_scenes', '--work-dir', folder]
        run('train', _CONFIG, '--resume', *flags, '--cfg-options', *options)
    predictor = Predictor(folder)

    def match(views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        prediction = predictor(*views)
        return prediction.disparity, getattr(prediction, ranking)

    return match


def _counts(matcher: Matcher, dataset: Any) -> np.ndarray:
    """Return each scene's counts, (scenes, all pixels and edges, 4 rankings, 2, histogram bins)."""
    scenes: dict[str, Any] = {}
    for index in range(len(dataset)):
        pair, info = dataset[index], dataset.get_data_info(index)
        views = pair['inputs'].permute(0, 2, 3, 1).contiguous().numpy()
        disparity, uncertainty = map(torch.from_numpy, matcher(views))
        errors = (disparity - pair['data_samples']['truth']).abs()
        known, tables = errors.isfinite(), []
        for where in (known, known & torch.from_numpy(image_edges(views[0]))):
            own = errors[where]
            rankings = [(own, own), (own, uncertainty[where])]
            rankings += [((own > limit).float(), own) for limit in (1, 3)]
            tables.append([RankedErrors.of(*ranked, 0, 1e5).table for ranked in rankings])
        scene = info['sequence'] or info['img_path']
        scenes[scene] = scenes.get(scene, 0) + np.array(tables)
    return np.stack(list(scenes.values()))


def _scores(counts: np.ndarray) -> dict[str, float]:
    scores = {}
    for prefix, tables in zip(('', 'edge '), counts, strict=True):
        oracle, ranked, above_1, above_3 = map(RankedErrors, tables)
        scores[f'{prefix}EPE'] = oracle.mean
        scores[f'{prefix}1PE'], scores[f'{prefix}3PE'] = 100 * above_1.mean, 100 * above_3.mean
        scores[f'{prefix}AUSE'] = float((ranked.curve() - oracle.curve()).sum())
    return scores


class _Pooled:
    """The scores of some runs on the same scenes, and how they vary between resamples."""

    def __init__(self, matchers: Sequence[Matcher], dataset: Any) -> None:
        self.scores, self.bootstraps = [], []
        for matcher in matchers:
            counts = _counts(matcher, dataset)
            self.scores.append(_scores(counts.sum(0)))
            self.bootstraps.append(Bootstrap.of(counts, np.ones(len(counts)), _scores))

    def mean(self, key: str) -> float:
        return float(np.mean([scores[key] for scores in self.scores]))

    def deviations(self, key: str) -> np.ndarray:
        return np.mean([bootstrap.deviations[key] for bootstrap in self.bootstraps], 0)

    def of_seeds(self, key: str) -> list[Variance]:
        values = [scores[key] for scores in self.scores]
        if len(values) < 2:
            return []
        return [Variance(float(np.var(values, ddof=1)) / len(values), len(values) - 1)]

    def cell(self, key: str) -> str:
        digits = 1 + ('EPE' in key)
        errors = ''.join(f' ± {part.value**0.5:.{digits}f}' for part in self.of_seeds(key))
        return f'{self.mean(key):.{digits}f}{errors}'

    def minus(self, other: '_Pooled', key: str) -> str:
        """Write the paired difference with its 95% interval."""
        value, digits = self.mean(key) - other.mean(key), 1 + ('EPE' in key)
        deviations = self.deviations(key) - other.deviations(key)
        of_seeds = [*self.of_seeds(key), *other.of_seeds(key)]
        low, high = interval_around(value, deviations, self.bootstraps[0].blocks, of_seeds)
        return f'{value:+.{digits}f} ({low:.{digits}f} to {high:.{digits}f})'


def _dataset(data: Path, folder: str, kind: str, split: str) -> Any:
    return BY_NAME[kind](data_root=data / folder, split=split, pipeline=[PackPair()])


def _recipe_table(data: Path, work_dir: Path) -> None:
    recipe = work_dir / 'recipe', data, ['randomness.seed=0']
    matchers = {
        'ours': _trained(*recipe),
        'ours, by deviation': _trained(*recipe, 'deviation'),
        'SGBM, usual': sgbm.usual,
        'SGBM, tuned': sgbm.tuned,
    }
    rows = []
    for title, *source in _DOMAINS:
        dataset = _dataset(data, *source)
        pairs = f'{title}, {len(dataset)} pair{"s" * (len(dataset) > 1)}'
        results = {name: _Pooled([matcher], dataset) for name, matcher in matchers.items()}
        rows += [[pairs, name, *map(own.cell, _KEYS)] for name, own in results.items()]
        if title == _DOMAINS[0][0]:
            for name, key in itertools.product(list(results)[2:], ('3PE', 'AUSE')):
                print(f'{key}, ours minus {name}: {results["ours"].minus(results[name], key)}')
    publish('stereo', ['On', 'Method', *_KEYS], rows, 2)


def _loss_tables(data: Path, work_dir: Path) -> None:
    dataset, results = _dataset(data, *_DOMAINS[0][1:]), {}
    for name, (title, options) in _LOSSES.items():
        matchers = [
            _trained(
                work_dir / f'{name}_{seed}', data, [f'randomness.seed={seed}', _SHORT, *options]
            )
            for seed in _SEEDS
        ]
        results[title] = _Pooled(matchers, dataset)
    rows = [[title, *map(own.cell, _KEYS)] for title, own in results.items()]
    publish('stereo losses', ['Loss', *_KEYS], rows, 1)
    plain, hinge, multimodal, cross_entropy = results
    keys, rows = ('3PE', 'AUSE', 'edge AUSE'), []
    for first, second in ((hinge, plain), (multimodal, hinge), (cross_entropy, multimodal)):
        difference = functools.partial(results[first].minus, results[second])
        rows.append([first, second, *map(difference, keys)])
    publish('stereo differences', ['Loss', 'minus', *keys], rows, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        'data',
        type=folder_of('kitti2015', 'middlebury_scenes', 'sceneflow'),
        help='the folder of kitti2015, middlebury_scenes and sceneflow',
    )
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/stereo_table'))
    parser.add_argument('--only', choices=['recipe', 'losses'], help='make only these tables')
    args = parser.parse_args()
    if args.only != 'losses':
        _recipe_table(args.data, args.work_dir)
    if args.only != 'recipe':
        _loss_tables(args.data, args.work_dir)


if __name__ == '__main__':
    main()
