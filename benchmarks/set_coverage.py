"""Coverage of stereo sets on held-out scenes: ``python -m benchmarks.set_coverage MODEL DATA``.

Each trial fits the temperature and the threshold on a random half of the scenes, and scores the
other half. The variants of a scene stay together. So that each pair needs counting only once, the
temperature is chosen from a grid in steps of 5%. If a half is too small for the bound, further
trials fit on as many scenes as it needs.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from benchmarks.pages import folder_of, publish
from mmseg_hyp import Predictor, rbc
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.temperature import LogitSample, fit_temperature
from mmseg_hyp.ops.risk_control import fewest_images
from mmseg_hyp.rbc.set_fitting import THRESHOLDS
from mmseg_hyp.rbc.sets import relative_densities
from mmseg_hyp.tasks.stereo.calibration import logit_sample
from mmseg_hyp.tasks.stereo.datasets import Middlebury

_COVERAGES = (80, 90, 95)
_CONFIDENCE = 90
#: The grid, as factors of the temperature that suits all scenes together.
_FACTORS = 1.05 ** np.arange(-5, 6)
#: The share of the labelled pixels that is used.
_SHARE = 1 / 16
#: The target: a coverage within this many points of the one that was asked for.
_MARGIN = 2


@dataclass(frozen=True)
class Counts:
    """The sums over each of N scenes, at T temperatures and S thresholds.

    Attributes:
        labels: (N,) the labelled pixels.
        nll: (N, T) their negative log-likelihood.
        misses: (N, T, S) those that their set does not hold.
        sizes: (N, T, S) the sizes of their sets, in pixels.
    """

    labels: torch.Tensor
    nll: torch.Tensor
    misses: torch.Tensor
    sizes: torch.Tensor


def sample_scenes(predictor: Predictor, root: str, splits: Sequence[str]) -> list[LogitSample]:
    """Draw pixels of each scene that the model was not trained on."""
    trained_on = set((predictor.spec.training_data or {}).get('pairs', ()))
    generator, parts = torch.Generator().manual_seed(0), defaultdict(list)
    for split in splits:
        dataset = Middlebury(root, split)
        for info in map(dataset.get_data_info, range(len(dataset))):
            if info['pair'].identifiers() & trained_on:
                print(f'Left out {info["img_path"]}, which the model was trained on')
                continue
            views, disparities = map(torch.from_numpy, dataset.load_pair(info))
            (sample,) = predictor.predict_batch({'inputs': views.permute(0, 3, 1, 2)[None]})
            for rows, chunk in sample['distributions'].scores.chunks():
                truth = disparities[rows].flatten()
                kept = (truth > 0) & (torch.rand(len(truth), generator=generator) < _SHARE)
                parts[info['sequence']].append((chunk.flatten(1).T.cpu()[kept], truth[kept]))
    return [
        logit_sample(predictor.model.head, *map(torch.cat, zip(*chunks, strict=True)))
        for chunks in parts.values()
    ]


def count(scenes: Sequence[LogitSample]) -> Counts:
    inside = [scene.within_bins() for scene in scenes]
    temperatures = _FACTORS * fit_temperature({str(n): scene for n, scene in enumerate(inside)})
    misses, sizes = [], []
    for scene in scenes:
        width = float(scene.edges[1])
        for temperature in temperatures:
            misses.append(rbc.count_misses(scene.covering_thresholds(temperature)))
            probs = rbc.normalise(scene.logits / temperature, scene.normalisation)
            densities = relative_densities(probs, scene.edges)
            sizes.append(width * (probs.numel() - rbc.count_misses(densities)))
    return Counts(
        torch.tensor([len(scene.labels) for scene in scenes]),
        torch.tensor([[scene.total_nll(value) for value in temperatures] for scene in inside]),
        *(torch.stack(table).unflatten(0, (len(scenes), -1)) for table in (misses, sizes)),
    )


def trials(
    counts: Counts, fitted_scenes: int, coverage: float, confidence: float, repeats: int
) -> list[str]:
    """Return the cells of one row. Every row sees the same splits."""
    random, outcomes = np.random.default_rng(0), []
    for _ in range(repeats):
        fitted, scored = np.split(random.permutation(len(counts.labels)), [fitted_scenes])
        best = int(counts.nll[fitted].sum(0).argmin())
        try:
            fit = rbc.fit_set_threshold_to_counts(
                counts.misses[fitted, best], counts.labels[fitted], coverage, confidence
            )
        except InputError:  # Too many labels lie beyond the model's range.
            continue
        index = int(THRESHOLDS.searchsorted(fit.threshold))
        labels = counts.labels[scored].sum()
        misses, size = (
            t[scored, best, index].sum() / labels for t in (counts.misses, counts.sizes)
        )
        outcomes.append([100 * (1 - float(misses)), float(size), fit.confidence == confidence])
    if not outcomes:
        return ['-'] * 4
    reached, size, is_as_asked = np.transpose(outcomes)
    if failures := repeats - int(is_as_asked.sum()):
        print(
            f'At {coverage}%, confidence {confidence}: {failures} of {repeats} fits fell short. '
            f'{repeats - len(outcomes)} gave no set and are left out, and the rest are plain fits.'
        )
    return [
        f'{reached.mean():.1f} ± {reached.std():.1f}',
        f'{(abs(reached - coverage) <= _MARGIN).mean():.0%}',
        f'{(reached < coverage).mean():.0%}',
        f'{size.mean():.1f} ± {size.std():.1f}',
    ]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('checkpoint', help='a stereo model, calibrated or not')
    parser.add_argument('data', type=folder_of(), help="a folder of Middlebury's scenes")
    parser.add_argument('--splits', nargs='+', default=['val', 'test'], help='default: val test')
    parser.add_argument('--trials', type=int, default=500, help='default: %(default)s')
    args = parser.parse_args()

    scenes = sample_scenes(Predictor(args.checkpoint), args.data, args.splits)
    if len(scenes) < 2:
        parser.error(f'two halves need 2 held-out scenes, and there are {len(scenes)}')
    counts = count(scenes)
    beyond = counts.misses[:, 0, 0].sum() / counts.labels.sum()
    print(f"{len(scenes)} scenes. {beyond:.2%} of the labels lie beyond the model's range.")
    half = len(scenes) // 2
    enough = max(half, fewest_images(_CONFIDENCE))
    fits = [(half, 0)] + [(enough, 0), (enough, _CONFIDENCE)] * (enough < len(scenes))
    rows = [
        [
            f'{coverage}%',
            'bound' if confidence else 'plain',
            f'{fitted} + {len(scenes) - fitted}',
            *trials(counts, fitted, coverage, confidence, args.trials),
        ]
        for coverage in _COVERAGES
        for fitted, confidence in dict.fromkeys(fits)
    ]
    header = ['Asked', 'Fit', 'Scenes: fit + test', 'Coverage (%)']
    header += [f'Within {_MARGIN} points', 'Below', 'Size (px)']
    publish('set-coverage', header, rows, 3, 'prediction-sets.md')


if __name__ == '__main__':
    main()
