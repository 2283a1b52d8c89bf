"""The weights that a training starts from: pretrained backbones and ``load_from``."""

import hashlib

import pytest
import safetensors.torch
import torch
from mmengine import ConfigDict
from mmengine.runner.checkpoint import CheckpointLoader
from mmseg.registry import MODELS

from mmseg_hyp.config.loading import load_config
from mmseg_hyp.engine.runners import TrainRunner
from tests.helpers import REPOSITORY, TINY, command, options

BACKBONES = {
    'ResNet': dict(depth=18, stem_channels=8, base_channels=8),
    'SwinTransformer': dict(
        embed_dims=8, depths=(1,), num_heads=(1,), strides=(4,), out_indices=[0]
    ),
    'VisionTransformer': dict(img_size=32, patch_size=4, embed_dims=8, num_layers=2, num_heads=1),
    'MixVisionTransformer': dict(embed_dims=8, num_layers=[1, 1, 1, 1]),
}


def build_backbone(kind, **changes):
    return MODELS.build(dict(type=kind, **{**BACKBONES[kind], **changes}))


def first_convolution(module):
    return next(layer for layer in module.modules() if isinstance(layer, torch.nn.Conv2d))


def initialise(kind, weights, folder, **changes):
    """Return the backbone of a model that was initialised from ``weights``, as in a training."""
    torch.save(weights, folder / 'backbone.pth')
    model = ConfigDict(
        type='EncoderDecoder',
        pretrained=str(folder / 'backbone.pth'),
        backbone=dict(type=kind, **BACKBONES[kind], **changes),
        decode_head=dict(type='FCNHead', in_channels=8, channels=8, num_classes=3),
    )
    runner = TrainRunner(model, str(folder), default_scope='mmseg', cfg=dict(optim_wrapper={}))
    runner._init_model_weights()
    return runner.model.backbone


@pytest.mark.parametrize('kind', BACKBONES)
def test_pretrained_weights_that_hardly_fit_are_refused(kind, tmp_path):
    weights = build_backbone(kind).state_dict()
    renamed = {f'encoder.{name}': value for name, value in weights.items()}
    with pytest.raises(ValueError, match=r'fits 0\.0% of the parameters of backbone \(0 of'):
        initialise(kind, renamed, tmp_path)
    biases = {name: value for name, value in weights.items() if name.endswith('.bias')}
    with pytest.raises(ValueError, match='min_weight_fit'):
        initialise(kind, biases, tmp_path)


@pytest.mark.parametrize(('kind', 'bands'), [*zip(BACKBONES, (5, 1, 2, 4), strict=True)])
def test_rgb_weights_give_the_same_response_to_grey_in_any_number_of_bands(
    kind, bands, tmp_path, capsys
):
    source = build_backbone(kind)
    backbone = initialise(kind, source.state_dict(), tmp_path, in_channels=bands)
    assert 'fits 100.0% of the parameters of backbone' in capsys.readouterr().out
    before, after = first_convolution(source), first_convolution(backbone)
    grey = torch.rand(1, 1, 16, 16)
    torch.testing.assert_close(after(grey.repeat(1, bands, 1, 1)), before(grey.repeat(1, 3, 1, 1)))
    if bands > 3:
        torch.testing.assert_close(after.weight[:, :3], before.weight * 3 / bands)


def test_a_narrow_stereo_checkpoint_does_not_start_the_full_model(
    stereo_checkpoint, tmp_path, capsys
):
    config = tmp_path / 'full.py'
    config.write_text(
        f'_base_ = {str(REPOSITORY / "configs/stereo/hinge_psmnet.py")!r}\n'
        'train_dataloader = dict(num_workers=0, dataset=dict(_delete_=True, type="Planes", '
        'count=2, size=(16, 48), pipeline=[dict(type="PackPair")]))'
    )
    flags = ['--smoke', '--work-dir', tmp_path / 'run', *options(load_from=stereo_checkpoint)]
    assert command('train', config, *flags) == 1
    assert 'error: load_from' in capsys.readouterr().err


def test_a_euclidean_checkpoint_with_other_classes_starts_a_hyperbolic_model(
    plain, streets, tmp_path, capsys
):
    settings = load_config(TINY).model
    settings.decode_head.update(type=settings.decode_head.pop('base'), num_classes=3)
    del settings.decode_head['margin']
    torch.save({'state_dict': MODELS.build(settings).state_dict()}, tmp_path / 'euclidean.pth')
    flags = options(load_from=tmp_path / 'euclidean.pth', train_cfg__max_iters=1)
    assert (
        command('train', plain, '--data-root', streets, '--work-dir', tmp_path / 'a', *flags) == 0
    )
    assert 'load_from fits 99.' in capsys.readouterr().out


def test_a_run_resumes_whatever_its_pretrained_file_holds(plain, streets, tmp_path):
    flags = [plain, '--data-root', streets, '--work-dir', tmp_path / 'run']
    assert command('train', *flags, *options(train_cfg__max_iters=1)) == 0
    torch.save({'other': torch.ones(1)}, tmp_path / 'other.pth')
    flags += options(train_cfg__max_iters=2, model__pretrained=tmp_path / 'other.pth')
    assert command('train', *flags) == 1
    assert command('train', '--resume', *flags) == 0


def test_a_damaged_file_in_the_hub_cache_is_refused(tmp_path, monkeypatch):
    content = safetensors.torch.save({'weight': torch.ones(1)})
    blob = tmp_path / hashlib.sha256(content).hexdigest()
    link = tmp_path / 'model.safetensors'
    link.symlink_to(blob)
    monkeypatch.setattr('huggingface_hub.hf_hub_download', lambda *_: str(link))
    blob.write_bytes(content)
    assert CheckpointLoader.load_checkpoint('hf://owner/name')['weight'] == 1
    blob.write_bytes(content[:-1] + b'\0')
    with pytest.raises(ValueError, match='is damaged'):
        CheckpointLoader.load_checkpoint('hf://owner/name')
