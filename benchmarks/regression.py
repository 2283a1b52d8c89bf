"""``BinnedRegression``'s loss, forward plus backward, against the same written by hand."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.timing import Case
from mmseg_hyp import BinnedRegression

_BINS = 64


def smoothed_target(values: Tensor) -> Tensor:
    centres = torch.arange(0.5, _BINS, device=values.device).view(-1, *[1] * (values.ndim - 1))
    return (-0.5 * ((centres - values.unsqueeze(1) * _BINS) / 0.75) ** 2).softmax(1)


def cross_entropy(logits: Tensor, values: Tensor) -> Tensor:
    return functional.cross_entropy(logits, smoothed_target(values))


def hinge_w1(logits: Tensor, values: Tensor) -> Tensor:
    mass = functional.softplus(logits)
    excess = (mass / mass.sum(1, keepdim=True) - 1 / _BINS).relu()
    probs = excess / excess.sum(1, keepdim=True)
    return (probs - smoothed_target(values)).cumsum(1).abs().sum(1).mean()


def cases(device: str) -> Iterator[Case]:
    for shape in ((256,), (2, 128, 256)):
        values = torch.rand(shape, device=device)
        logits = torch.randn(shape[0], _BINS, *shape[1:], device=device, requires_grad=True)
        size = 'x'.join(map(str, logits.shape))
        for name, plain, settings in (
            ('cross-entropy', cross_entropy, {}),
            ('hinge-W1', hinge_w1, dict(loss='w1', hinge=1 / _BINS)),
        ):
            bins = BinnedRegression.uniform(0, 1, _BINS, dim=1, **settings).to(device)
            torch.testing.assert_close(bins.loss(logits, values), plain(logits, values))
            steps = (_step(loss, logits, values) for loss in (bins.loss, plain))
            yield Case(f'`BinnedRegression` {name}, {size}, against plain torch', *steps)


def _step(loss: Callable[..., Tensor], logits: Tensor, values: Tensor) -> Callable[[], object]:
    return lambda: torch.autograd.grad(loss(logits, values), logits)
