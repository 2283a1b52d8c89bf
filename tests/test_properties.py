"""Laws that hold for any seed."""

import random

import pytest
import torch
from torch.nn import functional

from mmseg_hyp.geometry import gyroplane_logits
from mmseg_hyp.geometry.distances import ball_distances, embed
from mmseg_hyp.hierarchy import Hierarchy, level_probabilities
from mmseg_hyp.ops.resizing import Resize, Resized
from mmseg_hyp.tasks.segmentation.metric import HierarchyMetric

seeds = pytest.mark.parametrize('seed', range(4))


@pytest.fixture(autouse=True)
def _seeded(_seeded_and_scoped, seed):
    random.seed(seed)
    torch.manual_seed(seed)


def random_tree(classes):
    def branch(leaf):
        path = [random.choice('abc') for _ in range(random.randint(1, 5))]
        return (*(''.join(path[: at + 1]) for at in range(len(path))), f'class {leaf}')

    return Hierarchy(tuple(map(branch, range(classes))))


@seeds
@pytest.mark.parametrize('curvature', [0.01, 1, 7])
@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
def test_the_laws_of_gyroplanes(seed, curvature, dtype):
    root = curvature**0.5
    features = torch.randn(1, 6, 5, 3, dtype=dtype) * torch.logspace(-3, 1, 3) / root
    offsets = functional.normalize(torch.randn(4, 6, dtype=dtype)) * 0.9 * torch.rand(4, 1) / root
    normals, turn = (
        torch.randn(4, 6, dtype=dtype),
        torch.linalg.qr(torch.randn(6, 6, dtype=dtype))[0],
    )
    logits = gyroplane_logits(features, offsets, normals, curvature, 4e-3)
    tolerance = 1e-3 if dtype == torch.float32 else 1e-9

    def holds(found, expected=logits):
        torch.testing.assert_close(
            found, expected, rtol=tolerance, atol=tolerance * logits.abs().max().item()
        )

    turned = torch.einsum('nchw,cd->ndhw', features, turn)
    holds(gyroplane_logits(turned, offsets @ turn, normals @ turn, curvature, 4e-3))
    holds(gyroplane_logits(features, offsets, -3 * normals, curvature, 4e-3), -3 * logits)
    holds(gyroplane_logits(root * features, root * offsets, normals, 1, 4e-3) / root)
    lengths = root * offsets.norm(dim=1, keepdim=True)
    on_planes = (offsets * lengths.atanh() / lengths)[..., None, None]
    own = gyroplane_logits(on_planes, offsets, normals, curvature, 4e-3).flatten(1).diagonal()
    holds(own, torch.zeros_like(own))


@seeds
@pytest.mark.parametrize('curvature', [0.01, 1, 7])
def test_the_distance_is_a_metric_and_concave_at_fixed_norms(seed, curvature):
    points = embed(torch.randn(12, 3, dtype=torch.float64) / curvature**0.5, curvature, 4e-3)
    distances = ball_distances(points, points, curvature)
    torch.testing.assert_close(distances, distances.T)
    assert (distances[:, None] <= distances[..., None] + distances + 1e-9).all()
    ring = functional.normalize(points) * points[0].norm()
    straight, order = (ring - ring[0]).norm(dim=1).sort()
    slopes = ball_distances(ring[:1], ring, curvature)[0, order].diff() / straight.diff()
    assert (slopes.diff() < 0).all()


@seeds
def test_each_levels_probabilities_sum_to_one_and_a_tree_survives_its_file(seed, tmp_path):
    tree = random_tree(30)
    leaves = torch.randn(30, 7).softmax(0)
    for ancestors, level in zip(tree.ancestors, level_probabilities(leaves, tree), strict=True):
        torch.testing.assert_close(level.sum(0), torch.ones(7))
        torch.testing.assert_close(level[0], leaves[torch.tensor(ancestors) == 0].sum(0))
    tree.save(tmp_path / 'tree.yaml')
    assert Hierarchy.load(tmp_path / 'tree.yaml').for_classes(tree.classes) == tree


@seeds
@pytest.mark.parametrize('align_corners', [False, True])
def test_bands_equal_torchs_resizing(seed, align_corners, device, monkeypatch):
    monkeypatch.setattr('mmseg_hyp.ops.chunks._CPU_CHUNK', random.randint(1, 900))
    coarse, middle, final = (tuple(random.randint(4, 40) for _ in 'hw') for _ in range(3))
    values = torch.randn(1, 3, *coarse, dtype=torch.float64, device=device)
    values = values.contiguous(
        memory_format=(torch.channels_last, torch.contiguous_format)[seed % 2]
    )
    padded = functional.interpolate(values, middle, None, 'bilinear', align_corners)
    expected = functional.interpolate(
        padded[..., 1:-2, :-1], final, None, 'bilinear', align_corners
    )
    steps = (Resize(middle, align_corners, (0, 1, 1, 2)), Resize(final, align_corners))
    found = torch.cat([band for _, band in Resized(values[0], steps).chunks()], 1)
    torch.testing.assert_close(found, expected[0])


@seeds
def test_scores_depend_neither_on_tiles_nor_on_order_nor_on_ranks(seed, monkeypatch):
    tree, samples = random_tree(6), []
    for _ in range(random.randint(7, 12)):
        labels = torch.randint(7, (1, random.randint(1, 9), random.randint(1, 30)))
        logits = torch.randn(7, *labels.shape[1:]).scatter_(0, labels, 3.0 * seed)[:6]
        samples.append(
            {
                'seg_logits': {'data': logits},
                'gt_sem_seg': {'data': labels.masked_fill(labels == 6, 255)},
            }
        )

    def scores(ranks):
        """Ranks take turns, and the last round is filled up from the start."""
        gathered, dealt = [], samples + samples[: -len(samples) % ranks]
        monkeypatch.setattr(
            'mmengine.dist.all_gather_object', lambda own: gathered.append(own) or gathered
        )
        for rank in range(ranks):
            monkeypatch.setattr('mmengine.dist.get_dist_info', lambda rank=rank: (rank, ranks))
            metric = HierarchyMetric(tree)
            metric.process({}, dealt[rank::ranks])
            found = metric.evaluate(len(samples))
        return found

    expected = scores(1)
    random.shuffle(samples)
    monkeypatch.setattr('mmseg_hyp.ops.chunks._CPU_CHUNK', random.randint(6, 200))
    assert scores(random.randint(2, 5)) == pytest.approx(expected, abs=1e-4)
