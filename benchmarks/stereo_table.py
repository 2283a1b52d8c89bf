"""The narrow stereo model beside OpenCV's SGBM: ``python -m benchmarks.stereo_table DATA``.

Trains each loss, skipping finished runs, and rewrites its table in the docs.
"""

import argparse
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import mmseg_hyp.plugin  # noqa: F401
from benchmarks.pages import folder_of, publish, train_and_test
from mmseg_hyp import rbc
from mmseg_hyp.tasks.stereo.datasets import BY_NAME, PackPair
from mmseg_hyp.tasks.stereo.metric import image_edges

_CONFIG = 'configs/stereo/planes_narrow.py'
_LOSSES = {
    'plain': ('plain W1', ['model.head.hinge=0']),
    'hinge': ('hinge', []),
    'multimodal': ('hinge, multimodal', ['model.head.neighbourhood=5']),
}
#: Each domain's title, dataset, split and subset.
_DOMAINS = {
    'planes': ('generated, 100 pairs', 'planes', None, None),
    'kitti2015': ('KITTI 2015, 1 pair', 'kitti2015', None, None),
    'middlebury/quarter': ('Middlebury, 2 pairs', 'middlebury', None, 'quarter'),
    'sceneflow:train': ('Scene Flow, 1 pair', 'sceneflow', 'train', None),
}
_KEYS = ('EPE', '3PE', 'AUSE', 'edge/EPE', 'edge/AUSE')
_RANGE = 64


def _sgbm(dataset: Any) -> dict[str, float]:
    """With the model's range. Its holes take the farther neighbour, and count as uncertain."""
    matcher = cv2.StereoSGBM_create(0, _RANGE, 5, 600, 2400, 1, 0, 10, 100, 2)
    parts = []
    for index in range(len(dataset)):
        pair = dataset[index]
        views, truth = (
            pair['inputs'].permute(0, 2, 3, 1).numpy(),
            pair['data_samples']['truth'].numpy(),
        )
        # SGBM gives nothing in the first columns, so the views get as many more.
        found = (
            matcher.compute(*np.pad(views, [(0, 0), (0, 0), (_RANGE, 0), (0, 0)]))[:, _RANGE:] / 16
        )
        holes = found < 0
        filled = np.fmin(_carried(found), _carried(found[:, ::-1])[:, ::-1])
        edges = image_edges(views[0])
        parts.append(
            np.stack([abs(np.nan_to_num(filled) - truth), holes, edges])[:, np.isfinite(truth)]
        )
    errors, holes, edges = np.concatenate(parts, 1)
    doubt = holes + np.random.default_rng(0).random(len(holes))  # ties fall at random
    scores = {'3PE': 100 * (errors > 3).mean()}
    for prefix, where in (('', ...), ('edge/', edges > 0)):
        scores[f'{prefix}EPE'] = errors[where].mean()
        scores[f'{prefix}AUSE'] = rbc.ause(errors[where], doubt[where])
    return scores


def _carried(found: np.ndarray) -> np.ndarray:
    """Each hole takes the value to its left, or NaN."""
    sources = np.maximum.accumulate(np.where(found < 0, 0, np.arange(found.shape[1])), 1)
    return np.take_along_axis(np.where(found < 0, np.nan, found), sources, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        'data',
        type=folder_of('kitti2015', 'middlebury', 'sceneflow'),
        help='the folder of kitti2015, middlebury and sceneflow',
    )
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/stereo_table'))
    args = parser.parse_args()

    domains = ['--domains', *(f'{name}={args.data / own[1]}' for name, own in _DOMAINS.items())]
    runs = {
        title: train_and_test(
            _CONFIG, args.work_dir / f'{name}_seed0', ['randomness.seed=0', *options], test=domains
        )
        for name, (title, options) in _LOSSES.items()
    }
    rows = []
    for domain, (title, kind, split, subset) in _DOMAINS.items():
        scores = {name: own[domain] for name, own in runs.items()}
        scores['SGBM'] = _sgbm(
            BY_NAME[kind](
                data_root=args.data / kind, split=split, subset=subset, pipeline=[PackPair()]
            )
        )
        for name, own in scores.items():
            rows.append([title, name, *(f'{own[key]:.{1 + ("EPE" in key)}f}' for key in _KEYS)])
    publish('stereo', ['On', 'Method', *(key.replace('/', ' ') for key in _KEYS)], rows, 2)


if __name__ == '__main__':
    main()
