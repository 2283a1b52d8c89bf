"""Prediction sets, against slow loops and simulations."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy import stats

from mmseg_hyp import rbc
from mmseg_hyp.errors import InputError
from mmseg_hyp.rbc.set_fitting import THRESHOLDS

pytestmark = pytest.mark.quick
# No two gaps between these are equally wide.
EDGES = torch.tensor([0.0, 1, 3, 7, 15, 31, 63, 127])
ALL_SETS = torch.tensor(list(itertools.product([False, True], repeat=7)))


def slow_intervals(members, edges, count, circular):
    period, found = edges[-1] - edges[0], []
    for index in np.flatnonzero(members):
        if found and found[-1][1] == edges[index]:
            found[-1][1] = edges[index + 1]
        else:
            found.append([edges[index], edges[index + 1]])
    if circular and len(found) > 1 and members[0] and members[-1]:
        found[-1][1] = found.pop(0)[1] + period
    while count and len(found) > count:
        gaps = [after[0] - before[1] for before, after in itertools.pairwise(found)]
        if circular and found[0][0] + period - found[-1][1] < min(gaps):
            found[-1][1] = found.pop(0)[1] + period
        else:
            index = np.argmin(gaps)
            found[index][1] = found.pop(index + 1)[1]
    return found


@pytest.mark.parametrize('circular', [False, True])
@pytest.mark.parametrize('count', [None, 1, 2, 3, 9])
def test_intervals_match_a_loop_for_every_set(count, circular):
    lower, upper = rbc.set_intervals(ALL_SETS.T, EDGES, count, dim=0, circular=circular)
    assert len(lower) == (count or (3 if circular else 4))
    counts = rbc.interval_count(ALL_SETS, circular=circular)
    for members, ends, number in zip(
        ALL_SETS, torch.stack([lower.T, upper.T], 2), counts, strict=True
    ):
        expected = slow_intervals(members.tolist(), EDGES.tolist(), count, circular)
        assert ends[: len(expected)].tolist() == expected
        assert ends[len(expected) :].isnan().all()
        assert count or number == len(expected)


def test_sets_go_by_density_and_keep_the_top_bin():
    probs, edges = torch.tensor([0.2, 0.3, 0.5]), torch.tensor([0.0, 1, 4, 14])
    assert rbc.prediction_set(probs, edges, 3).tolist() == [True, False, True]
    assert rbc.prediction_set(probs, edges, 9).tolist() == [False, False, True]
    assert rbc.highest_density_set(probs, edges, 0.5).tolist() == [True, True, False]
    assert rbc.highest_density_set(probs, edges, 0.51).all()


def test_a_flatter_distribution_never_gets_a_smaller_set():
    logits, edges = torch.randn(200, 96), torch.arange(97.0)
    sizes = [
        rbc.set_size(rbc.prediction_set((scale * logits).softmax(1), edges, 0.2), edges)
        for scale in (8, 2, 0.5, 0.01)
    ]
    assert (torch.stack(sizes).diff(dim=0) >= 0).all()
    assert (sizes[-1] == 96).all()


def test_open_ends_give_infinite_intervals_and_finite_sizes():
    edges = torch.tensor([-math.inf, 0, 2, 5, math.inf])
    assert rbc.bin_widths(edges).tolist() == [2, 2, 3, 3]
    members = rbc.prediction_set(torch.tensor([0.5, 0.05, 0.05, 0.4]), edges, 0.4)
    ends = torch.stack(rbc.set_intervals(members, edges), 1)
    assert ends.tolist() == [[-math.inf, 0], [5, math.inf]]
    for bounds in (rbc.set_intervals(members, edges, 1), rbc.set_bounds(members, edges)):
        assert [end.item() for end in bounds] == [-math.inf, math.inf]
    assert rbc.set_size(members, edges) == 5
    values = torch.tensor([-1e9, 1, 1e9, math.nan])
    assert rbc.set_covers(members, values, edges).tolist() == [True, False, True, False]


@pytest.mark.parametrize('circular', [False, True])
def test_counts_agree_with_the_sets(circular):
    generator = torch.Generator().manual_seed(0)
    probs = (8 * torch.randn(3, 7, 50, generator=generator)).softmax(1)
    values = 150 * torch.rand(3, 50, generator=generator) - 10
    values[0, :5] = torch.nan
    densities = rbc.covering_threshold(probs, values, EDGES, 1, circular=circular)
    assert (densities == -1).any() != circular
    misses = rbc.count_misses(densities)
    for index in range(0, len(THRESHOLDS), 97):
        members = rbc.prediction_set(probs, EDGES, float(THRESHOLDS[index]), 1)
        covered = rbc.set_covers(members, values, EDGES, 1, circular=circular)
        assert misses[index] == 145 - covered.sum()


@pytest.mark.parametrize('count', [22, 100, 1000])
def test_independent_labels_get_the_exact_bound(count):
    # Below the k-th smallest of n uniform values lies a share with the distribution Beta(k, n+1-k).
    rank = rbc.fit_set_threshold(torch.arange(1.0, count + 1), 90, 90).threshold
    assert stats.beta.cdf(0.1, rank, count + 1 - rank) >= 0.9
    assert stats.beta.cdf(0.1, rank + 1, count - rank) < 0.9
    rank = rbc.fit_set_threshold(torch.arange(1.0, count + 1), 90, 0).threshold
    assert rank / (count + 1) <= 0.1 < (rank + 1) / (count + 1)


def test_the_bound_over_images_holds_where_the_plain_fit_does_not():
    generator = torch.Generator().manual_seed(0)
    images = torch.arange(30).unsqueeze(1).expand(30, 100)
    held = {0: [], 90: []}
    for _ in range(100):
        logs = torch.randn(30, 1, generator=generator) + torch.randn(30, 100, generator=generator)
        for confidence, outcomes in held.items():
            fit = rbc.fit_set_threshold(logs.exp(), 90, confidence, images)
            assert fit.confidence == confidence
            outcomes.append(stats.norm.sf(math.log(fit.threshold), scale=2**0.5) >= 0.9)
    assert np.mean(held[90]) >= 0.9
    assert 0.3 < np.mean(held[0]) < 0.7


@pytest.mark.parametrize(
    ('images', 'reason'), [(None, 'at least 22 labels'), (torch.arange(20) // 4, 'at least 10')]
)
def test_too_few_give_the_plain_fit_and_say_so(images, reason):
    densities = torch.arange(1.0, 21)
    fit = rbc.fit_set_threshold(densities, images=images)
    assert fit.confidence == 0
    assert reason in fit.why_no_guarantee
    assert fit.threshold == rbc.fit_set_threshold(densities, 90, 0, images).threshold


@pytest.mark.parametrize('images', [None, torch.arange(100) // 5])
def test_labels_beyond_the_bins_are_misses(images):
    densities = torch.full((100,), math.inf)
    assert math.isfinite(rbc.fit_set_threshold(densities, images=images).threshold)
    densities[:9] = -1
    fit = rbc.fit_set_threshold(densities, images=images)
    assert (fit.confidence, fit.reached) == (0, pytest.approx(91))
    assert '9.0% of the labels lie beyond' in fit.why_no_guarantee
    densities[:11] = -1
    with pytest.raises(InputError, match='no set can hold 90%'):
        rbc.fit_set_threshold(densities, images=images)


@pytest.mark.parametrize(
    ('call', 'message'),
    [
        (lambda: rbc.fit_set_threshold(torch.ones(5), 0.9), 'in percent'),
        (lambda: rbc.fit_set_threshold(torch.full((5,), math.nan)), 'no label'),
        (lambda: rbc.highest_density_set(torch.ones(7) / 7, EDGES, 90), 'such as 0.9'),
        (lambda: rbc.prediction_set(torch.ones(7), EDGES, 0.1), 'sum to 1'),
        (lambda: rbc.prediction_set(torch.ones(4) / 4, EDGES, 0.1), 'need 5 edges'),
        (lambda: rbc.set_size(torch.ones(7) / 7, EDGES), 'boolean mask'),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
