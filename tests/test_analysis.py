import csv
import json

import geoopt
import numpy as np
import pytest
import torch
from mmseg.apis import inference_model, init_model
from PIL import Image

from mmseg_hyp.evaluation.temperature import LogitSample
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.models.classifier import GyroplaneClassifier
from mmseg_hyp.studies.analysis import features, parent_bias
from mmseg_hyp.tasks.segmentation.datasets.catalogue import Cityscapes
from tests.helpers import TINY, command, options, results_in


@pytest.mark.parametrize('curvature', [1.0, 0.3])
def test_distances_in_the_ball_equal_geoopts(curvature):
    classifier = GyroplaneClassifier(5, 3, curvature, margin=1e-9).double().requires_grad_(False)
    classifier.offsets.normal_(0, 0.2), classifier.normals.normal_()
    first, second = torch.randn(2, 6, 5, dtype=torch.float64)
    ball, space = geoopt.PoincareBall(torch.tensor(curvature).double()), features.Ball(classifier)
    points = ball.expmap0(first).unsqueeze(1)
    torch.testing.assert_close(
        space.distances(first, second),
        ball.dist(points, ball.expmap0(second)),
        rtol=1e-5,
        atol=1e-5,
    )
    expected = ball.dist2plane(points, classifier.offsets, classifier.normals)
    torch.testing.assert_close(space.to_planes(first), expected, rtol=1e-5, atol=1e-5)


def test_the_distance_to_a_hyperplane_by_hand():
    classifier = torch.nn.Conv2d(2, 1, 1).requires_grad_(False)
    classifier.weight[0, :, 0, 0], classifier.bias[0] = torch.tensor([3.0, 4.0]), -10
    assert features.Euclidean(classifier).to_planes(torch.zeros(1, 2)).item() == 2


def test_the_embedding_study_equals_one_on_all_features(trained, streets, tmp_path):
    flags = ['--data-root', streets, '--classes', 'Road', '--out']
    assert command('analyze', 'embeddings', TINY, trained, *flags, tmp_path / 'a') == 0
    assert (
        command(
            'analyze', 'embeddings', TINY, trained, *flags, tmp_path, '--beside', tmp_path / 'a'
        )
        == 0
    )
    model, seen, labels = init_model(TINY, str(trained), device='cpu'), [], []
    model.decode_head.conv_seg.register_forward_pre_hook(
        lambda _, x: seen.append(x[0][0].flatten(1).T)
    )
    for sample in Cityscapes(streets).samples:
        inference_model(model, str(sample.image))
        labels.append(sample.read_label()[2::4, 2::4].ravel())
    road, sky = (torch.cat(seen)[np.concatenate(labels) == index].double() for index in (0, 10))
    found = json.loads((tmp_path / 'embeddings.json').read_text())['classes']['road']
    norms = road.norm(dim=1).tanh()
    assert found['pixels'] == len(road)
    assert found['norm'] == pytest.approx(norms.clamp_max(0.5).mean().item(), abs=1e-4)
    assert found['at_cap'] == pytest.approx(100 * (norms >= 0.5).double().mean().item(), abs=0.1)
    distances = features.Ball(model.decode_head.conv_seg).distances(road, sky)
    assert found['embeddings']['sky'] == pytest.approx(
        (distances.std() / distances.mean()).item(), rel=0.15
    )


def test_parent_bias_scores_each_tree_as_the_test_command_does(trained, streets, tmp_path):
    flags = [TINY, trained, '--data-root', streets]
    assert command('analyze', 'parent_bias', *flags, '--trees', 3, '--out', tmp_path) == 0
    assert command('analyze', 'hierarchy', 'cityscapes', '--shuffle', 2, '--out', tmp_path) == 0
    assert (
        command('test', *flags, '--hierarchy', tmp_path / 'shuffled_2.yaml', '--work-dir', tmp_path)
        == 0
    )
    tested = results_in(tmp_path)['domains']['cityscapes']['levels']['L1']['metrics']
    rows = {row.pop('tree'): row for row in csv.DictReader((tmp_path / 'parent_bias.csv').open())}
    assert {key: float(value) for key, value in rows['2'].items()} == pytest.approx(
        {key: tested[key] for key in rows['2']}, abs=1e-3
    )
    assert len({row['aAcc'] for row in rows.values()}) == 4


def test_a_model_that_confuses_siblings_is_biased_and_absent_classes_stay_put():
    tree = Hierarchy.load({'a': ['w', 'x', 'never'], 'b': ['y', 'z']})
    labels = torch.tensor([0, 1, 3, 4])
    logits = 9 * torch.eye(5)[[1, 0, 4, 3]]
    others = [parent_bias.shuffled(tree, seed, ['never']) for seed in range(8)]
    assert all(('a', 'never') in other.branches for other in others)
    scores = parent_bias.level_one_scores(LogitSample(logits, labels, tree), [tree, *others])
    assert [own['aAcc'] for own in scores[:1]] == [100]
    assert {own['aAcc'] for own in scores[1:]} <= {0, 100} and min(
        own['aAcc'] for own in scores
    ) == 0


def test_the_figures_are_drawn(trained, streets, tmp_path, capsys):
    flags = [TINY, trained, '--data-root', streets, '--out', tmp_path]
    assert command('analyze', 'planes', *flags, '--classes', 'road', 'sky', 'terrain') == 0
    accuracies = [line.split()[1] for line in capsys.readouterr().out.splitlines() if '%' in line]
    assert len(accuracies) == 2 and all(float(own[:-1]) > 85 for own in accuracies)
    more = ['--beside', trained, '--names', '$a^$', '_b', '--images', 'synthetic_000012']
    assert command('analyze', 'compare', *flags, *more) == 0
    assert command('analyze', 'concavity', '--out', tmp_path) == 0
    (tmp_path / 'tree.yaml').write_text(r'{"$\\frac$": {"<b>": [x, y]}, z: [z]}')
    assert command('analyze', 'hierarchy', tmp_path / 'tree.yaml', '--out', tmp_path) == 0
    pictures = sorted(tmp_path.glob('*.png'))
    assert [path.stem[:9] for path in pictures] == ['2_synthet', 'concavity', 'hierarchy', 'planes']
    assert all(np.asarray(Image.open(path)).std() > 10 for path in pictures)


def test_a_euclidean_model_is_studied_too(streets, tmp_path):
    config = 'configs/camvid/flat_euc_r18.py'
    own = {f'{p}_dataloader__dataset__type': 'Cityscapes' for p in ('train', 'val', 'test')}
    flags = ['--data-root', streets, *options(**own, test_dataloader__dataset__split='val')]
    assert command('train', config, '--smoke', '--work-dir', tmp_path, *flags) == 0
    assert command('analyze', 'embeddings', config, tmp_path, '--out', tmp_path, *flags) == 0
    study = json.loads((tmp_path / 'embeddings.json').read_text())
    assert (study['space'], study['classes']['road']['at_cap']) == ('Euclidean', 0)
