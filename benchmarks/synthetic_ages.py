"""Score the losses of ``BinnedRegression`` on a task whose true distribution is known.

Ages are uniform from 10 to 90. The network sees an age plus Gaussian noise, and the standard
deviation of that noise, which is from 1 to 10 years. Nothing is calibrated.
"""

import argparse
from typing import Any

import torch
from torch import Tensor, nn

from mmseg_hyp import AUSE, CRPS, BinnedRegression

_PAPER = dict(count=100, loss='w1', sigma=4, snap=True, decoding='mode')
SETTINGS: dict[str, dict[str, Any]] = {
    'the defaults': {},
    'cross-entropy, `sigma=0`': dict(sigma=0),
    'cross-entropy, `sigma=2`': dict(sigma=2),
    'Cramér': dict(loss='cramer'),
    'plain W1, `sigma=0`': dict(_PAPER, sigma=0),
    'plain W1, as in the paper': _PAPER,
    'hinge-W1, as in the paper': dict(_PAPER, hinge=0.01),
}
COLUMNS = (
    'Far mass, %',
    'Median error',
    'Mean error',
    'Mode error',
    'AUSE, spread',
    'AUSE, entropy',
    'CRPS',
    'Coverage, %',
    'Size',
)


def draw(count: int) -> tuple[Tensor, Tensor]:
    """Return the features (N, 2) and the ages (N,)."""
    ages, noise = 10 + 80 * torch.rand(count), 1 + 9 * torch.rand(count)
    seen = ages + noise * torch.randn(count)
    return torch.stack([(seen - 50) / 25, (noise - 5.5) / 2.6], 1), ages


def true_logits(bins: BinnedRegression, features: Tensor) -> Tensor:
    centres = (bins.edges[:-1] + bins.edges[1:]) / 2
    seen, noise = features[:, :1] * 25 + 50, features[:, 1:] * 2.6 + 5.5
    return (-(((centres - seen) / noise) ** 2) / 2).masked_fill((centres - 50).abs() > 40, -1e4)


def train(bins: BinnedRegression, steps: int) -> nn.Module:
    network = nn.Sequential(
        nn.Linear(2, 64), nn.GELU(), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, bins.count)
    )
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    features, ages = draw(4000)
    for _ in range(steps):
        rows = torch.randint(len(ages), (128,))
        optimizer.zero_grad()
        bins.loss(network(features[rows]), ages[rows]).backward()
        optimizer.step()
        schedule.step()
    return network.requires_grad_(False)


def score(bins: BinnedRegression, logits: Tensor, ages: Tensor) -> dict[str, float]:
    """The far mass is that of the bins more than 25 years from the true age."""
    is_far = ((bins.edges[:-1] + bins.edges[1:]) / 2 - ages.unsqueeze(1)).abs() > 25
    sets = bins.prediction_set(logits, 90)
    scores = [
        100 * (bins.probabilities(logits) * is_far).sum(1).mean(),
        *((bins.predict(logits, how) - ages).abs().mean() for how in ('median', 'mean', 'mode')),
        *(AUSE(bins, measure)(logits, ages) for measure in ('spread', 'entropy')),
        CRPS(bins)(logits, ages),
        100 * sets.covers(ages).float().mean(),
        sets.size.mean(),
    ]
    return dict(zip(COLUMNS, map(float, scores), strict=True))


def run(settings: dict[str, Any] | None, seed: int = 0, steps: int = 1500) -> dict[str, float]:
    """Train and score one model. Without ``settings``, score the true distribution."""
    torch.manual_seed(seed)
    features, ages = draw(10_000)
    bins = BinnedRegression.uniform(0, 100, **(dict(count=200) if settings is None else settings))
    logits = true_logits(bins, features) if settings is None else train(bins, steps)(features)
    scores = score(bins, logits, ages)
    if settings and (hinge := settings.get('hinge')):
        below = bins.probabilities(logits).clamp_max(hinge).sum(1)
        scores['mass below the hinge, %'] = 100 * below.mean().item()
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--seeds', type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    print(f'| Loss | {" | ".join(COLUMNS)} |\n|---|{"---:|" * len(COLUMNS)}')
    for name, settings in {'the true distribution': None, **SETTINGS}.items():
        runs = [run(settings, seed) for seed in seeds]
        means = {key: sum(scores[key] for scores in runs) / len(runs) for key in runs[0]}
        cells = [f'{means.pop(key):.{2 if key == "CRPS" else 1}f}' for key in COLUMNS]
        notes = ''.join(f' {key}: {value:.0f}' for key, value in means.items())
        print(f'| {name} | {" | ".join(cells)} |{notes}', flush=True)
    features, ages = draw(10_000)
    bins = BinnedRegression.uniform(0, 100)
    chance = AUSE(bins)(true_logits(bins, features), ages, uncertainty=torch.ones_like(ages))
    print(f'\nA ranking by chance has an AUSE of {chance:.0f}.')


if __name__ == '__main__':
    main()
