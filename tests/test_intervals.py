"""Intervals of one run. ``test_comparisons.py`` has the comparison of several."""

import random
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import stats

from mmseg_hyp import HierarchyScores, rbc
from mmseg_hyp.engine.streaming_metric import StreamingMetric
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.blocks import Blocks
from mmseg_hyp.evaluation.intervals import Bootstrap, resampling_weights, why_too_few
from mmseg_hyp.tasks.horizon.metric import HorizonMetric, LineResult
from mmseg_hyp.tasks.segmentation.datasets.catalogue import CamVid
from mmseg_hyp.tasks.segmentation.metric import HierarchyMetric
from mmseg_hyp.tasks.stereo.metric import StereoMetric
from mmseg_hyp.workflows.resampling import Resampling
from tests.helpers import real

TREE = {'ground': ['road'], 'vehicle': ['truck', 'bus']}


class Listed:
    def __init__(self, infos):
        self.infos = infos

    def __len__(self):
        return len(self.infos)

    def get_data_info(self, index):
        return self.infos[index]


class Mean(StreamingMetric):
    """A user's own metric."""

    def process(self, data_batch, data_samples):
        for sample in data_samples:
            counts = np.array([sample['value'], 1])
            self.add_image(sample['img_path'], counts, array=counts)

    def compute(self, total):
        return {'mean': total[0] / total[1]}


def describe(metric, samples):
    resampling = Resampling(Listed(samples), [metric])
    metric.process(None, samples)
    scores = metric.evaluate(len(samples))
    return scores, resampling.describe(scores), resampling


def mean_of(total):
    return {'mean': total[0] / total[1]}


def test_the_interval_of_a_mean_is_students():
    values = np.random.default_rng(0).normal(50, 10, 24)
    samples = [{'img_path': f'{n}.png', 'value': value} for n, value in enumerate(values)]
    _, fields, _ = describe(Mean(prefix='own'), samples)
    low, high = fields['intervals']['own/mean']
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (low + high) / 2 == pytest.approx(values.mean())
    assert high - low == pytest.approx(expected.high - expected.low, rel=0.1)


def test_intervals_cover_the_mean_of_videos_only_if_frames_stay_together():
    generator = np.random.default_rng(0)

    def coverage(name):
        blocks = Blocks.of([name.format(*divmod(frame, 6), frame) for frame in range(60)])
        rows, hits = np.array(list(blocks.block_of.values())), 0
        for _ in range(150):
            values = 50 + generator.normal(size=10).repeat(6) + 0.3 * generator.normal(size=60)
            counts = np.stack([np.bincount(rows, values), blocks.sizes], 1)
            low, high = Bootstrap.of(counts, blocks.sizes, mean_of).interval('mean', values.mean())
            hits += low <= 50 <= high
        return hits / 150

    assert 0.9 < coverage('drive{0}_{1}.png') < 0.99
    assert coverage('IMG_{2}.png') < 0.7


def test_intervals_reach_down_where_a_sum_of_gaps_is_all_noise():
    def score(total):
        return {'gaps': np.abs(total).sum()}

    gaps = np.random.default_rng(0).normal(size=(30, 100))
    estimate = score(gaps.sum(0))['gaps']
    low, high = Bootstrap.of(gaps, np.ones(30), score).interval('gaps', estimate)
    assert 0 <= low < 0.05 * estimate
    assert estimate < high < 1.3 * estimate


@pytest.mark.parametrize(
    ('name', 'sizes'),
    [
        ('val/ulm/ulm_00000{0}_0000{1:02}_leftImg8bit.png', [23, 22, 23, 22]),
        ('fog/val/GOPR047{0}/GOPR047{0}_frame_{1:06}_rgb_anon.png', [23, 22, 23, 22]),
        ('TEST/A/000{0}/left/{1:04}.png', [23, 22, 23, 22]),
        ('images/walk_mp4-{2}_jpg.rf.{2}a7f.jpg', [23, 23, 22, 22]),
        ('image_2/{2:06}_10.png', None),
        ('images/DSC{2}.jpg', None),
    ],
)
def test_names_tell_videos_from_photos(name, sizes):
    paths = [name.format(*divmod(image, 45), image) for image in range(90)]
    blocks = Blocks.of(paths)
    assert (
        blocks.sizes.tolist() == sizes if sizes else (len(blocks.sizes), blocks.videos) == (64, 0)
    )
    assert [blocks.block_of[path] for path in paths] == sorted(blocks.block_of.values())
    assert Blocks.of(random.sample(paths, 90)) == blocks


def test_a_long_video_gets_longer_runs():
    assert Blocks.of([f'frame{n}.png' for n in range(600)]).sizes.tolist() == [50] * 12


def test_camvids_frames_are_resampled_in_runs():
    test, val = (Resampling(CamVid(real('camvid'), split), [Mean()]) for split in ('test', 'val'))
    assert test.blocks[''].sizes.tolist() == [21, 21, 20, 22, 22, 22, 21, 21, 21, 21, 21]
    assert 'these 101 frames amount to 5' in val.describe({})['bootstrap']['why_none']


def test_few_images_or_one_dominant_block_give_no_interval():
    samples = [{'img_path': f'{n}.png', 'value': n} for n in range(19)]
    _, fields, _ = describe(Mean(), samples)
    assert (fields['intervals'], fields['bootstrap']['why_none']) == ({}, 'they need 20 images')
    assert 'amount to 2' in why_too_few(np.array([39] + [1] * 20))


def test_a_score_that_rests_on_few_images_has_no_interval_and_others_keep_their_range():
    counts = np.stack([np.arange(30) == 0, np.ones(30)], 1)

    def score(total):
        share = 100 * total[0] / total[1]
        rare = {'rare': 1.0} if total[0] else {}
        return {'share': share, 'rest': 100 - share, 'signed': share - 1, **rare}

    found = Bootstrap.of(counts, np.ones(30), score).intervals(score(counts.sum(0)))
    assert list(found) == ['share', 'rest', 'signed']
    assert (found['share'][0], found['rest'][1]) == (0, 100)
    assert found['signed'][0] < -1


def test_a_subset_gets_the_interval_that_it_would_get_alone():
    samples = [
        {'img_path': f'{n}.png', 'value': n**2 % 17, 'subset': 'fog' if n % 3 else 'rain'}
        for n in range(45)
    ]
    metric = Mean()
    metric.subset_of = {sample['img_path']: sample['subset'] for sample in samples}
    _, _, resampling = describe(metric, samples)
    foggy = [{**sample, 'subset': ''} for sample in samples if sample['subset'] == 'fog']
    scores, alone, _ = describe(Mean(), foggy)
    assert alone['intervals']
    assert resampling.describe(scores, 'fog') == alone
    assert resampling.describe(scores, 'rain')['intervals'] == {}


def test_a_metric_that_names_its_images_otherwise_gets_no_interval():
    metric = Mean()
    resampling = Resampling(Listed([{'img_path': f'{n}.png'} for n in range(30)]), [metric])
    metric.process(None, [{'img_path': '', 'value': n} for n in range(30)])
    assert resampling.describe(metric.evaluate(30))['intervals'] == {}


def test_memory_does_not_grow_with_the_images():
    metric, paths = Mean(), [f'{n}.png' for n in range(2000)]
    metric.blocks, counts = {'': Blocks.of(paths)}, np.ones(1000)
    tracemalloc.start()
    for path in paths:
        metric.add_image(path, counts, array=counts)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100 * counts.nbytes


def segmentation_batch(images):
    labels = torch.randint(3, (images, 6, 6))
    skill = 3 * torch.rand(images, 1, 1, 1)
    return torch.randn(images, 3, 6, 6) + skill * torch.eye(3)[labels].movedim(3, 1), labels


def test_a_resample_scores_as_its_images_do_in_a_test_and_in_plain_pytorch():
    logits, labels = segmentation_batch(24)
    samples = [
        {
            'img_path': f'{n}.png',
            'seg_logits': {'data': logits[n]},
            'gt_sem_seg': {'data': labels[n, None]},
        }
        for n in range(24)
    ]
    metric = HierarchyMetric(TREE)
    scores, fields, _ = describe(metric, samples)
    assert fields['intervals'].keys() == scores.keys()

    drawn = torch.arange(24).repeat_interleave(torch.tensor(resampling_weights(24)[7]).long())
    for key, value in HierarchyScores(TREE)(logits[drawn], labels[drawn]).items():
        deviation = metric.bootstraps[''].deviations[key][7]
        assert scores[key] + deviation == pytest.approx(value.item(), abs=1e-4)

    plain = HierarchyScores(TREE, intervals=True)
    plain.update(logits[:3], labels[:3])
    plain.reset()
    plain.update(logits[:5], labels[:5])
    plain(logits[5:], labels[5:])
    for key, interval in plain.intervals().items():
        assert interval == pytest.approx(fields['intervals'][key])


def test_plain_scores_keep_a_block_together(device):
    logits, labels = (part.to(device) for part in segmentation_batch(20))
    once, twice = (HierarchyScores(TREE, intervals=True).to(device) for _ in range(2))
    once.update(logits, labels)
    for _ in range(2):
        twice.update(logits, labels, blocks=torch.arange(20))
    assert twice.intervals()['L0/mIoU'] == pytest.approx(once.intervals()['L0/mIoU'])

    once.reset()
    once.update(logits[:, :, 0, 0], labels[:, 0, 0], torch.arange(20) % 4)
    with pytest.warns(UserWarning, match='these 20 frames amount to 4'):
        assert once.intervals() == {}
    with pytest.raises(InputError, match='20 integers'):
        once.update(logits, labels, ['a'] * 20)
    with pytest.raises(InputError, match='intervals=True'):
        HierarchyScores(TREE).intervals()


def test_finding_unknown_objects_has_intervals_too():
    logits, labels = segmentation_batch(20)
    labels[:, 0] = 9
    scores = HierarchyScores(TREE, unknown_index=9, intervals=True)
    scores.update(logits, labels)
    low, high = scores.intervals()['entropy/AUROC_unknown']
    assert low < scores.compute()['entropy/AUROC_unknown'] < high


def test_a_resample_of_horizons_scores_as_its_images_do():
    generator, metric = np.random.default_rng(0), HorizonMetric()
    metric.edges = torch.linspace(-1, 1, 11).repeat(2, 1)
    images = [
        LineResult(
            f'{n}.png',
            n,
            np.array([4, 4]),
            np.eye(3),
            generator.uniform(-0.3, 0.3, (1, 2)),
            generator.uniform(-0.3, 0.3, 2),
            generator.dirichlet(np.ones(10), 2),
            np.zeros(2),
        )
        for n in range(30)
    ]
    metric.blocks = {'': Blocks.of([image.path for image in images])}
    scores = metric.compute_metrics(images)
    drawn = [images[n] for n in np.arange(30).repeat(resampling_weights(30)[3].astype(int))]
    found = {key: scores[key] + row[3] for key, row in metric.bootstraps[''].deviations.items()}
    assert found == pytest.approx(metric.score(drawn))
    errors = [image.prediction[1] - image.labels[0, 1] for image in drawn]
    entropies = [stats.entropy(image.probs[1]) for image in drawn]
    assert found['rho/AUSE'] == pytest.approx(rbc.ause(errors, entropies))


def test_a_resample_of_stereo_pairs_scores_as_its_pairs_do():
    def pair(n):
        truth, noise = 20 * torch.rand(16, 16), (1 + n % 5) * torch.rand(16, 16)
        maps = {'entropy': noise / 2, 'variance': noise**2, 'max': 1 + 3 * torch.rand(16, 16)}
        maps['disparity'] = truth + noise * torch.randn(16, 16)
        maps['crps'] = noise
        return {
            'img_path': f'{n}.png',
            'distributions': SimpleNamespace(
                maps_and_sets=lambda truth: (maps, None), scores=torch.empty(32), max_disparity=64
            ),
            'truth': truth,
            'left': torch.randint(256, (3, 16, 16), dtype=torch.uint8),
        }

    pairs, metric, again = [pair(n) for n in range(20)], StereoMetric(), StereoMetric()
    scores, _, _ = describe(metric, pairs)
    again.process(
        None, [pairs[n] for n in np.arange(20).repeat(resampling_weights(20)[0].astype(int))]
    )
    found = {key: scores[key] + row[0] for key, row in metric.bootstraps[''].deviations.items()}
    assert found == pytest.approx(again.evaluate(20), rel=2e-3)
    assert found != pytest.approx(scores, rel=2e-2)
