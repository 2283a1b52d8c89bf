import math

import numpy as np
import pytest
import torch
from mmseg.registry import MODELS
from scipy import stats
from torch.nn import functional

from mmseg_hyp import rbc

EXAMPLE = torch.tensor([0.1, 0.5, 0.05, 0.35])
EDGES = torch.tensor([0.0, 1, 2, 4, 8, 9, 12])


def distributions(*shape):
    return (2 * torch.randn(*shape, dtype=torch.float64)).softmax(-1)


@pytest.mark.parametrize(('hinge', 'expected'), [(0, 0.85), (0.08, 0.7887)])
def test_known_values(hinge, expected):
    index = torch.tensor(1)
    for loss in (
        rbc.hinge_wasserstein(EXAMPLE, rbc.dirac_target(index, 4), hinge),
        rbc.point_wasserstein(EXAMPLE, torch.arange(4.0), index.float(), hinge),
    ):
        assert loss.item() == pytest.approx(expected, abs=1e-4)


def test_w1_and_crps_agree_with_scipy(device):
    probs, target, bins = distributions(6, 31), distributions(6, 31), np.arange(31)
    pairs = list(zip(probs.numpy(), target.numpy(), strict=True))
    probs, target = probs.to(device), target.to(device)
    distances = [stats.wasserstein_distance(bins, bins, *pair) for pair in pairs]
    assert rbc.wasserstein(probs, target).tolist() == pytest.approx(distances)
    scores = [stats.energy_distance(bins, bins, *pair) ** 2 / 2 for pair in pairs]
    assert rbc.crps(probs, target).tolist() == pytest.approx(scores)


def test_w1_with_offsets_agrees_with_scipy_and_skips_unknown_values():
    probs, values = distributions(3, 9), torch.tensor([3.3, 20.0, math.nan])
    positions = (2 * (torch.arange(9) + torch.rand(3, 9))).requires_grad_()
    loss = rbc.point_wasserstein(probs, positions, values)
    expected = [
        stats.wasserstein_distance(positions[row].detach(), [values[row]], probs[row])
        for row in (0, 1)
    ]
    assert loss.tolist() == pytest.approx([*expected, 0])
    loss.sum().backward()
    assert positions.grad[:2].all()
    assert not positions.grad[2].any()


def test_the_hinge_moves_the_minimum_off_a_wide_target():
    target = rbc.gaussian_target(torch.tensor(50), 100, 4)
    assert rbc.hinge_wasserstein(target, target, 0) == 0
    assert rbc.hinge_wasserstein(target, target, 0.01).item() == pytest.approx(0.51, abs=0.005)


def test_cross_entropies_agree_with_torch():
    logits, indices = 50 * torch.randn(5, 7), torch.tensor([0, 6, 3, 3, -1])
    log_probs, target = rbc.log_normalise(logits, 'softmax'), rbc.gaussian_target(indices, 7, 1.5)
    expected = functional.cross_entropy(logits, indices, ignore_index=-1, reduction='none')
    torch.testing.assert_close(rbc.nll(log_probs, indices), expected)
    expected = functional.cross_entropy(logits, target, reduction='none')
    torch.testing.assert_close(rbc.cross_entropy(log_probs, target), expected)


@pytest.mark.parametrize('method', ['softplus', 'softmax'])
@pytest.mark.parametrize(
    'loss',
    [
        lambda probs, target, offsets: rbc.hinge_wasserstein(probs, target, 0),
        lambda probs, target, offsets: rbc.hinge_wasserstein(probs, target, 0.1),
        lambda probs, target, offsets: rbc.hinge_wasserstein(probs, target, 0.99),
        lambda probs, target, offsets: rbc.crps(probs, target),
        lambda probs, target, offsets: rbc.cross_entropy(probs.log(), target),
        lambda probs, target, offsets: rbc.point_wasserstein(probs, offsets, target[:, 0], 0.1),
        lambda probs, target, offsets: rbc.entropy(probs) + rbc.variance(probs),
    ],
)
def test_gradients(loss, method):
    logits, offsets = (torch.randn(4, 7, dtype=torch.float64, requires_grad=True) for _ in 'ab')
    target = distributions(4, 7)
    assert torch.autograd.gradcheck(
        lambda logits, offsets: loss(rbc.normalise(logits, method), target, offsets),
        (logits, offsets),
    )


@pytest.mark.parametrize(('spread', 'hinge'), [(0.1, 0.02), (0, 0.01)])
def test_a_sample_below_the_hinge_trains_on_plain_w1(spread, hinge):
    logits = (spread * torch.randn(3, 100)).requires_grad_()
    probs, target = rbc.normalise(logits), rbc.dirac_target(torch.tensor([5, 50, 70]), 100)
    assert rbc.below_hinge(probs, hinge).all()
    hinged, plain = (
        torch.autograd.grad(
            rbc.hinge_wasserstein(probs, target, h).sum(), logits, retain_graph=True
        )[0]
        for h in (hinge, 0)
    )
    assert plain.any()
    torch.testing.assert_close(hinged, plain)


@pytest.mark.parametrize(
    ('loss', 'expected'), [(rbc.crps, [0.6, 0, 0.4]), (rbc.wasserstein, [1, 0, 0])]
)
def test_from_single_labels_cramer_learns_the_distribution_and_w1_its_median(loss, expected):
    labels = rbc.dirac_target(torch.tensor([0, 0, 0, 2, 2]), 3)
    logits = torch.zeros(3, requires_grad=True)
    optimizer = torch.optim.Adam([logits], 0.2)
    for _ in range(400):
        optimizer.zero_grad()
        loss(rbc.normalise(logits), labels).mean().backward()
        optimizer.step()
    assert rbc.normalise(logits).tolist() == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize('dim', [0, 1, -2, 3])
def test_any_dimension_gives_what_the_last_does(device, dim):
    logits, indices = (
        torch.randn(2, 3, 4, 6, device=device),
        torch.randint(6, (2, 3, 4), device=device),
    )
    edges = EDGES.to(device)

    def everything(dim):
        moved = logits.movedim(-1, dim)
        probs, target = rbc.normalise(moved, dim=dim), rbc.gaussian_target(indices, 6, 1, dim)
        log_probs = rbc.log_normalise(moved, dim=dim)
        return [
            rbc.hinge_wasserstein(probs, target, 0.1, dim),
            rbc.point_wasserstein(probs, moved, indices.float(), 0.1, dim),
            rbc.point_wasserstein(probs, edges[1:], indices.float(), dim=dim),
            rbc.crps(probs, target, dim),
            rbc.cross_entropy(log_probs, target, dim),
            rbc.nll(log_probs, indices, dim),
            *(rbc.decode(probs, edges, method, dim) for method in ('mode', 'mean', 'refined')),
            *(part.movedim(dim, -1) for part in rbc.top_modes(probs, edges, 2, dim)),
            *(measure(probs, dim) for measure in (rbc.entropy, rbc.variance, rbc.inverse_maximum)),
        ]

    torch.testing.assert_close(everything(dim), everything(-1), equal_nan=True)


def test_softplus_by_hand_and_at_extremes():
    logits = torch.tensor([math.log(math.e - 1), math.log(math.e**3 - 1)])
    assert rbc.normalise(logits).tolist() == pytest.approx([0.25, 0.75])
    assert rbc.normalise(torch.full((4,), -1e4)).tolist() == pytest.approx([0.25] * 4)
    assert rbc.normalise(logits.bfloat16()).dtype == torch.float32


def test_uncertainties():
    probs = torch.tensor([0.5, 0, 0.25, 0.25])
    assert rbc.entropy(probs).item() == pytest.approx(stats.entropy(probs))
    assert rbc.variance(probs).item() == pytest.approx(
        stats.rv_discrete(values=(range(4), probs.numpy())).var()
    )
    assert rbc.inverse_maximum(probs) == 2


def test_bins_are_closed_on_the_left_and_take_outliers_at_the_ends():
    values = torch.tensor([-5, 0, 0.99, 1, 7.99, 8, 12, 99, math.nan, math.inf])
    assert rbc.bin_indices(values, EDGES).tolist() == [0, 0, 0, 1, 3, 4, 5, 5, -1, -1]


def test_quantile_bins_hold_equal_shares():
    values = torch.cat([torch.randn(1000).exp(), torch.tensor([math.nan, math.inf])])
    edges = rbc.quantile_edges(values, 10)
    assert edges[[0, -1]].tolist() == [-math.inf, math.inf]
    assert rbc.bin_indices(values[:1000], edges).bincount().tolist() == [100] * 10


def test_quantile_edges_are_numpys_and_rise_through_ties():
    values = torch.randn(57)
    expected = np.quantile(values, np.linspace(0, 1, 9))
    assert rbc.quantile_edges(values, 8, False).tolist() == pytest.approx(expected, abs=1e-6)
    assert (rbc.quantile_edges(torch.tensor([0.0] * 90 + [1, 2]), 100).diff() > 0).all()


def test_a_mixture_adds_its_gaussians_and_then_normalises():
    bumps = 3 * stats.norm.pdf(range(20), 0, 2) + stats.norm.pdf(range(20), 12, 2)
    target = rbc.mixture_target(torch.tensor([0, 12, -1]), 20, 2, torch.tensor([3.0, 1, 5]), dim=0)
    assert target.tolist() == pytest.approx(bumps / bumps.sum(), abs=1e-7)


def test_decodings():
    probs = torch.tensor([0, 0.4, 0, 0.2, 0.4, 0])
    assert rbc.decode(probs, EDGES) == 1.5
    assert rbc.decode(probs, EDGES, 'mean').item() == pytest.approx(0.6 + 1.2 + 3.4)
    edges = rbc.uniform_edges(0, 20, 40)
    means = [7.13, 7.4, -1, 21]
    gaussians = torch.tensor(stats.norm.pdf(rbc.bin_centres(edges), np.c_[means], 1.1))
    assert rbc.decode(gaussians, edges, 'refined').tolist() == pytest.approx(
        [7.13, 7.4, 0.25, 19.75]
    )
    assert rbc.decode(torch.eye(6)[2], EDGES, 'refined') == 3


def test_modes_are_ranked_by_mass_and_plateaus_split_nothing():
    probs = torch.tensor([0.3, 0.0, 0.0, 0.1, 0.1, 0.2, 0.2, 0.1])
    values, masses = rbc.top_modes(probs, torch.arange(9.0), 3)
    assert values.tolist() == pytest.approx([5.5, 0.5, math.nan], nan_ok=True)
    assert masses.tolist() == pytest.approx([0.7, 0.3, 0])


@pytest.mark.parametrize('count', [1, 7, 100, 1234])
def test_ause_matches_a_plain_loop(count):
    errors = np.random.normal(size=count)
    doubts = np.round(np.abs(errors) + np.random.normal(size=count))  # with many ties
    sizes = np.abs(errors)
    ranked, best = sizes[np.argsort(-doubts, kind='stable')], np.sort(sizes)[::-1]
    gaps = [ranked[n:].mean() - best[n:].mean() for n in (i * count // 100 for i in range(99))]
    assert rbc.ause(errors, doubts) == pytest.approx(sum(gaps) / sizes.mean(), abs=1e-9)
    assert rbc.ause(torch.tensor(errors), sizes) == 0
    assert rbc.ause(0 * errors, doubts) == 0


@pytest.mark.parametrize(
    ('call', 'message'),
    [
        (lambda: rbc.hinge_wasserstein(EXAMPLE, EXAMPLE, 1), 'below 1'),
        (lambda: rbc.hinge_wasserstein(EXAMPLE, EXAMPLE, -0.1), 'at least 0'),
        (lambda: rbc.hinge_wasserstein(EXAMPLE, EXAMPLE, math.nan), 'hinge'),
        (lambda: rbc.crps(EXAMPLE, torch.tensor([1.0])), 'distribution over the 4 bins'),
        (lambda: rbc.crps(EXAMPLE, torch.tensor(1.0)), 'distribution over the 4 bins'),
        (lambda: rbc.crps(torch.eye(4), EXAMPLE, dim=-2), 'distribution over the 4 bins'),
        (lambda: rbc.dirac_target(EXAMPLE, 4), 'bin_indices'),
        (lambda: rbc.uniform_edges(1, 0, 4), 'must rise'),
        (lambda: rbc.quantile_edges(torch.ones(9), 4), '2 distinct'),
        (lambda: rbc.decode(EXAMPLE, EDGES), 'need 5 edges'),
        (lambda: rbc.normalise(EXAMPLE, 'sigmoid'), 'softplus or softmax'),
        (lambda: rbc.ause([1, math.nan], [1, 2]), 'finite'),
        (lambda: rbc.ause([1, 2], [1]), 'same shape'),
        (lambda: MODELS.build(dict(type='BinLoss', hinge=1)), 'below 1'),
        (lambda: MODELS.build(dict(type='BinLoss', kind='cramer', hinge=0.1)), 'only w1'),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ('settings', 'expected'),
    [
        ({}, {'loss': 0.85}),
        ({'hinge': 0.08}, {'loss': 0.7887, 'below_hinge': 0}),
        ({'hinge': 0.6}, {'loss': 0.85, 'below_hinge': 100}),
        ({'hinge': 0.3, 'sigma': 1, 'hinge_target': True}, {'loss': 0.4, 'below_hinge': 0}),
        ({'kind': 'cramer'}, {'loss': 0.1**2 + 0.4**2 + 0.35**2}),
        ({'kind': 'cross_entropy'}, {'loss': math.log(2)}),
    ],
)
def test_the_registered_loss_averages_over_labelled_samples(settings, expected):
    loss = MODELS.build(dict(type='BinLoss', **settings))
    found = loss(EXAMPLE.log().expand(2, 4), torch.tensor([[1, -1], [-1, -1]]), 'softmax')
    assert {key: value.item() for key, value in found.items()} == pytest.approx(expected, abs=1e-4)
