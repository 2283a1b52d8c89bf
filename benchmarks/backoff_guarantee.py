"""How often back-off misses its accuracy: ``python -m benchmarks.backoff_guarantee DATA``.

Each trial fits the temperature and the threshold on some frames, and scores all the others. So that
the frames need counting only once, the temperature is chosen from a grid in steps of 5%.
"""

import functools
import operator
from collections.abc import Iterable

import numpy as np
import torch
from torch.nn import functional

from benchmarks.camvid_logits import DayModel
from benchmarks.pages import publish
from mmseg_hyp.evaluation.backoff import BackoffCounts
from mmseg_hyp.evaluation.temperature import LogitSample
from mmseg_hyp.evaluation.threshold import guaranteed_threshold

_ACCURACY, _CONFIDENCE = 95, 90
_TRIALS = 200
_SIZES = (20, 40, 100)
_TEMPERATURES = 0.9 * 1.05 ** np.arange(18)
#: Every fourth row and column of the labels is used.
_STRIDE = 4


def summed(counts: Iterable[BackoffCounts]) -> BackoffCounts:
    return functools.reduce(operator.add, counts)


def count_frames(model: DayModel, split: str, dusk: bool) -> list[tuple[list[float], list]]:
    """Return each frame's NLL and back-off counts, at every temperature."""
    frames = []
    for logits, labels in zip(*model.record(split, dusk), strict=True):
        resized = functional.interpolate(logits[None], labels.shape, mode='bilinear')[0]
        labels, resized = labels[::_STRIDE, ::_STRIDE], resized[:, ::_STRIDE, ::_STRIDE]
        known = labels != 255
        sample = LogitSample(resized[:, known].T, labels[known].long(), model.predictor.hierarchy)
        costs = [sample.total_nll(temperature) for temperature in _TEMPERATURES]
        counts = [summed(map(BackoffCounts.of, sample.chunks(value))) for value in _TEMPERATURES]
        frames.append((costs, counts))
    return frames


def trials(frames: list[tuple[list[float], list]], size: int) -> list[str]:
    """Return the misses, accuracy and specificity of the plain fit and of the guarantee."""
    random, outcomes = np.random.default_rng(size), []
    costs = np.array([frame_costs for frame_costs, _ in frames])
    for _ in range(_TRIALS):
        fitted, scored = np.split(random.permutation(len(frames)), [size])
        best = costs[fitted].sum(0).argmin()
        if best in (0, len(_TEMPERATURES) - 1):
            print('The temperature of a trial is at the end of its grid.')
        images = [BackoffCounts(frames[index][1][best].table) for index in fitted]
        total, others = summed(images), summed(frames[index][1][best] for index in scored)
        thresholds = (
            total.threshold_for(_ACCURACY),
            guaranteed_threshold(total, images, _ACCURACY, _CONFIDENCE),
        )
        outcomes.append([[*others.at(threshold).values()][1:] for threshold in thresholds])
    cells = []
    for accuracy, specificity in np.transpose(outcomes, (1, 2, 0)):
        cells += [f'{(accuracy < _ACCURACY).mean():.1%}', f'{accuracy.mean():.1f}']
        cells.append(f'{specificity.mean():.1f}')
    return cells


@torch.no_grad()
def main() -> None:
    model = DayModel.from_arguments(__doc__)
    day = count_frames(model, 'val', False) + count_frames(model, 'test', False)
    dusk = count_frames(model, 'train', True) + count_frames(model, 'test', True)
    rows = [
        [f'{name}, {len(frames)}', str(size), *trials(frames, size)]
        for name, frames in (('day', day), ('day and dusk', day + dusk))
        for size in _SIZES
    ]
    columns = ['misses', 'accuracy', 'specificity']
    header = ['Frames', 'Fitted on', *(f'plain: {name}' for name in columns)]
    publish('guarantee', [*header, *(f'guaranteed: {name}' for name in columns)], rows, 1)


if __name__ == '__main__':
    main()
