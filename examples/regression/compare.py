"""Train one network with bins, with an L1 loss and with a Gaussian, on real data from a library.

Run it as ``python examples/regression/compare.py terrain``. That data comes with Matplotlib. For
``diamonds`` install plotnine, and for ``diabetes`` scikit-learn.
"""

import argparse
import copy
import csv
import math
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from scipy.stats import binom
from torch import Tensor, nn
from torch.nn import functional
from torch.special import ndtr

from mmseg_hyp import AUSE, CRPS, BinnedRegression

COVERAGE = CONFIDENCE = 90
#: The features (N, F) and the values (N,) of some samples.
Part = tuple[Tensor, Tensor]


class Binned:
    """Regression by classification, with the defaults of ``BinnedRegression``."""

    def __init__(self, values: Tensor, logarithmic: bool) -> None:
        make = BinnedRegression.logarithmic if logarithmic else BinnedRegression.uniform
        self.bins = make(values.min().item(), values.max().item(), beyond='clamp')
        self.outputs, self.loss = self.bins.count, self.bins.loss

    def calibrate(self, logits: Tensor, values: Tensor) -> None:
        self.bins.calibrate(logits, values, COVERAGE, CONFIDENCE)

    def score(self, logits: Tensor, values: Tensor) -> list[Tensor]:
        sets = self.bins.prediction_set(logits)
        return [
            (self.bins.predict(logits) - values).abs().mean(),
            CRPS(self.bins)(logits, values),
            AUSE(self.bins)(logits, values),
            100 * sets.covers(values).float().mean(),
            sets.size.mean(),
        ]


class L1:
    """One number, trained on standardised values. Its intervals are split conformal.

    Like the bins, the intervals end at the range of the training values.
    """

    outputs = 1

    def __init__(self, values: Tensor, logarithmic: bool) -> None:
        self.logarithmic, self.range = logarithmic, values.aminmax()
        self.std, self.mean = torch.std_mean(values.log() if logarithmic else values)

    def encode(self, values: Tensor) -> Tensor:
        return ((values.log() if self.logarithmic else values) - self.mean) / self.std

    def decode(self, standardised: Tensor) -> Tensor:
        values = standardised * self.std + self.mean
        return values.exp() if self.logarithmic else values

    def scale(self, outputs: Tensor) -> Tensor:
        return torch.ones(len(outputs))

    def residuals(self, outputs: Tensor, values: Tensor) -> Tensor:
        return (self.encode(values) - outputs[:, 0]).abs() / self.scale(outputs)

    def loss(self, outputs: Tensor, values: Tensor) -> Tensor:
        return self.residuals(outputs, values).mean()

    def calibrate(self, outputs: Tensor, values: Tensor) -> None:
        rank = int(binom.ppf(CONFIDENCE / 100, len(values), COVERAGE / 100))
        residuals = self.residuals(outputs, values)
        self.radius = residuals.where(values.clamp(*self.range) == values, math.inf).sort()[0][rank]

    def crps(self, outputs: Tensor, values: Tensor) -> Tensor:
        return (self.decode(outputs[:, 0]) - values).abs()

    def score(self, outputs: Tensor, values: Tensor) -> list[Tensor]:
        centres, scales = outputs[:, 0], self.scale(outputs)
        lower, upper = (self.decode(centres + side * self.radius * scales) for side in (-1, 1))
        ranking = upper - lower if self.logarithmic else scales
        lower, upper = lower.clamp(*self.range), upper.clamp(*self.range)
        return [
            (self.decode(centres) - values).abs().mean(),
            self.crps(outputs, values).mean(),
            AUSE()(self.decode(centres), values, uncertainty=ranking),
            100 * ((lower <= values) & (values <= upper)).float().mean(),
            (upper - lower).mean(),
        ]


class Gaussian(L1):
    """A mean and a standard deviation. One factor on the latter plays the temperature's part."""

    outputs, factor = 2, 1.0

    def scale(self, outputs: Tensor) -> Tensor:
        return self.factor * (functional.softplus(outputs[:, 1]) + 1e-3)

    def loss(self, outputs: Tensor, values: Tensor) -> Tensor:
        return (self.residuals(outputs, values).square() / 2 + self.scale(outputs).log()).mean()

    def calibrate(self, outputs: Tensor, values: Tensor) -> None:
        # From the median, because a few outliers would widen every distribution.
        self.factor *= self.residuals(outputs, values).median().item() / 0.6745
        super().calibrate(outputs, values)

    def crps(self, outputs: Tensor, values: Tensor) -> Tensor:
        scale = self.scale(outputs)
        z, sigma = (self.encode(values) - outputs[:, 0]) / scale, scale * self.std
        if self.logarithmic:
            mean = self.decode(outputs[:, 0]) * (sigma**2 / 2).exp()
            return values * (2 * ndtr(z) - 1) - 2 * mean * (ndtr(z - sigma) - ndtr(-sigma / 2**0.5))
        return sigma * (z * (2 * ndtr(z) - 1) + (2**0.5 * (-(z**2) / 2).exp() - 1) / math.pi**0.5)


def bundled(package: str, name: str) -> Path:
    if (spec := find_spec(package)) is None:
        raise SystemExit(f'this data comes with {package}, which is not installed')
    return Path(spec.origin).parent / name


def terrain() -> tuple[np.ndarray, np.ndarray]:
    """The elevation in metres at 138,632 places, from sines and cosines of their coordinates."""
    file = bundled('matplotlib', 'mpl-data/sample_data/jacksboro_fault_dem.npz')
    heights = np.load(file)['elevation']
    places = np.indices(heights.shape).reshape(2, -1).T / heights.shape
    phases = np.hstack([np.pi * 2**octave * places for octave in range(5)])
    return np.hstack([np.sin(phases), np.cos(phases)]), heights.ravel()


def diamonds() -> tuple[np.ndarray, np.ndarray]:
    """The prices in dollars of 53,940 diamonds, from their sizes and grades."""
    with bundled('plotnine', 'data/diamonds.csv').open() as file:
        columns = {name: np.array(cells) for name, *cells in zip(*csv.reader(file), strict=True)}
    prices = columns.pop('price').astype(float)
    grades = [columns.pop(name) for name in ('cut', 'color', 'clarity')]
    sizes = np.log(np.column_stack(list(columns.values())).astype(float) + 0.01)
    sizes = sizes.clip(*np.quantile(sizes, [0.001, 0.999], axis=0))  # Some sizes are 0 or mistyped.
    return np.hstack([sizes, *(grade[:, None] == np.unique(grade) for grade in grades)]), prices


def diabetes() -> tuple[np.ndarray, np.ndarray]:
    """The progression of the disease in 442 patients, from ten measurements."""
    folder = bundled('sklearn', 'datasets/data')
    return tuple(np.loadtxt(folder / f'diabetes_{part}.csv.gz') for part in ('data_raw', 'target'))


def split(features: Tensor, values: Tensor) -> list[Part]:
    """Draw 60% for training, 10% for stopping it, 15% for calibration and 15% for the test."""
    cuts = [int(share * len(values)) for share in (0.6, 0.7, 0.85)]
    parts = torch.randperm(len(values)).tensor_split(cuts)
    std, mean = torch.std_mean(features[parts[0]], 0)
    return [((features[rows] - mean) / std, values[rows]) for rows in parts]


def train(method: Binned | L1, training: Part, validation: Part, steps: int) -> nn.Module:
    """Return the network from the step at which its own loss on ``validation`` was least."""
    features, values = training
    hidden = [nn.Linear(features.shape[1], 128), nn.GELU(), nn.Linear(128, 128), nn.GELU()]
    network = nn.Sequential(*hidden, nn.Linear(128, method.outputs))
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    best, least = network, math.inf
    for step in range(1, steps + 1):
        rows = torch.randint(len(values), (256,))
        optimizer.zero_grad()
        method.loss(network(features[rows]), values[rows]).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        schedule.step()
        if step % max(1, steps // 30) == 0:
            with torch.no_grad():
                loss = method.loss(network(validation[0]), validation[1])
            if loss < least:
                best, least = copy.deepcopy(network), loss
    return best.requires_grad_(False)


DATASETS = {'terrain': terrain, 'diamonds': diamonds, 'diabetes': diabetes}
METHODS = {'bins': Binned, 'L1': L1, 'Gaussian': Gaussian}


def main(dataset: str, splits: int = 5, steps: int | None = None) -> dict[str, Tensor]:
    """Print the mean and the standard error of each score, and return the scores of each split."""
    features, values = (torch.tensor(part, dtype=torch.float32) for part in DATASETS[dataset]())
    steps = steps or min(3000, len(values) // 3)
    print('| Method | MAE | CRPS | AUSE | Coverage, % | Size |\n|---|---:|---:|---:|---:|---:|')
    results = {}
    for name, kind in METHODS.items():
        scores = []
        for seed in range(splits):
            torch.manual_seed(seed)
            training, validation, held_out, test = split(features, values)
            method = kind(training[1], logarithmic=dataset == 'diamonds')
            network = train(method, training, validation, steps)
            method.calibrate(network(held_out[0]), held_out[1])
            scores.append(method.score(network(test[0]), test[1]))
        results[name] = table = torch.tensor(scores)
        errors = table.std(0) / splits**0.5 if splits > 1 else torch.full([5], math.nan)
        cells = (f'{m:.1f} ± {e:.1f}' for m, e in zip(table.mean(0), errors, strict=True))
        print(f'| {name} | {" | ".join(cells)} |', flush=True)
    return results


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('dataset', choices=DATASETS)
    parser.add_argument('--splits', type=int, default=5)
    parser.add_argument('--steps', type=int, help='by default 3000, or fewer for little data')
    main(**vars(parser.parse_args()))
