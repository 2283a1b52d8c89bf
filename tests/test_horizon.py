import csv
import math

import numpy as np
import pytest
import torch
from mmengine import Config
from mmengine.runner.checkpoint import CheckpointLoader
from mmseg.registry import MODELS
from scipy import ndimage

from mmseg_hyp import rbc
from mmseg_hyp.tasks.horizon import geometry
from mmseg_hyp.tasks.horizon.datasets import HLW, Lines
from mmseg_hyp.tasks.horizon.metric import HorizonMetric
from mmseg_hyp.tasks.horizon.transforms import SquareView
from tests.helpers import REPOSITORY, command, options, results_in, run
from tests.test_horizon_data import write_hlw

CONFIGS = REPOSITORY / 'configs/horizon'
SMALL = CONFIGS / 'lines_small.py'
FEW = dict(test_dataloader__dataset__count=15, val_dataloader__dataset__count=5)
EDGES = torch.stack([rbc.uniform_edges(-1, 1, 10), rbc.uniform_edges(-0.5, 0.5, 10)])


def prediction(predicted, labels, probs=None, shape=(100, 400)):
    return dict(
        img_path='a.jpg',
        index=0,
        ori_shape=torch.tensor(shape),
        view=torch.tensor(SquareView(8).draw(shape)),
        labels=torch.tensor([*labels, (math.nan, math.nan)][:2], dtype=torch.float64),
        prediction=torch.tensor(predicted),
        probs=torch.full((2, 10), 0.1) if probs is None else probs,
        spread=torch.zeros(2),
        edges=EDGES,
    )


def score(*samples, **settings):
    metric = HorizonMetric(**settings)
    metric.process({}, samples)
    return metric.evaluate(len(samples))


def estimator(**changes):
    settings = Config.fromfile(SMALL)
    settings.merge_from_dict({f'model.{key.replace("__", ".")}': v for key, v in changes.items()})
    return MODELS.build(settings.model)


@pytest.fixture(scope='module')
def checkpoints(tmp_path_factory):
    """Two briefly trained models."""
    folders = [tmp_path_factory.mktemp('lines') for _ in range(2)]
    for seed, folder in enumerate(folders):
        flags = options(train_cfg__max_epochs=2, randomness__seed=seed, **FEW)
        flags.append('optim_wrapper.paramwise_cfg.custom_keys.head.lr_mult=1')
        assert command('train', SMALL, '--work-dir', folder, *flags) == 0
    return [folder / 'epoch_2.pth' for folder in folders]


def test_the_error_is_measured_at_the_borders_of_the_full_image():
    # A slope of 0.05 is 10 pixels off at x = 200, and a tenth of the height.
    assert score(prediction((math.atan(0.05), 0), [(0, 0)]))['AUC'] == pytest.approx(60)
    # In an upright image, rho is a share of the width.
    assert score(prediction((0, 0.2), [(0, 0)], shape=(400, 100)))['AUC'] == pytest.approx(80)
    assert score(prediction((0, 0.0), [(0, 0)]), protocol='paper')['AUC'] == pytest.approx(94)


def test_vertical_lines_give_a_huge_finite_error():
    vertical, size = np.array([-math.pi / 2, 3]), np.array([100, 200])
    assert 1e3 < geometry.horizon_error(np.array([1.57, 3]), vertical, size) < math.inf
    assert geometry.horizon_error(vertical, vertical, size) == 0


@pytest.mark.parametrize(
    ('alphas', 'expected'), [((0.1,), 0), ((0.1, 0.15), 0), ((0.1, 0.9), 4 * 0.25), ((7.0,), 4)]
)
def test_crps_is_against_the_mixture_of_all_lines(alphas, expected):
    sample = prediction((0.1, 0), [(alpha, 0) for alpha in alphas], torch.eye(10)[[5, 5]])
    assert score(sample)['alpha/CRPS'] == pytest.approx(expected)


def test_each_ause_ranks_by_its_own_measure():
    wide, split = torch.zeros(2, 2, 10)
    wide[:, 3:8], split[:, [0, 9]] = torch.tensor([0.1, 0.1, 0.6, 0.1, 0.1]), 0.5
    scores = score(prediction((0.1, 0.3), [(0, 0)], wide), prediction((0.3, 0.1), [(0, 0)], split))
    found = [
        scores[f'{name}/AUSE{kind}']
        for name in ('alpha', 'rho')
        for kind in ('', '_variance', '_max')
    ]
    assert found == pytest.approx([49, 0, 0, 0, 49, 49], abs=1e-4)


def test_broken_predictions_and_labels_are_refused():
    with pytest.raises(ValueError, match=r'a\.jpg: the model gave NaN'):
        score(prediction((0, 0.0), [(0, 0)], torch.full((2, 10), math.nan)))
    with pytest.raises(ValueError, match=r'a\.jpg: its line is not finite'):
        score(prediction((0, 0.0), [(math.inf, 0)]))


@pytest.mark.parametrize(
    ('backbone', 'channels'),
    [
        (dict(type='MobileNetV2', widen_factor=0.25), 80),
        (dict(type='MixVisionTransformer', embed_dims=8, num_layers=[1] * 4), 64),
        (
            dict(
                type='VisionTransformer',
                img_size=64,
                embed_dims=12,
                num_layers=1,
                num_heads=1,
                output_cls_token=True,
            ),
            12,
        ),
    ],
)
def test_other_backbones_train(device, backbone, channels):
    model = estimator(backbone=dict(backbone, _delete_=True), head__in_channels=channels).to(device)
    labels = torch.tensor([[[0.1, 9.0]], [[math.nan, math.nan]]], device=device)
    losses = model(torch.randn(2, 3, 64, 64, device=device), {'labels': labels}, 'loss')
    assert set(losses) >= {'loss_alpha', 'loss_rho'}
    model.parse_losses(losses)[0].backward()
    assert 0 < next(model.backbone.parameters()).grad.abs().sum() < math.inf


def test_smoothing_is_a_gaussian_filter_outside_training():
    plain, smooth = estimator().head, estimator(head__smoothing=1.5).head
    smooth.load_state_dict(plain.state_dict())
    features = [torch.randn(2, 64, 4, 4)]
    logits = plain(features).detach()
    torch.testing.assert_close(smooth(features), logits)
    expected = ndimage.gaussian_filter1d(logits.numpy(), 1.5)[..., 7:-7]
    assert smooth.eval()(features).detach()[..., 7:-7].numpy() == pytest.approx(expected, abs=1e-4)


def test_an_ensemble_averages_probabilities():
    first, second, images = estimator().eval(), estimator().eval(), torch.randn(1, 3, 64, 64)
    alone = [model(images, mode='predict')[0]['probs'] for model in (first, second)]
    first.ensemble_with([second])
    torch.testing.assert_close(first(images, mode='predict')[0]['probs'], (alone[0] + alone[1]) / 2)
    with pytest.raises(ValueError, match='same bins'):
        first.ensemble_with([estimator(head__rho__high=1)])


def test_edges_come_from_a_file_and_outlast_a_checkpoint_with_others(tmp_path):
    path = tmp_path / 'edges.txt'
    path.write_bytes('\ufeff-inf\r\n0, 0.5\r\ninf\r\n'.encode())
    model = estimator(head__bins=3, head__rho=str(path))
    model.load_state_dict(estimator(head__bins=3).state_dict())
    assert model.head.edges[1].tolist() == [-math.inf, 0, 0.5, math.inf]
    with pytest.raises(ValueError, match='holds 4 edges, but 100 bins need 101'):
        estimator(head__rho=str(path))


def test_lines_are_learned_scored_by_subset_and_pictured(checkpoints, tmp_path):
    flags = ['--work-dir', tmp_path, '--out', tmp_path, '--show-dir', tmp_path / 'shown']
    assert (
        command('test', SMALL, checkpoints[0], *flags, *options(test_dataloader__dataset__count=8))
        == 0
    )
    domains = results_in(tmp_path)['domains']
    assert {name: entry['images'] for name, entry in domains.items()} == {
        'lines': 16,
        'lines/clear': 8,
        'lines/ambiguous': 8,
    }
    # A uniform guess scores 16.7.
    assert domains['lines/clear']['metrics']['alpha/CRPS'] < 10
    with (tmp_path / 'horizons.csv').open() as stream:
        errors = [float(row['error']) for row in csv.DictReader(stream)]
    auc = 100 * np.mean([max(0, 1 - 4 * error) for error in errors[1::2]])
    assert domains['lines/ambiguous']['metrics']['AUC'] == pytest.approx(auc)
    page = (tmp_path / 'report.html').read_text()
    assert (page.count('data:image/jpeg'), page.count('<polyline')) == (6, 2 * (3 * 3 + 4))
    assert len(list((tmp_path / 'shown').iterdir())) == 16
    assert 'alpha CRPS' in (tmp_path / 'tables.md').read_text()


def test_lines_as_a_domain_are_those_of_the_config(checkpoints, tmp_path):
    def scores(name, *flags):
        flags += ('--work-dir', tmp_path / name, *options(**FEW))
        assert command('test', SMALL, checkpoints[0], *flags) == 0
        return results_in(tmp_path / name)['domains']['lines/clear']['metrics']

    assert scores('named', '--domains', 'lines/clear') == pytest.approx(scores('own'), abs=1e-3)


def test_an_ensemble_scores_the_same_on_one_rank_and_four(checkpoints, tmp_path):
    flags = ['--ensemble', checkpoints[1], *options(**FEW), '--work-dir']
    assert command('test', SMALL, checkpoints[0], *flags[2:], tmp_path / 'alone') == 0
    assert command('test', SMALL, checkpoints[0], *flags, tmp_path / 'one') == 0
    run(REPOSITORY / 'tools/dist_test.sh', SMALL, checkpoints[0], 4, *flags, tmp_path / 'four')
    alone, one, four = (results_in(tmp_path / name)['domains'] for name in ('alone', 'one', 'four'))
    for name, entry in one.items():
        assert four[name]['images'] == entry['images']
        assert four[name]['metrics'] == pytest.approx(entry['metrics'], abs=1e-3)
        assert alone[name]['metrics'] != pytest.approx(entry['metrics'], abs=1e-3)


@pytest.mark.parametrize(
    ('flags', 'message'),
    [
        (options(model__head__normalisation='sigmoid'), 'softplus or softmax'),
        (options(model__head__rho__high=1), 'set of bins'),
        (['--domains', 'cityscapes'], 'choose from hlw, lines, photos'),
        (['--domains', 'lines=here'], 'take no folder'),
        (['--domains', 'lines/three'], 'are ambiguous, clear'),
        (['--hierarchy', 'cityscapes'], 'for segmentation'),
        (['--tta'], 'lacks tta_pipeline'),
    ],
)
def test_what_does_not_fit_is_refused(checkpoints, tmp_path, capsys, flags, message):
    assert command('test', SMALL, checkpoints[0], '--work-dir', tmp_path, *flags) == 1
    assert message in capsys.readouterr().err


def test_hlw_trains_on_two_ranks_with_bins_fitted_to_its_augmented_labels(tmp_path, capsys):
    root, config = write_hlw(tmp_path / 'hlw', 9, version=2), CONFIGS / 'hlw_r18.py'
    (root / 'split/test_heldout.txt').write_text('site/1.jpg\nsite/2.jpg\n')
    workers = {f'{phase}_dataloader__num_workers': 1 for phase in ('train', 'val', 'test')}
    flags = ['--data-root', root, '--work-dir', tmp_path, *options(**workers)]
    output = run(
        REPOSITORY / 'tools/dist_train.sh', config, 2, *flags, 'model.head.bins=4', '--smoke'
    )
    assert 'below_hinge_alpha' in output
    edges = CheckpointLoader.load_checkpoint(str(tmp_path / 'iter_3.pth'))['state_dict'][
        'head.edges'
    ]
    dataset = HLW(root, pipeline=[SquareView(8, smallest=0.85, flip=0.5)])
    rhos = torch.stack([dataset[index % 9]['data_samples']['labels'][0, 1] for index in range(360)])
    assert (rbc.bin_indices(rhos, edges[1]).bincount() / 360).tolist() == pytest.approx(
        [0.25] * 4, abs=0.04
    )

    assert command('test', config, tmp_path / 'iter_3.pth', *flags, 'model.head.bins=4') == 0
    assert results_in(tmp_path)['domains']['hlw/heldout']['images'] == 2
    for name in ('3.jpg', '7.jpg'):
        (root / 'images/site' / name).unlink()
    assert command('train', config, *flags) == 1
    assert capsys.readouterr().err.count('is missing') == 4  # in train, and in val


def test_a_resumed_epoch_has_the_same_order(tmp_path, monkeypatch):
    order, load = [], Lines.load_image
    monkeypatch.setattr(Lines, 'load_image', lambda *a: order.append(a[1]['img_path']) or load(*a))
    changes = dict(train_cfg__max_epochs=2, default_hooks__checkpoint__interval=1, **FEW)
    flags = ['--work-dir', tmp_path, *options(train_dataloader__dataset__count=20, **changes)]
    assert command('train', SMALL, *flags) == 0
    assert command('train', SMALL, '--resume', *flags, f'load_from={tmp_path}/epoch_1.pth') == 0
    first, second, again = np.reshape([name for name in order if 'train' in name], (3, 40)).tolist()
    assert first != second == again
