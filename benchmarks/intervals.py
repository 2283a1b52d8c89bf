"""The coverage of 95% intervals: ``python -m benchmarks.intervals CHECKPOINT DIR``.

Each trial draws a test set from a population of frames, and checks which kinds of interval hold the
population's scores. The populations are those of two simulated models, and of a real one on CamVid.
"""

import argparse
from collections.abc import Sequence

import numpy as np
from scipy import special

from benchmarks.interval_populations import SCORES, Population, camvid, simulated
from benchmarks.pages import publish
from mmseg_hyp.evaluation.blocks import Blocks
from mmseg_hyp.evaluation.intervals import (
    Bootstrap,
    Variance,
    effective_blocks,
    margin,
    resampling_weights,
    why_too_few,
)

_TRIALS = 500
_KINDS = ('Percentile', 'Basic', 'BCa', 'Student', 'Student, extended by the bias')
#: Each test set's images, whether they are a video, and whether they are resampled as one.
_TEST_SETS = {
    '10 images': (10, False, False),
    '20 images': (20, False, False),
    '50 images': (50, False, False),
    '500 images': (500, False, False),
    '100 frames': (100, True, True),
    '160 frames': (160, True, True),
    '500 frames': (500, True, True),
    '160 frames, taken for images': (160, True, False),
}


def _intervals(
    deviations: np.ndarray, score: float, jackknife: np.ndarray, blocks: float
) -> list[tuple[float, float]]:
    """Return an interval of each of ``_KINDS`` from the same resamples. The last is ours."""
    influence = jackknife.mean() - jackknife
    acceleration = (influence**3).sum() / 6 / (influence**2).sum() ** 1.5
    bias = special.ndtri(min(max((deviations < 0).mean(), 0.0025), 0.9975))
    shifted = bias + np.array([-1.96, 1.96])
    corrected = special.ndtr(bias + shifted / (1 - acceleration * shifted))
    low, high, bca_low, bca_high = np.quantile(deviations, [0.025, 0.975, *corrected])
    centred = margin([Variance(deviations.var() * blocks / (blocks - 1), blocks - 1)])
    return [
        (score + low, score + high),
        (score - high, score - low),
        (score + bca_low, score + bca_high),
        (score - centred, score + centred),
        Bootstrap({'': deviations}, blocks).interval('', score),
    ]


def _sizes(images: int, keeps_runs: bool) -> np.ndarray:
    return Blocks.of([f'{"frame" if keeps_runs else ""}{index}' for index in range(images)]).sizes


def coverage(population: Population, images: int, is_video: bool, keeps_runs: bool) -> np.ndarray:
    """Return the percentage of trials in which each kind of interval covers each score."""
    sizes = _sizes(images, keeps_runs)
    weights = np.vstack(
        [np.ones(len(sizes)), 1 - np.eye(len(sizes)), resampling_weights(len(sizes))]
    )
    generator, truth = np.random.default_rng(1), population.truth
    hits = np.zeros((len(_KINDS), len(SCORES)))
    for _ in range(_TRIALS):
        table = np.add.reduceat(
            population.draw(images, is_video, generator), sizes.cumsum() - sizes
        )
        for column, values in enumerate(population.score(weights @ table).T):
            (score,), jackknife, resamples = np.split(values, [1, 1 + len(sizes)])
            found = _intervals(resamples - score, score, jackknife, effective_blocks(sizes))
            hits[:, column] += [low <= truth[column] <= high for low, high in found]
    return 100 * hits / _TRIALS


def write_tables(populations: Sequence[Population]) -> None:
    """Rewrite the coverage of our intervals in the docs, and the range of each kind's."""
    rows, offered = [], []
    for population in populations:
        print(population.name, dict(zip(SCORES, population.truth.round(2).tolist(), strict=True)))
        for name, (images, is_video, keeps_runs) in _TEST_SETS.items():
            covered = coverage(population, images, is_video, keeps_runs)
            rows.append([population.name, name, *(f'{share:.0f}' for share in covered[-1])])
            if is_video == keeps_runs and not why_too_few(_sizes(images, keeps_runs)):
                offered.append(covered)
    publish('coverage', ['Model', 'Test set', *SCORES], rows, 2)
    ranges = [
        [kind, *(f'{low:.0f} to {high:.0f}' for low, high in zip(lows, highs, strict=True))]
        for kind, lows, highs in zip(_KINDS, np.min(offered, 0), np.max(offered, 0), strict=True)
    ]
    publish('kinds of interval', ['Interval', *SCORES], ranges, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('checkpoint', help='a model that was trained on CamVid')
    parser.add_argument('root', help="CamVid's folder")
    args = parser.parse_args()
    real = camvid(args.checkpoint, args.root)
    write_tables([real, simulated('Overconfident', False), simulated('Calibrated', True)])


if __name__ == '__main__':
    main()
