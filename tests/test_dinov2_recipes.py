"""The DINOv2 recipes through the commands, on a tiny transformer with random weights."""

import re
import shutil
from types import SimpleNamespace

import pytest
import torch
from mmengine import Config
from mmengine.structures import PixelData
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample

from mmseg_hyp import Predictor
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.segmentation.models.detail_head import _edges_of
from mmseg_hyp.tasks.segmentation.training_length import fill_in_length
from tests.backbones import save_model
from tests.folders import TREE, ids, photo, save
from tests.helpers import REPOSITORY, command, options, results_in

OWN = REPOSITORY / 'configs/own'
NARROW = {'model__decode_head__channels': 8, 'model__decode_head__feature_channels': 8}


@pytest.fixture(scope='module')
def data(tmp_path_factory):
    """A folder with landscape and portrait images, and a backbone beside it."""
    root = tmp_path_factory.mktemp('dinov2')
    for split, numbers in {'train': range(6), 'val': (6, 7), 'test': (8, 9)}.items():
        for number in numbers:
            mask = ids(number).T if number % 2 else ids(number)
            save(photo(mask), root / f'fruit/images/{split}/{number}.png')
            save(mask, root / f'fruit/masks/{split}/{number}.png')
    (root / 'fruit/hierarchy.yaml').write_text(TREE)
    save_model(root / 'backbone')
    return root


def train(config, data, folder, *flags, **settings):
    settings = {
        'model__backbone__name': data / 'backbone',
        **NARROW,
        'train_dataloader__num_workers': 0,
        'val_dataloader__num_workers': 0,
        'default_hooks__feature_cache__folder': folder / 'features',
        **settings,
    }
    places = ['--data-root', data / 'fruit', '--work-dir', folder]
    return command('train', config, *places, *flags, *options(**settings))


def test_the_checkpoint_alone_tests_and_predicts(data, tmp_path, without_report):
    config, source = OWN / 'flat_hyp_dinov2.py', tmp_path / 'source'
    shutil.copytree(data / 'backbone', source)
    length = {f'training_length__{device}__most': 40 for device in ('cpu', 'gpu')}
    backbone = {'model__backbone__name': source, 'model__backbone__input_scale': 2}
    assert train(config, data, tmp_path, '--seed', 0, **backbone, **length) == 0
    assert len(list((tmp_path / 'features').iterdir())) == 8
    shutil.rmtree(source)

    flags = ['--domains', f'folder:val={data / "fruit"}', *options(**NARROW)]
    assert command('test', config, tmp_path, *flags) == 0
    accuracy = results_in(tmp_path)['domains']['folder:val']['metrics']['L0/aAcc']
    log = min(tmp_path.glob('*/*.log')).read_text()
    assert accuracy == pytest.approx(float(re.findall(r'L0/aAcc: (\S+)', log)[0]), abs=0.1)
    assert accuracy > 70  # Guessing gives 33.
    saved = Config.fromfile(tmp_path / config.name)
    assert saved.model.data_preprocessor.mean == [127.5, 102, 51]

    labels = Predictor(tmp_path / 'iter_40.pth')(photo(ids(8))).labels[0]
    assert (labels == ids(8)).mean() > 0.7


@pytest.mark.parametrize(
    ('method', 'settings', 'files'),
    [
        ('hssn', {}, 8),
        ('flat_euc', {'model__backbone__frozen_stages': 2}, 0),
        ('flat_euc', {'default_hooks__feature_cache__max_gigabytes': 0}, 0),
    ],
)
def test_features_are_kept_only_for_a_frozen_backbone(data, tmp_path, method, settings, files):
    config = OWN / f'{method}_dinov2.py'
    assert train(config, data, tmp_path, train_cfg__max_iters=2, **settings) == 0
    assert len(list(tmp_path.glob('features/*'))) == files


def test_the_cityscapes_config_trains_the_whole_backbone(data, streets, tmp_path):
    config = REPOSITORY / 'configs/cityscapes/flat_hyp_dinov2_base.py'
    flags = ['--smoke', '--data-root', streets, '--work-dir', tmp_path]
    assert command('train', config, *flags, *options(model__backbone__name=data / 'backbone')) == 0


def test_too_little_disk_is_refused_before_the_first_step(data, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(shutil, 'disk_usage', lambda _: SimpleNamespace(free=10**9 + 5000))
    assert train(OWN / 'flat_euc_dinov2.py', data, tmp_path) != 0
    assert 'whose disk can spare only' in capsys.readouterr().err
    assert not list(tmp_path.glob('**/*.pth'))


@pytest.mark.parametrize(('images', 'steps'), [(10, 300), (100, 600), (10**5, 2000)])
def test_the_length_follows_the_data(monkeypatch, images, steps):
    monkeypatch.setattr(torch.cuda, 'is_available', lambda: False)
    rule = dict(cpu=dict(steps_per_image=6, least=300, most=2000))
    config = Config(dict(train_cfg=dict(max_iters=None), training_length=rule))
    fill_in_length(config, images)
    fill_in_length(config, 50)
    assert config.train_cfg.max_iters == steps

    monkeypatch.setattr(torch.cuda, 'is_available', lambda: True)
    config.train_cfg.max_iters = None
    with pytest.raises(InputError, match=r'training_length\.gpu needs'):
        fill_in_length(config, images)


def test_crops_of_features_pixels_and_labels_line_up_and_find_small_classes(data, device):
    """The image and the features both hold each cell's label."""
    settings = Config.fromfile(OWN / '../camvid/flat_euc_dinov2.py').model
    settings.backbone.name = str(data / 'backbone')
    settings.decode_head.update(in_channels=(3, 8), in_index=(0, 1))
    settings.train_cfg.update(crop_size=36, crops_per_image=200)
    model, seen = MODELS.build(settings), {}
    model.extract_feat = lambda image: (image, image[..., ::12, ::12])
    model._decode_head_forward_train = lambda maps, samples: seen.update(maps=maps, samples=samples)

    cells = torch.zeros(1, 20, 30, dtype=torch.long, device=device)
    cells[0, 17, 4], cells[0, :2] = 1, 255
    labels = cells.repeat_interleave(12, 1).repeat_interleave(12, 2)
    padded = torch.nn.functional.pad(labels, (0, 50, 0, 7), value=9)
    sample = SegDataSample(gt_sem_seg=PixelData(data=padded), metainfo={'img_shape': (240, 360)})
    model.loss(padded[None].float(), [sample])

    crops = torch.stack([each.gt_sem_seg.data for each in seen['samples']]).float()
    assert crops.shape == (200, 1, 36, 36)
    assert seen['maps'][0].equal(crops)
    assert seen['maps'][1].equal(crops[..., ::12, ::12])
    assert 9 not in crops
    assert 80 < (crops == 1).flatten(1).any(1).sum() < 120


def test_the_head_gets_an_image_minus_its_local_mean():
    image = torch.randn(2, 4, 9, 13)
    means = torch.nn.functional.avg_pool2d(image, 5, 1, 2, count_include_pad=False)
    torch.testing.assert_close(_edges_of(image), image - means)
