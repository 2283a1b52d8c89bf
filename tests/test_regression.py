"""``BinnedRegression`` and its metrics, against SciPy, sampling and cases worked by hand."""

import copy
import math
import pickle
import warnings

import numpy as np
import pytest
import torch
from scipy import optimize, stats
from torch import nn
from torchmetrics import MetricCollection

from benchmarks import synthetic_ages
from mmseg_hyp import AUSE, CRPS, BinnedRegression, rbc
from mmseg_hyp.errors import InputError
from tests.helpers import REPOSITORY

NAN = math.nan
KINDS = {
    'uniform': lambda **settings: BinnedRegression.uniform(1, 9, 8, **settings),
    'logarithmic': lambda **settings: BinnedRegression.logarithmic(1, 9, 8, **settings),
    'quantiles': lambda **settings: BinnedRegression.quantiles([1, 2, 2, 3, 9], 8, **settings),
    'circular': lambda **settings: BinnedRegression.circular(1, 9, 8, **settings),
    'open': lambda **settings: BinnedRegression(rbc.uniform_edges(1, 9, 8, True), **settings),
}
LOSSES = [{}, {'sigma': 0}, {'loss': 'cramer'}, {'loss': 'w1', 'hinge': 0.1}]
METHODS = ('median', 'mean', 'mode', 'refined')
close = torch.testing.assert_close


def batch(*shape):
    return 2 * torch.randn(*shape, 8), 1 + 8 * torch.rand(shape)


def draw_values(bins, logits):
    """Draw a label from each row's distribution."""
    chosen = torch.distributions.Categorical(logits=logits).sample()
    return bins.edges[chosen] + torch.rand(chosen.shape) * bins.edges.diff()[chosen]


def test_the_kinds_of_bins():
    close(BinnedRegression.logarithmic(1, 1000, 3).edges, torch.tensor([1.0, 10, 100, 1000]))
    close(BinnedRegression.quantiles(np.arange(9), 4).edges, torch.tensor([0.0, 2, 4, 6, 8]))
    assert BinnedRegression([0, 1, 5]).count == 2
    assert '36 circular bins from 0 to 360' in repr(BinnedRegression.circular(0, 360, 36))


@pytest.mark.parametrize('settings', LOSSES)
@pytest.mark.parametrize('kind', KINDS)
def test_dense_maps_give_what_their_pixels_give(kind, settings, device):
    logits, values = batch(2, 3, 5)
    values[0, 0], values[1, 1, 1] = NAN, math.inf
    rows, dense = KINDS[kind](**settings), KINDS[kind](dim=1, **settings).to(device)
    maps = logits.movedim(-1, 1).contiguous().to(device).requires_grad_()
    known = values.isfinite()
    loss = dense(maps, values.to(device))
    close(loss.cpu(), rows(logits[known], values[known]))
    close(dense(maps, values.unsqueeze(1).to(device)), loss)
    loss.backward()
    assert maps.grad.isfinite().all() and not maps.grad.movedim(1, -1).cpu()[~known].any()
    for method in METHODS:
        close(dense.predict(maps, method).cpu(), rows.predict(logits, method), atol=1e-4, rtol=0)
    close(dense.spread(maps).cpu(), rows.spread(logits))
    close(dense.crps(maps, values.to(device)).cpu(), rows.crps(logits, values), equal_nan=True)
    close(dense.interval(maps), rows.interval(logits), check_device=False)


@pytest.mark.parametrize('settings', LOSSES)
def test_a_batch_without_labels_costs_nothing(settings):
    logits = torch.randn(3, 8, requires_grad=True)
    bins = KINDS['uniform'](**settings)
    for loss in (bins(logits, torch.full((3, 2), NAN)), bins(logits[:0], torch.zeros(0))):
        loss.backward()
        assert loss == 0 and not logits.grad.any()


@pytest.mark.parametrize('sigma', [0, 0.01, 2])
@pytest.mark.parametrize('labels', [1, 3])
def test_the_papers_losses_are_those_of_the_functions(sigma, labels):
    logits, values, weights = torch.randn(9, 8), batch(9, labels)[1], torch.rand(9, labels)
    values[0, 0] = NAN
    edges = KINDS['logarithmic']().edges
    target = rbc.mixture_target(rbc.bin_indices(values, edges), 8, sigma, weights)
    expected = {
        'w1': rbc.hinge_wasserstein(rbc.normalise(logits), target, 0.1),
        'cramer': rbc.crps(logits.softmax(1), target),
        'cross_entropy': rbc.cross_entropy(logits.log_softmax(1), target),
    }
    for kind, losses in expected.items():
        bins = BinnedRegression(
            edges, loss=kind, sigma=sigma, snap=True, hinge=0.1 * (kind == 'w1')
        )
        close(bins(logits, values, weights=weights, reduction='none'), losses)


@pytest.mark.parametrize('sigma', [0.001, 0.75])
def test_the_default_target_keeps_the_labels_and_their_weights(sigma):
    bins = BinnedRegression.uniform(0, 40, 20, sigma=sigma)
    logits = torch.zeros(1, 20, requires_grad=True)
    bins(logits, torch.tensor([[9.0, 29.9]]), weights=torch.tensor([[1.0, 3]])).backward()
    target = 1 / 20 - logits.grad[0]
    assert target[:10].sum().item() == pytest.approx(0.25, abs=1e-4)
    centre = (target * rbc.bin_centres(bins.edges))[10:].sum() / 0.75
    assert centre.item() == pytest.approx(29.9 if sigma > 0.5 else 29, abs=0.01)


def test_offsets_give_the_distances_between_points():
    logits, offsets, values = torch.randn(5, 8), torch.rand(5, 8) - 0.5, batch(5, 3)[1]
    values[0, 1] = NAN
    probs, points = logits.softmax(1), torch.arange(1.5, 9) + offsets
    w1, cramer = (KINDS['uniform'](loss=kind, normalisation='softmax') for kind in ('w1', 'cramer'))
    for labels in (values, values[:, :1]):
        pairs = [(x, y[y.isfinite()], p) for x, y, p in zip(points, labels, probs, strict=True)]
        found = w1(logits, labels, offsets=offsets, reduction='none')
        assert found.tolist() == pytest.approx(
            [stats.wasserstein_distance(*p) for p in pairs], 1e-4
        )
        expected = [stats.energy_distance(*pair) ** 2 / 2 for pair in pairs]
        found = cramer(logits, labels, offsets=offsets, reduction='none')
        assert found.tolist() == pytest.approx(expected, 1e-4)
        assert w1.crps(logits, labels, offsets=offsets).tolist() == pytest.approx(expected, 1e-4)
    close(w1.predict(logits, 'mode', offsets=offsets), points[range(5), logits.argmax(1)])
    close(w1.predict(logits, 'mean', offsets=offsets), (probs * points).sum(1))
    plain = KINDS['uniform'](sigma=0)
    loss = plain(torch.zeros(8), torch.tensor(2.9), offsets=torch.full((8,), 0.1))
    assert loss.item() == pytest.approx(math.log(8) + 0.3)


def test_circular_w1_is_the_cheapest_transport():
    logits, values = batch(6)
    found = KINDS['circular'](loss='w1', sigma=0)(logits, values.view(3, 2).repeat(2, 1)).item()
    gaps = np.abs(np.arange(8)[:, None] - np.arange(8))
    sums = np.vstack([np.kron(np.eye(8), np.ones(8)), np.kron(np.ones(8), np.eye(8))])[:-1]
    targets = rbc.mixture_target(values.view(3, 2).repeat(2, 1).long() - 1, 8)
    costs = [
        optimize.linprog(np.minimum(gaps, 8 - gaps).ravel(), A_eq=sums, b_eq=both[:-1]).fun
        for both in torch.cat([rbc.normalise(logits), targets], 1).numpy()
    ]
    assert found == pytest.approx(np.mean(costs), 1e-4)


@pytest.mark.parametrize('settings', LOSSES)
def test_a_circle_has_no_seam(settings):
    bins = BinnedRegression.circular(-180, 180, 8, **settings)
    logits, values = 2 * torch.randn(50, 8), 360 * torch.rand(50) - 180
    turned, moved = logits.roll(3, 1), values + 135 - 720
    close(bins(turned, moved), bins(logits, values))
    close(bins.crps(turned, moved), bins.crps(logits, values), atol=1e-3, rtol=0)
    close(bins.spread(turned), bins.spread(logits), atol=1e-2, rtol=0)
    for method in METHODS:
        found = bins.predict(turned, method)
        assert found.abs().max() <= 180
        assert bins.error(found, bins.predict(logits, method) + 135).max() < 0.01
    before, after = bins.prediction_set(logits), bins.prediction_set(turned)
    assert after.covers(moved).equal(before.covers(values))


def test_a_peak_on_the_seam():
    bins = BinnedRegression.circular(0, 360, 36)
    logits = torch.full((36,), -30.0).index_fill(0, torch.tensor([0, 35]), 0)
    for method in ('median', 'mean', 'refined'):
        assert bins.error(bins.predict(logits, method), torch.tensor(0)) < 1e-3
    assert bins.spread(logits).item() == pytest.approx(20 / 12**0.5, 1e-4)
    assert [end.item() for end in bins.interval(logits)] == [350, 370]


@pytest.mark.parametrize('kind', ['uniform', 'logarithmic', 'quantiles'])
def test_the_summaries_are_those_of_scipys_histogram(kind):
    bins, logits = KINDS[kind](), torch.randn(8)
    truth = stats.rv_histogram((logits.softmax(0).numpy(), bins.edges.numpy()), density=False)
    found = bins.predict(logits), bins.predict(logits, 'mean'), bins.spread(logits)
    assert found == pytest.approx((truth.median(), truth.mean(), truth.std()), 1e-4)
    grid = np.linspace(-3, 12, 150_001)
    for label in (-2.0, 1.0, 4.3, 11.0):
        expected = np.trapezoid((truth.cdf(grid) - (grid >= label)) ** 2, grid)
        assert bins.crps(logits, torch.tensor(label)).item() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize('count', [4, 5])
def test_the_circular_summaries_are_those_of_a_fine_grid(count):
    bins, logits = (
        BinnedRegression.circular(0, 1, count),
        torch.tensor([2, 0, -1, 0.5, 1.5])[:count],
    )
    grid = (torch.arange(1000) + 0.5) / 1000
    mass = logits.softmax(0).repeat_interleave(1000 // count) * count / 1000
    gaps = (grid[:, None] - grid).abs()
    expected = torch.minimum(gaps, 1 - gaps) @ mass
    found = bins.crps(logits.expand(1000, -1), grid)
    close(found, expected - mass @ expected / 2, atol=1e-4, rtol=0)
    assert expected[int(1000 * bins.predict(logits))] < 1.02 * expected.min()


def test_the_crps_of_points_is_the_papers():
    logits, indices = torch.randn(9, 8), torch.randint(8, (9, 2))
    found = KINDS['uniform']().crps(logits, indices + 1.5, offsets=torch.zeros(9, 8))
    close(found, rbc.crps(logits.softmax(1), rbc.mixture_target(indices, 8)))


@pytest.mark.parametrize('settings', LOSSES)
def test_float64_edges_resolve_large_integers(settings):
    start, (logits, values) = 1_700_000_000, batch(100)
    small, large = (
        KINDS['uniform'](**settings),
        BinnedRegression(start + np.arange(1.0, 10), **settings),
    )
    values = draw_values(small, logits).long()
    close(large(logits, start + values).float(), small(logits, values))
    close(large.crps(logits, start + values).float(), small.crps(logits, values))
    assert (
        large.calibrate(logits, start + values).reached == small.calibrate(logits, values).reached
    )
    for method in METHODS:
        found = (large.predict(logits, method) - start).float()
        close(found, small.predict(logits, method), atol=1e-4, rtol=0)


def test_labels_beyond_the_bins():
    logits, values = torch.randn(4, 8), torch.tensor([9, 12, NAN, -3])
    bins = KINDS['uniform']()
    with pytest.warns(UserWarning, match='2 labels .* from 1 to 9, such as 12'):
        close(bins(logits, values), bins(logits, values.clamp(1, 9)))
    with warnings.catch_warnings(action='error'):
        close(KINDS['uniform'](beyond='clamp')(logits, values), bins(logits, values))
        close(KINDS['uniform'](beyond='ignore')(logits, values), bins(logits[:1], values[:1]))
        KINDS['open']()(logits, values), KINDS['circular']()(logits, values)
    assert bins.labels_beyond == 4
    with pytest.raises(InputError, match='beyond the bins'):
        KINDS['uniform'](beyond='error')(logits, values)


def test_two_modes_give_two_intervals():
    bins = BinnedRegression.uniform(0, 50, 5)
    logits = torch.tensor([[0.02, 0.5, 0.02, 0.44, 0.02]]).log()
    chosen = bins.prediction_set(logits)
    assert [ends.tolist() for ends in chosen.intervals()] == [[[10, 30]], [[20, 40]]]
    assert chosen.size == 20 and not chosen.covers(torch.tensor([25.0]))
    assert [end.item() for end in bins.interval(logits)] == [10, 40]
    assert [end.item() for end in bins.interval(logits, coverage=45)] == [10, 20]


@pytest.mark.parametrize('kind', ['logarithmic', 'circular'])
def test_calibration_finds_the_temperature_and_the_coverage(kind, device):
    bins, logits = KINDS[kind](), batch(20_000)[0]
    values = draw_values(bins, logits / 2).to(device)
    bins, logits = bins.to(device), logits.to(device)
    values[:100] = NAN
    loss = bins(logits, values)
    fit = bins.calibrate(logits[:10_000], values[:10_000], coverage=80)
    assert fit.confidence == 90 and bins.temperature.item() == pytest.approx(2, 0.05)
    assert 0.79 < bins.prediction_set(logits).covers(values)[10_000:].float().mean() < 0.82
    assert bins(logits, values) == loss
    with pytest.warns(UserWarning, match='calibrated for 80%'):
        bins.interval(logits, 95)


def test_the_bound_is_over_images_and_groups():
    bins, logits = KINDS['uniform'](dim=1), batch(12, 10, 10)[0]
    values, logits = draw_values(bins, logits), logits.movedim(-1, 1)
    assert bins.calibrate(logits, values).confidence == 90
    with pytest.warns(UserWarning, match='at least 10 labelled images, and the fit has 3'):
        assert bins.calibrate(logits, values, groups=torch.arange(12) % 3).confidence == 0
    before = copy.deepcopy(bins.state_dict())
    with pytest.raises(InputError, match='beyond'):
        bins.calibrate(logits, values + 4, fit_temperature=False)
    close(bins.state_dict(), before)


def test_the_state_survives_saving_and_casting():
    bins, logits = BinnedRegression.logarithmic(1001, 1e6, 8), batch(500)[0]
    values = draw_values(bins, logits / 2)
    bins.calibrate(logits, values, 80)
    loaded = KINDS['uniform']()
    loaded.load_state_dict(bins.state_dict())
    for other in (loaded, pickle.loads(pickle.dumps(bins)).half().to(torch.bfloat16)):
        close(other.state_dict(), bins.state_dict(), atol=0, rtol=0)
        close(other.interval(logits), bins.interval(logits))
    assert not KINDS['uniform'](persistent=False).state_dict()
    assert bins.double().predict(logits).dtype == torch.float64
    assert bins.to('meta')(logits.to('meta'), values.to('meta')).is_meta


@pytest.mark.parametrize('kind', ['logarithmic', 'circular'])
def test_mixed_precision_changes_nothing(kind, device):
    bins, (logits, values) = KINDS[kind]().to(device), batch(50)
    logits, values = logits.to(device, torch.bfloat16), values.to(device)

    def results(logits):
        return bins(logits, values), bins.predict(logits), bins.crps(logits, values)

    with torch.autocast(device, torch.bfloat16):
        found = results(logits)
    close(found, results(logits.float()))


@pytest.mark.parametrize('settings', LOSSES)
def test_gradients_compilation_and_vmap(settings):
    bins, (logits, values) = KINDS['logarithmic'](**settings), batch(4)
    values[0] = NAN
    torch.autograd.gradcheck(lambda x: bins(x, values), logits.double().requires_grad_())
    torch.compiler.reset()
    compiled = torch.compile(bins, backend='eager', fullgraph=True)
    close(compiled(logits, values), bins(logits, values))
    close(torch.func.vmap(bins)(logits, values), bins(logits, values, reduction='none'))


BINS, LOGITS, VALUES = KINDS['uniform'](), torch.linspace(-1, 1, 24).view(3, 8), torch.ones(3)


@pytest.mark.parametrize(
    ('call', 'message'),
    [
        (lambda: BinnedRegression([0, 2, 1]), 'must rise'),
        (lambda: BinnedRegression(64), 'K \\+ 1'),
        (lambda: BinnedRegression([0, 1, 3], periodic=True), 'equally wide'),
        (lambda: BinnedRegression.logarithmic(0, 1), '0 < low'),
        (lambda: BinnedRegression.uniform(0, 1, 2.5), 'count'),
        (lambda: BinnedRegression.uniform(0, 1, hinge=0.01), 'only w1'),
        (lambda: BinnedRegression.uniform(0, 1, loss='l2'), 'one of'),
        (lambda: BinnedRegression.uniform(0, 1, sigma=-1), 'sigma'),
        (lambda: BINS(LOGITS.T, VALUES), 'pass dim=0'),
        (lambda: BINS(LOGITS[:, :1], VALUES), 'that many outputs'),
        (lambda: BINS(LOGITS.softmax(1), VALUES), 'already probabilities'),
        (lambda: BINS(LOGITS, VALUES[:2]), 'values must have shape'),
        (lambda: BINS(LOGITS, [1, 2, 3]), 'must be a tensor'),
        (lambda: BINS(LOGITS, LOGITS.softmax(1)), 'not a target'),
        (lambda: BINS(LOGITS, VALUES, weights=VALUES), "reduction='none'"),
        (lambda: BINS(LOGITS, VALUES, offsets=LOGITS), '-0.5 to 0.5'),
        (lambda: KINDS['circular']().spread(LOGITS, offsets=LOGITS), 'no offsets'),
        (lambda: BINS.predict(LOGITS, 'best'), 'one of'),
        (lambda: BINS.interval(LOGITS, 0.9), 'percent'),
        (lambda: BINS.calibrate(LOGITS, VALUES, 0.9), 'percent'),
        (lambda: BINS.calibrate(LOGITS, VALUES * NAN), 'no finite label'),
        (lambda: BINS.calibrate(LOGITS * NAN, VALUES), 'NaN or infinite'),
        (lambda: BINS.calibrate(LOGITS, VALUES, groups=VALUES), 'groups'),
        (lambda: CRPS(BINS.edges), 'BinnedRegression'),
        (lambda: CRPS(BINS)(LOGITS * NAN, VALUES), '3 labelled samples'),
        (lambda: AUSE(BINS)(LOGITS * NAN, VALUES), '3 labelled samples'),
        (lambda: AUSE()(LOGITS, VALUES), 'AUSE\\(bins\\)'),
        (lambda: AUSE(measure='entropy'), 'from logits'),
        (lambda: AUSE(BINS)(LOGITS, VALUES, LOGITS), 'uncertainty'),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_documented_example_gives_usable_probabilities():
    page = (REPOSITORY / 'docs/regression.md').read_text(encoding='utf-8')
    names = {}
    exec(page.split('```python')[1].split('```')[0], names)
    ages, noise = names['ages'], 1 + 5 * (names['features'][:, 1] + 2) / 4
    assert (names['age'] - ages).abs().mean() < 3  # The best possible is 2.8.
    assert (names['spread'] - noise).abs().mean() < 0.5
    assert 0.89 < ((names['lower'] <= ages) & (ages <= names['upper'])).float().mean() < 0.94


def test_the_defaults_give_usable_probabilities():
    found, best = synthetic_ages.run({}, steps=600), synthetic_ages.run(None)
    assert found['Far mass, %'] < best['Far mass, %'] + 0.5
    assert found['Mean error'] < 1.05 * best['Mean error']
    assert found['AUSE, entropy'] < 1.15 * best['AUSE, entropy']
    assert 88 < found['Coverage, %'] < 96


@pytest.mark.parametrize('measure', ['spread', 'entropy', 'variance', 'max'])
def test_streamed_scores_equal_the_exact_ones(measure, device):
    bins, logits = KINDS['logarithmic'](dim=1), batch(10, 20, 20)[0]
    values, logits = draw_values(bins, logits), logits.movedim(-1, 1)
    values[:, 0] = NAN
    known = values.isfinite()
    measures = rbc.distributions.UNCERTAINTIES
    ranking = (
        bins.spread(logits) if measure == 'spread' else measures[measure](logits.softmax(1), 1)
    )
    expected = {
        'AUSE': rbc.ause((bins.predict(logits) - values)[known], ranking[known]),
        'CRPS': bins.crps(logits, values).nanmean().item(),
    }
    metrics = MetricCollection([AUSE(bins.to(device), measure), CRPS(bins)]).to(device)
    for part in zip(logits.to(device).split(3), values.to(device).split(3), strict=True):
        metrics.update(*part)
    assert {key: float(x) for key, x in metrics.compute().items()} == pytest.approx(expected, 1e-3)


@pytest.mark.parametrize('unit', [1e-9, 1, 1e12])
def test_ause_takes_any_unit_and_any_sign(unit):
    scales = torch.rand(5000) + 0.1
    errors, zeros = unit * scales * torch.randn(5000), torch.zeros(5000)
    for ranking in (unit * scales, scales.log(), -1 / scales):
        found = AUSE()(errors, zeros, ranking).item()
        assert found == pytest.approx(rbc.ause(errors, scales), 2e-3)
    oracle = rbc.sparsification_curves(errors, scales)[1]
    assert AUSE()(errors, zeros, zeros).item() == pytest.approx((1 - oracle).sum().item(), 1e-3)


def test_metrics_inside_a_model():
    model, (logits, values) = nn.Module(), batch(200)
    model.bins = KINDS['uniform']()
    model.scores = MetricCollection(
        {'a': AUSE(model.bins), 'b': AUSE(model.bins, 'max'), 'c': CRPS(model.bins)}
    ).clone()
    assert model.state_dict().keys() == {f'bins.{key}' for key in model.bins.state_dict()}
    twin = copy.deepcopy(model).to(torch.bfloat16)
    model.bins.temperature.fill_(3)
    for owner in (model, twin):
        with torch.inference_mode():
            owner.scores.reset()
        owner.scores.update(logits[:1], values[:1] * NAN)
        assert all(score.isnan() for score in owner.scores.compute().values())
        owner.scores.update(logits, values)
        scores = owner.scores.compute()
        close(scores['b'], AUSE(owner.bins, 'max')(logits, values))
        close(scores['c'], owner.bins.crps(logits, values).mean())


def test_a_state_dict_of_another_kind_is_refused():
    line = rbc.BinnedRegression.uniform(0, 1)
    for other in (
        rbc.BinnedRegression.circular(0, 1),
        rbc.BinnedRegression.uniform(0, 1, loss='w1'),
    ):
        with pytest.raises(ValueError, match='create the module with those settings'):
            line.load_state_dict(other.state_dict())


def test_degrees_in_bins_of_radians_are_warned_of():
    with pytest.warns(UserWarning, match='check their units'):
        rbc.BinnedRegression.circular(-math.pi, math.pi).loss(
            torch.randn(1, 64), torch.tensor([90])
        )


def test_bins_that_float32_cannot_tell_apart_are_refused():
    with pytest.raises(ValueError, match='float32 cannot tell'):
        rbc.BinnedRegression.uniform(1.7e9, 1.7e9 + 3600)


def test_groups_may_be_names():
    logits, values = torch.randn(300, 8), torch.rand(300)
    bins, numbers = rbc.BinnedRegression.uniform(0, 1, 8), torch.arange(300) % 30
    logits[range(300), (8 * values).long()] += 2
    names = [f'patient {number:02}' for number in numbers.tolist()]
    assert bins.calibrate(logits, values, groups=names) == bins.calibrate(
        logits, values, groups=numbers
    )


def test_ause_warns_of_uncertainties_that_it_cannot_tell_apart():
    doubts = torch.rand(1000)
    errors, clustered = doubts * torch.randn(1000), 0.999 + 0.001 * doubts
    with pytest.warns(UserWarning, match='as equal'):
        AUSE()(0 * errors, errors, clustered)
    found = AUSE()(0 * errors, errors, clustered - 1)
    assert found.item() == pytest.approx(rbc.ause(errors, clustered), rel=0.02)
