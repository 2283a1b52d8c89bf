"""Calibration under shift: ``python -m benchmarks.shift_calibration DATA``.

Every fit is on CamVid's ``val``, and every score on ``test``. A kind of corruption is scored by a
fit that saw no corruption of that kind.
"""

import statistics
from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.camvid_logits import DayModel
from benchmarks.pages import publish
from mmseg_hyp.data.corruptions import Corruption
from mmseg_hyp.evaluation.image_temperature import fit_image_temperature, logit_spread
from mmseg_hyp.evaluation.temperature import LogitSample, fit_temperature

_KINDS = {
    'weather': ('fog', 'rain', 'snow'),
    'blur': ('defocus', 'motion'),
    'noise': ('noise', 'impulse'),
    'light': ('dark', 'bright', 'contrast'),
    'compression': ('jpeg', 'pixelate'),
}
_SEVERITIES = (1, 3, 5)
#: The steps between the corrupted frames of `val` and of `test`.
_FITTED_STEP, _SCORED_STEP = 7, 15
#: The steps between the rows and columns that are fitted on, and between those that are scored.
_FITTED_STRIDE, _SCORED_STRIDE = 24, 8


def sampled(model: DayModel, parts: Iterable[tuple[Tensor, Tensor]], stride: int) -> LogitSample:
    """Return the pixels on a grid. ``stride`` is a multiple of 4, the stride of the logits."""
    columns: list[tuple[Tensor, ...]] = []
    for logits, labels in parts:
        # This is the bilinear resizing's value at rows and columns 2, 2 + stride, and so on.
        weights = torch.outer(*[torch.tensor([7, 1]) / 8] * 2).expand(logits.shape[1], 1, 2, 2)
        values = functional.conv2d(logits, weights, stride=stride // 4, groups=logits.shape[1])
        truth = labels[:, 2:-4:stride, 2:-4:stride].long()
        columns.append((values.movedim(1, -1), truth, logit_spread(logits)))
    values, truth, spreads = map(torch.cat, zip(*columns, strict=True))
    known, tree = truth != 255, model.predictor.hierarchy
    return LogitSample(
        values[known], truth[known], tree, images=known.nonzero()[:, 0], spreads=spreads
    )


def corruptions(kinds: Iterable[str]) -> list[Corruption]:
    return [Corruption(n, level) for kind in kinds for n in _KINDS[kind] for level in _SEVERITIES]


def fit(model: DayModel, clear: LogitSample, kinds: Iterable[str]) -> Callable[..., list[float]]:
    """Return a function that gives a sample's ECE under each method."""
    copies = (model.record('val', False, _FITTED_STEP, one) for one in corruptions(kinds))
    corrupted = sampled(model, copies, _FITTED_STRIDE)
    plain = fit_temperature({'clear': clear})
    mixed = fit_temperature({'clear': clear, 'corrupted': corrupted})
    by_image = fit_image_temperature(clear, corrupted, plain)
    print(f'one temperature {plain:.2f}, with corrupted copies {mixed:.2f}, {by_image}')

    def errors(sample: LogitSample) -> list[float]:
        adapted = by_image.applied_to(sample, plain) if by_image else sample
        methods = ((sample, 1), (sample, plain), (sample, mixed), (adapted, plain))
        return [pixels.scores(temperature)[0]['ECE'] for pixels, temperature in methods]

    return errors


@torch.no_grad()
def main() -> None:
    model = DayModel.from_arguments(__doc__)
    clear = sampled(model, [model.record('val')], _FITTED_STRIDE // 2)
    errors = fit(model, clear, _KINDS)
    rows = {
        name: errors(sampled(model, [model.record('test', name == 'dusk')], _SCORED_STRIDE))
        for name in ('clear', 'dusk')
    }
    unseen = []
    for kind in _KINDS:
        errors = fit(model, clear, [other for other in _KINDS if other != kind])
        parts = (model.record('test', False, _SCORED_STEP, one) for one in corruptions([kind]))
        found = [errors(sampled(model, [part], _SCORED_STRIDE)) for part in parts]
        rows[kind] = [*map(statistics.fmean, zip(*found, strict=True))]
        unseen += found
    rows['all corruptions'] = [*map(statistics.fmean, zip(*unseen, strict=True))]
    header = ['On', 'Uncalibrated', 'One temperature', 'One, fitted on copies too', 'By image']
    cells = [[name, *(f'{value:.2f}' for value in row)] for name, row in rows.items()]
    publish('shift', header, cells, 1)


if __name__ == '__main__':
    main()
