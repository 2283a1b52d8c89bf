"""The released files are not at hand: these checkpoints are built to their layouts."""

import geoopt
import pytest
import torch
from mmengine import Config
from mmseg.registry import MODELS

from mmseg_hyp import Predictor
from mmseg_hyp.checkpoints.reading import read_checkpoint, require_fit
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.tasks.segmentation.models.coarse import last_head
from tests.helpers import command


@pytest.fixture(autouse=True)
def _shallow(monkeypatch):
    """One block to a stage keeps every kind of key, in a tenth of the size."""

    def load(name):
        config = load_config(name)
        backbone = config.model.backbone
        for stage in backbone.get('extra', {}).values():
            stage.update(num_modules=1, num_blocks=(1,) * stage['num_branches'])
        backbone.update({'depth': 50, 'base_channels': 64} if 'depth' in backbone else {})
        return config

    from mmseg.models import ResNet

    monkeypatch.setitem(ResNet.arch_settings, 50, (ResNet.arch_settings[50][0], (1, 1, 1, 1)))
    monkeypatch.setattr('mmseg_hyp.workflows.convert.load_config', load)


def release(network, hyperbolic=True):
    from mmseg_hyp.workflows import convert as conversion

    settings = conversion.load_config(f'configs/flat_euc_{network}.py').model
    if network.startswith('deeplab'):
        settings.backbone.type = 'ResNetV1d'
    head = 'decode_head.' if network.startswith('deeplab') else 'decode_head.1.'
    return {
        **MODELS.build(settings).state_dict(),
        'normals': torch.randn(19, 512),
        'offsets': 0.02 * torch.randn(19, 512) if hyperbolic else torch.zeros(19, 512),
        'ball.isp_c': torch.tensor(0.5413),
        f'{head}step': torch.zeros(1),
        f'{head}proj_head.proj.0.bias': torch.zeros(2048),
    }


def convert(kind, weights, folder, *flags, **fields):
    torch.save({'state_dict': weights, **fields}, folder / 'release.pth')
    stated = [kind] if kind else []
    paths = [folder / 'release.pth', folder / 'ours.pth']
    return command('convert_checkpoint', *stated, *paths, *flags)


@pytest.mark.parametrize(
    ('network', 'flags', 'exponential'),
    [
        ('deeplabv3plus_r101', [], False),
        ('ocrnet_hr48', ['--feature-map', 'clip'], False),
        ('ocrnet_hr48', [], True),
    ],
)
def test_hyperbolic_logits_equal_the_releases_formula(tmp_path, network, flags, exponential):
    weights = release(network)
    assert convert('flat_hyp', weights, tmp_path, *flags) == 0
    require_fit(
        MODELS.build(Config.fromfile(tmp_path / 'ours.py').model),
        read_checkpoint(tmp_path / 'ours.pth'),
        None,
    )
    features = torch.randn(7, 512).relu() * torch.logspace(-2, 0, 7).unsqueeze(1)
    found = last_head(Predictor(tmp_path / 'ours.pth', 'cpu').model).conv_seg(
        features[..., None, None]
    )

    ball = geoopt.PoincareBall(torch.tensor(1, dtype=torch.float64))
    offsets, normals = weights['offsets'].double(), weights['normals'].double()
    points = ball.expmap0(features.double(), project=False) if exponential else features.double()
    points = points * (0.996 / points.norm(dim=1, keepdim=True)).clamp_max(1)
    z = ball.mobius_add(-offsets, points.unsqueeze(1), project=False)
    along = (z * normals).sum(2) / normals.norm(dim=1)
    expected = 2 * normals.norm(dim=1) * (2 * along / (1 - z.square().sum(2))).asinh()
    torch.testing.assert_close(found.flatten(1).double(), expected, rtol=1e-4, atol=1e-3)


def test_euclidean_and_hssn_releases_keep_their_classifiers(tmp_path):
    weights = release('deeplabv3plus_r101', hyperbolic=False)
    (tmp_path / 'hssn').mkdir()
    assert convert(None, weights, tmp_path) == 0
    kept = read_checkpoint(tmp_path / 'ours.pth')['state_dict']['decode_head.conv_seg.weight']
    assert kept.equal(weights['decode_head.conv_seg.weight'])

    layers = torch.nn.Sequential(
        torch.nn.Conv2d(2048, 2048, 1),
        torch.nn.BatchNorm2d(2048),
        torch.nn.ReLU(),
        torch.nn.Conv2d(2048, 256, 1),
    )
    weights.update(layers.state_dict(prefix='decode_head.proj_head.proj.'))
    weights.update(torch.nn.Conv2d(512, 26, 1).state_dict(prefix='decode_head.conv_seg.'))
    assert convert('hssn', weights, tmp_path / 'hssn') == 0
    head = Predictor(tmp_path / 'hssn/ours.pth', 'cpu').model.decode_head
    assert head.conv_seg.bias.equal(weights['decode_head.conv_seg.bias'])
    assert ' '.join(head.hierarchy.levels[1]) == 'flat construction object nature sky human vehicle'


@pytest.mark.parametrize(
    ('change', 'message'),
    [
        (lambda weights: weights.update(stray=torch.ones(1)), 'left over: stray'),
        (lambda weights: weights.pop('backbone.stem.0.weight'), 'missing: backbone.stem.0.weight'),
        (lambda weights: weights['offsets'].mul_(2), 'logits would differ'),
    ],
)
def test_a_release_that_does_not_fit_is_refused(tmp_path, capsys, change, message):
    weights = release('deeplabv3plus_r101')
    change(weights)
    assert convert('flat_hyp', weights, tmp_path) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / 'ours.pth').exists()


def cdn_keys():
    """Each convolution that the release's description names, and whether a batch norm follows."""
    features = [f'firstconv.{n}' for n in (0, 2, 4)] + ['lastconv.0']
    features += [f'branch{n}.1' for n in range(1, 5)] + [f'layer{n}.0.downsample' for n in (2, 3)]
    for stage, blocks in enumerate((3, 16, 3, 3), 1):
        features += [
            f'layer{stage}.{n}.{part}' for n in range(blocks) for part in ('conv1.0', 'conv2')
        ]
    normed = [f'feature_extraction.{name}' for name in features]
    normed += [f'dres{n}.{part}' for n in (0, 1) for part in (0, 2)]
    hourglass = ('conv1.0', 'conv2', 'conv3.0', 'conv4.0', 'conv5', 'conv6')
    normed += [f'dres{n}.{part}' for n in (2, 3, 4) for part in hourglass]
    heads = [f'{kind}{n}' for kind in ('classif', 'semantic') for n in (1, 2, 3)]
    parts = ('0.weight', '1.weight', '1.bias', '1.running_mean', '1.running_var')
    keys = [f'{name}.{part}' for name in [*normed, *(f'{h}.0' for h in heads)] for part in parts]
    return [*keys, *(f'{name}.2.weight' for name in [*heads, 'feature_extraction.lastconv'])]


def test_cdns_keys_land_in_their_layers(tmp_path, capsys):
    ours = MODELS.build(load_config('configs/stereo/cdn_psmnet.py').model).state_dict()
    places = {'feature_extraction': 'backbone', **{f'dres{n}': f'neck.dres{n}' for n in range(5)}}
    for n in range(3):
        places.update(
            {f'classif{n + 1}': f'head.scores.{n}', f'semantic{n + 1}': f'head.offsets.{n}'}
        )
    names = {key: '.'.join([places[key.split('.')[0]], *key.split('.')[1:]]) for key in cdn_keys()}
    weights = {f'module.{key}': ours[name] for key, name in names.items()}
    assert convert('cdn', {k: v for k, v in weights.items() if 'semantic' not in k}, tmp_path) == 1
    assert 'missing: head.offsets' in capsys.readouterr().err
    assert convert('cdn', weights, tmp_path) == 0
    torch.testing.assert_close(read_checkpoint(tmp_path / 'ours.pth')['state_dict'], ours)
    assert Predictor(tmp_path / 'ours.pth').model.head.normalisation == 'softmax'
    assert convert(None, weights, tmp_path, best_EPE=1.0) == 0
    assert not list(tmp_path.glob('before_*'))

    (tmp_path / 'ours.py').write_text('# my own config')
    assert convert('cdn', weights, tmp_path) == 0
    (backup,) = tmp_path.glob('before_*')
    assert (backup / 'ours.py').read_text() == '# my own config'
    assert (backup / 'ours.pth').is_file()

    (tmp_path / 'depth').mkdir()
    assert convert('cdn', weights, tmp_path / 'depth', best_RMSE=1.0) == 1
    assert 'depth model' in capsys.readouterr().err


@pytest.mark.parametrize(
    ('stated', 'hyperbolic', 'config', 'message'),
    [
        ('flat_euc', True, None, 'convert it as flat_hyp'),
        ('flat_hyp', False, None, 'convert it as flat_euc'),
        ('flat_euc', False, 'model = dict(hyperbolic=True)', 'convert it as flat_hyp'),
        ('flat_hyp', True, 'model = dict(hyperbolic=False)', 'contradicts itself'),
    ],
)
def test_a_wrong_kind_is_refused(tmp_path, capsys, stated, hyperbolic, config, message):
    weights = release('deeplabv3plus_r101', hyperbolic)
    assert convert(stated, weights, tmp_path, meta={'config': config}) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / 'ours.pth').exists()
