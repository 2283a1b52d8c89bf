import copy
import itertools

import cv2
import numpy as np
import pytest
import torch
from mmseg.registry import MODELS
from scipy import stats

from benchmarks import plain_stereo
from mmseg_hyp import AUSE, CRPS, rbc
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.engine.speed import prepare_for_inference
from mmseg_hyp.ops.resizing import Resize, Resized
from mmseg_hyp.rbc.losses import cdf_distance
from mmseg_hyp.rbc.sparsification import RankedErrors
from mmseg_hyp.rbc.stereo import read_disparity
from mmseg_hyp.tasks.stereo.datasets import PackPair, SceneFlow
from mmseg_hyp.tasks.stereo.distributions import DisparityDistributions, to_shifts
from mmseg_hyp.tasks.stereo.head import DisparityHead
from mmseg_hyp.tasks.stereo.losses import neighbourhood_target
from mmseg_hyp.tasks.stereo.metric import StereoMetric
from mmseg_hyp.tasks.stereo.scenes import generate_pair
from tests.helpers import NARROW, REPOSITORY, command, options, real, results_in, run


def narrow():
    return MODELS.build(load_config(NARROW).model)


@pytest.mark.parametrize('name', ['cdn', 'hinge', 'multimodal'])
def test_the_full_model_has_cdns_parameters(name):
    model = MODELS.build(load_config(f'configs/stereo/{name}_psmnet.py').model)
    assert sum(weight.numel() for weight in model.parameters()) == 5_310_496
    assert sum(weight.numel() for weight in model.head.offsets.parameters()) == 85_728


@pytest.mark.parametrize('size', [(32, 96), (21, 37)])
def test_the_network_equals_one_that_builds_the_cost_volume(device, size):
    ours = narrow().to(device, torch.float64)
    plain = copy.deepcopy(ours)
    plain.neck.__class__ = plain_stereo.PlainAggregation
    views = torch.randint(256, (2, 2, 3, *size), device=device)
    found = []
    for model in (ours, plain):
        outputs = torch.stack([part for output in model(views) for part in output])
        found.append((outputs, torch.autograd.grad(outputs.sin().sum(), [*model.parameters()])))
    torch.testing.assert_close(*found, rtol=1e-5, atol=1e-5)
    expected = plain.eval()(views)
    prepare_for_inference(ours)
    torch.testing.assert_close(ours(views), expected)


@pytest.mark.parametrize(
    'settings',
    [
        {'normalisation': 'softmax'},
        {'hinge': 0.06},
        {'hinge': 0.06, 'neighbourhood': 5},
        {'normalisation': 'softmax', 'neighbourhood': 3},
        {'loss': 'cramer'},
        {'loss': 'cross_entropy', 'normalisation': 'softmax'},
        {'hinge': 0.06, 'sampled_pixels': 10_000},
        {'hinge': 0.06, 'neighbourhood': 5, 'sampled_pixels': 10_000},
        {'loss': 'cramer', 'neighbourhood': 3},
    ],
)
def test_losses_and_gradients_equal_the_plain_ones(device, settings, monkeypatch):
    monkeypatch.setattr('mmseg_hyp.ops.chunks._CPU_CHUNK', 2000)
    head = DisparityHead(4, max_disparity=32, **settings)
    leaves = [2 * torch.randn(2, 8, 5, 7, dtype=torch.float64, device=device) for _ in range(6)]
    outputs = list(zip(*[iter([leaf.requires_grad_() for leaf in leaves])] * 2, strict=True))
    truth = 40 * torch.rand(2, 19, 27, dtype=torch.float64, device=device) - 3
    truth[0, :4] = torch.nan
    truth[1, 5, 5] = torch.inf
    losses = (sum(head.loss(outputs, truth).values()), plain_stereo.loss(head, outputs, truth))
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, leaves) for loss in losses))


def test_the_multimodal_distances_equal_scipys():
    probs, positions = torch.rand(6).softmax(0), torch.arange(6) + torch.rand(6)
    values, weights = torch.tensor([0.01, 2.5, 2.5, 7.0]), torch.tensor([0.1, 0.6, 0.1, 0.2])
    given = (positions, values, probs, weights)
    assert cdf_distance(probs, positions, values, weights) == pytest.approx(
        stats.wasserstein_distance(*given), abs=1e-5
    )
    assert cdf_distance(probs, positions, values, weights, squared=True) == pytest.approx(
        stats.energy_distance(*given) ** 2 / 2, abs=1e-5
    )


def test_known_neighbours_share_what_the_centre_leaves():
    values, weights = neighbourhood_target(torch.tensor([[[1, 5, 3, torch.nan, 9]]]), 3)
    targets = [
        {value: round(weight, 6) for value, weight in zip(*pixel, strict=True) if weight}
        for pixel in zip(values[0, 0].tolist(), weights[0, 0].tolist(), strict=True)
    ]
    assert targets == [{1: 0.8, 5: 0.2}, {1: 0.1, 3: 0.1, 5: 0.8}, {3: 0.8, 5: 0.2}, {}, {9: 1}]


@pytest.mark.parametrize('neighbourhood', [1, 5])
def test_a_batch_without_a_valid_pixel_gives_every_weight_a_zero_gradient(neighbourhood):
    model = narrow()
    model.head.neighbourhood = neighbourhood
    truth = torch.tensor([torch.nan, 500.0]).view(2, 1, 1).expand(2, 16, 32)
    loss = sum(model(torch.randint(256, (2, 2, 3, 16, 32)), {'truth': truth}, 'loss').values())
    assert loss == 0
    assert not any(grad.any() for grad in torch.autograd.grad(loss, [*model.parameters()]))


def test_a_prediction_is_the_mode_plus_its_offset_less_the_padding(device):
    head = DisparityHead(4, max_disparity=32)
    output = tuple(3 * torch.randn(1, 8, 8, 12, device=device) for _ in range(2))
    (found,) = head.predict([output], Resize((32, 48), padding=(0, 5, 3, 0)))
    probs, positions = (
        p[0, :, 3:, :-5] for p in plain_stereo.distributions(head, output, (32, 48))
    )
    maps = found.maps()
    expected = positions.gather(0, probs.argmax(0, keepdim=True))[0]
    assert ((maps['disparity'] - expected).abs() < 1e-3).float().mean() > 0.995  # but for ties
    torch.testing.assert_close(maps['entropy'], torch.special.entr(probs).sum(0))
    torch.testing.assert_close(found.at(7, 2), (probs[:, 2, 7], positions[:, 2, 7]))
    with pytest.raises(ValueError, match='outside'):
        found.at(43, 0)


@pytest.mark.parametrize('spread', [0.01, 1, 12])
def test_ause_in_constant_memory_is_within_half_a_percent_in_any_order(spread):
    logits = spread * torch.randn(60_000, 96) * (0.5 + torch.rand(60_000, 1))
    entropy = rbc.entropy(logits.softmax(1))
    errors = torch.randn(60_000).exp() * (1 + entropy.argsort().argsort() / 10_000)
    ends = {'entropy': (entropy, 0, np.log(96)), 'oracle': (errors, 0, 1e5)}
    curves = []
    for ranking, *limits in ends.values():
        whole = RankedErrors.of(errors, ranking, *limits)
        parts = [RankedErrors.of(errors[at::3], ranking[at::3], *limits) for at in (2, 0, 1)]
        assert np.array_equal(sum(parts[1:], parts[0]).table, whole.table)
        curves.append(whole.curve())
    assert np.subtract(*curves).sum() == pytest.approx(rbc.ause(errors, entropy), rel=0.005)


class Fixed:
    scores, max_disparity = torch.empty(96), 192

    def __init__(self, disparity):
        ones = torch.ones_like(disparity)
        maps = {'disparity': disparity, 'entropy': ones, 'variance': ones, 'max': ones}
        self.maps_and_sets = lambda truth: (maps, None)


def scores_of(pairs, **settings):
    metric = StereoMetric(**settings)
    for number, (truth, disparity, left) in enumerate(pairs):
        sample = {'truth': truth, 'distributions': Fixed(disparity), 'left': left}
        metric.process({}, [{**sample, 'img_path': str(number)}])
    return metric.evaluate(len(pairs))


def test_scores_by_hand_are_pooled_over_pixels():
    left = torch.zeros(3, 1, 4, dtype=torch.uint8)
    truths = torch.tensor([[[10, 10, 100, 100]], [[10, *[torch.nan] * 3]], [[torch.nan] * 4]])
    guesses = torch.tensor([[[11, 14, 104, 94]], [[12.0, 0, 0, 0]], [[1, 1, 1, 1]]])
    pairs = list(zip(truths, guesses, itertools.repeat(left)))
    scores = scores_of(pairs)
    assert [scores[key] for key in ('EPE', '1PE', '3PE', 'D1')] == pytest.approx([3.4, 80, 60, 40])
    with pytest.raises(ValueError, match='nothing to score'):
        scores_of(pairs[2:])


def test_the_scores_are_those_of_the_torchmetrics_metrics():
    logits, raw, truth = 3 * torch.randn(8, 30, 40), torch.randn(8, 30, 40), 20 * torch.rand(30, 40)
    truth[0], left = torch.nan, torch.zeros(3, 30, 40, dtype=torch.uint8)
    distributions = DisparityDistributions(Resized(logits), Resized(raw), 'softmax', 2)
    metric = StereoMetric()
    metric.process({}, [dict(truth=truth, distributions=distributions, left=left, img_path='a')])
    scores, bins = (
        metric.evaluate(1),
        rbc.BinnedRegression.uniform(0, 16, 8, dim=0, decoding='mode'),
    )
    for key, other in (('AUSE', AUSE(bins, 'entropy')), ('CRPS', CRPS(bins))):
        assert scores[key] == pytest.approx(
            other(logits, truth, offsets=to_shifts(raw)).item(), 1e-3
        )


@pytest.mark.parametrize(('edges', 'error'), [('image', 1), ('disparity', 2)])
def test_edges_come_from_the_image_or_from_the_disparities(edges, error):
    left, truth = torch.zeros(3, 12, 40, dtype=torch.uint8), torch.full((12, 40), 5.0)
    left[..., :8], truth[:, 20:], truth[:, 33:] = 255, 15, torch.nan
    errors = torch.tensor([1.0] * 14 + [2] * 14 + [9] * 12)
    scores = scores_of([(truth, truth.nan_to_num() + errors, left)], edges=edges)
    assert scores['edge/EPE'] == pytest.approx(error)


def test_generated_views_match_at_their_disparities():
    views, truth = generate_pair([3], (96, 256), 60)
    found = cv2.StereoSGBM_create(0, 64, 5, 600, 2400).compute(*views) / 16
    assert np.median(abs(found - truth)[found > 0]) < 0.3
    assert abs(np.diff(truth)).max() > 3
    assert np.array_equal(generate_pair([3], (96, 256), 60)[0], views)


def test_two_ranks_score_as_one_and_the_report_has_pictures(stereo_checkpoint, tmp_path):
    few = options(test_dataloader__dataset__count=3, test_dataloader__dataset__size='(37,70)')
    flags = [*few, '--work-dir']
    outputs = ['--out', tmp_path / 'out', '--show-dir', tmp_path / 'shown']
    assert command('test', NARROW, stereo_checkpoint, *outputs, *flags, tmp_path / 'one') == 0
    run(REPOSITORY / 'tools/dist_test.sh', NARROW, stereo_checkpoint, 2, *flags, tmp_path / 'two')
    one, two = (results_in(tmp_path / name)['domains']['planes'] for name in ('one', 'two'))
    assert two['metrics'] == pytest.approx(one['metrics'], rel=0.02)  # threads round differently
    assert two['images'] == len(two['examples']) == len([*tmp_path.glob('shown/*.png')]) == 3
    assert 'Sparsification error, edges' in (tmp_path / 'one/report.html').read_text()

    saved = [read_disparity(path) for path in sorted(tmp_path.glob('out/*.pfm'))]
    truths = [generate_pair((0, 37, 70, 60, index), (37, 70), 60)[1] for index in range(3)]
    assert abs(np.subtract(saved, truths)).mean() == pytest.approx(one['metrics']['EPE'], rel=1e-4)


def test_the_narrow_model_fits_a_crop_of_a_real_pair():
    whole = SceneFlow(real('sceneflow'), 'train', pipeline=[PackPair()])[0]
    window = (..., slice(296, 328), slice(192, 352))
    views, truth = whole['inputs'][window][None], whole['data_samples']['truth'][window][None]
    views, truth = torch.cat([views] * 2), torch.cat([truth] * 2)  # on a CPU, two are faster
    assert truth.std() > 3 and truth.max() < 64
    model = narrow()
    optimizer = torch.optim.Adam(model.parameters(), 4e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100)
    for _ in range(100):
        optimizer.zero_grad()
        sum(model(views, {'truth': truth}, 'loss').values()).backward()
        optimizer.step(), schedule.step()
    with torch.no_grad():
        sample, _ = model.eval()(views, mode='predict')
    error = (sample['distributions'].maps()['disparity'] - truth).abs().mean()
    print(f'EPE {error:.2f}')
    assert error < 1
