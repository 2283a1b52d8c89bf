"""How often the checks of stereo pairs speak, on real pairs as they are and with mistakes made."""

import argparse
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import mmseg_hyp.plugin  # noqa: F401
from mmseg_hyp.tasks.stereo.datasets import BY_NAME
from mmseg_hyp.tasks.stereo.label_checks import label_problem
from mmseg_hyp.tasks.stereo.view_checks import match_views

Case = tuple[np.ndarray, np.ndarray, np.ndarray]
_DATASETS = (
    ('middlebury', 'middlebury_scenes', 'all'),
    ('middlebury', 'middlebury/2003', 'all'),
    ('kitti2015', 'kitti2015', 'all'),
    ('sceneflow', 'sceneflow', 'train'),
)


def real_pairs(root: Path) -> Iterator[Case]:
    for name, folder, split in _DATASETS:
        dataset = BY_NAME[name](root / folder, split)
        for index in range(len(dataset)):
            (left, right), truth = dataset.load_pair(dataset.get_data_info(index))
            yield left, right, truth


def of_right_view(truth: np.ndarray) -> np.ndarray:
    """Move each disparity to its pixel in the right view, where the nearest covers the others."""
    rows, columns = np.nonzero(truth > 0)
    values = truth[rows, columns]
    columns = (columns - values).round().astype(int)
    moved, inside = np.full_like(truth, np.nan), columns >= 0
    np.fmax.at(moved, (rows[inside], columns[inside]), values[inside])
    return moved


def cases(pair: Case, other: np.ndarray) -> dict[str, Case]:
    left, right, truth = pair
    size = left.shape[1::-1]

    def resized(factor: float) -> Case:
        views = (cv2.resize(view, None, fx=factor, fy=factor) for view in (left, right))
        labels = cv2.resize(truth, None, fx=factor, fy=factor, interpolation=cv2.INTER_NEAREST)
        return *views, factor * labels

    turn = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), 2, 1)
    noise = np.random.default_rng(0).normal(0, 5, right.shape)
    return {
        'As published': pair,
        'Half the size': resized(0.5),
        'Four times the size': resized(4),
        'Right view dark and noisy': (left, np.uint8((0.4 * right + noise).clip(0, 255)), truth),
        'Swapped': (right, left, truth),
        'Right view 2 px lower': (left, np.roll(right, 2, 0), truth),
        'Right view 8 px lower': (left, np.roll(right, 8, 0), truth),
        'Right view turned by 2 degrees': (left, cv2.warpAffine(right, turn, size), truth),
        'Left view twice': (left, left, truth),
        'Left view and its JPEG': (left, cv2.imdecode(cv2.imencode('.jpg', left)[1], 1), truth),
        'Right view of another scene': (left, cv2.resize(other, size), truth),
        'Labels doubled': (left, right, 2 * truth),
        'Labels divided by 256': (left, right, truth / 256),
        'Depth for disparity': (left, right, 1000 / truth),
        "The right view's labels": (left, right, of_right_view(truth)),
        'Labels upside down': (left, right, truth[::-1]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('data', type=Path, help=f'holds {", ".join(row[1] for row in _DATASETS)}')
    pairs = list(real_pairs(parser.parse_args().data))
    verdicts, kinds, seconds, gaps = defaultdict(Counter), defaultdict(Counter), [], []
    for index, pair in enumerate(pairs):
        for name, (left, right, truth) in cases(pair, pairs[index - 7][1]).items():
            start = time.process_time()
            matches = match_views(left, right)
            problem = matches.problem() or label_problem(matches, truth)
            verdicts[name][problem.is_certain if problem else None] += 1
            kinds[name].update([problem.kind] if problem else [])
            if name == 'As published':
                seconds.append(time.process_time() - start)
                limit = np.nanquantile(truth, 0.75)
                if (share := matches.share_beyond(limit)) is not None:
                    gaps.append(abs(share - np.mean(truth[truth > 0] >= limit)))
    print(f'| {len(pairs)} pairs | Refused | Warned | Silent | Told as |\n|---|--:|--:|--:|---|')
    for name, counts in verdicts.items():
        told = ', '.join(f'{kind} {count}' for kind, count in kinds[name].most_common())
        print(f'| {name} | {counts[True]} | {counts[False]} | {counts[None]} | {told} |')
    print(
        f'\nA pair takes {1000 * np.median(seconds):.0f} ms. Where a quarter of the labels is '
        f'beyond the range, the estimate is off by {100 * np.median(gaps):.0f} points in the '
        f'median, and by {100 * max(gaps):.0f} at most ({len(gaps)} pairs).'
    )


if __name__ == '__main__':
    main()
