"""``TransformersBackbone``, against the library's own models, and the cache of its features."""

import json
import os
import shutil

import pytest
import torch
from mmengine.optim import build_optim_wrapper
from torch import nn

from mmseg_hyp.engine.feature_cache import FeatureCache
from mmseg_hyp.engine.transformers_backbone import TransformersBackbone
from mmseg_hyp.errors import InputError
from tests.backbones import save_model

KINDS = ['dinov2', 'convnext', 'resnet', 'swin']


def built(folder, **settings):
    backbone = TransformersBackbone(str(folder), **settings)
    backbone.init_weights()
    return backbone


@pytest.fixture
def dino(tmp_path):
    save_model(tmp_path / 'dino')
    return tmp_path / 'dino'


@pytest.mark.parametrize('kind', KINDS)
def test_the_features_are_the_saved_models(tmp_path, kind):
    classifier = save_model(tmp_path, kind)
    backbone = built(tmp_path, frozen_stages='all')
    images = torch.randn(2, 3, 224, 448)
    maps = backbone(images)
    assert [each.shape[1] for each in maps] == backbone.channels
    assert len(maps) == 4

    expected = classifier(images, output_hidden_states=True).hidden_states[-1]
    if kind == 'dinov2':
        expected = classifier.dinov2.layernorm(expected)[:, 1:]
    elif kind != 'swin':
        expected = expected.flatten(2).mT
    if kind in ('convnext', 'swin'):  # Their backbones add a new layer norm.
        epsilon = 1e-6 if kind == 'convnext' else 1e-5
        expected = nn.functional.layer_norm(expected, expected.shape[2:], eps=epsilon)
    torch.testing.assert_close(maps[-1].flatten(2).mT, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ('size', 'scale', 'grid'), [((360, 480), 7 / 6, (30, 40)), ((50, 3), 1, (4, 1))]
)
def test_an_image_of_any_size_gives_whole_patches(dino, size, scale, grid):
    image = torch.randn(1, 3, *size)
    first, *_, last = built(dino, input_scale=scale, with_image=True)(image)
    assert first is image
    assert last.shape[2:] == grid


@pytest.mark.parametrize('kind', KINDS)
@pytest.mark.parametrize(('frozen', 'stages'), [(-1, None), (2, None), (0, (1, 3))])
def test_exactly_the_unfrozen_stages_that_are_read_get_gradients(tmp_path, kind, frozen, stages):
    save_model(tmp_path, kind)
    backbone = built(tmp_path, frozen_stages=frozen, out_indices=stages)
    before = {name: value.clone() for name, value in backbone.named_buffers()}
    sum(each.square().sum() for each in backbone(torch.randn(2, 3, 64, 96))).backward()
    for name, parameter in backbone.named_parameters():
        assert parameter.requires_grad == (parameter.grad is not None), name
    trained = {stage for key, stage in backbone.stages_of_parameters().items() if key.requires_grad}
    assert trained == set(range(frozen + 1, max(stages or [4]) + 1))
    if kind == 'resnet' and frozen == 2:
        changed = [
            name for name, value in backbone.named_buffers() if not value.equal(before[name])
        ]
        assert {name.split('.')[3] for name in changed} == {'2', '3'}


def test_each_stage_learns_at_a_fraction_of_the_next_ones_rate(dino):
    model = nn.ModuleDict({'backbone': built(dino), 'head': nn.Linear(1, 1)})
    settings = dict(
        constructor='RiemannianOptimWrapperConstructor',
        optimizer=dict(type='AdamW', lr=1.0),
        layer_decay=0.5,
        paramwise_cfg=dict(custom_keys={'backbone': dict(lr_mult=0.1)}),
    )
    groups = build_optim_wrapper(model, settings).optimizer.param_groups
    rates = {group['params'][0]: group['lr'] for group in groups}
    parameters = dict(model.named_parameters())
    expected = {
        'head.weight': 1,
        'backbone.model.layernorm.weight': 0.1,
        'backbone.model.encoder.layer.3.norm1.weight': 0.1,
        'backbone.model.encoder.layer.1.norm1.weight': 0.025,
        'backbone.model.embeddings.cls_token': 0.00625,
    }
    assert {name: rates[parameters[name]] for name in expected} == pytest.approx(expected)


def test_equal_bands_give_the_features_of_a_grey_photograph(dino):
    grey = torch.randn(1, 1, 28, 42)
    expected = built(dino)(grey.expand(-1, 3, -1, -1))[-1]
    for bands in (1, 5):
        found = built(dino, in_channels=bands)(grey.expand(-1, bands, -1, -1))[-1]
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_settings_that_name_code_are_dropped(dino):
    plain = built(dino)
    foreign = {
        'auto_map': {'AutoBackbone': 'code.Model'},
        '_attn_implementation': 'someone/kernel',
        'attn_implementation': 'someone/kernel',
    }
    stated = json.dumps({**json.loads(plain.architecture), **foreign})
    config = TransformersBackbone(architecture=stated).model.config
    assert config._attn_implementation == plain.model.config._attn_implementation
    assert not hasattr(config, 'auto_map')
    with pytest.raises(InputError, match='cannot use as a backbone'):
        TransformersBackbone(architecture='{"model_type": "timm_backbone"}')


def test_a_model_that_cannot_be_used_is_refused_with_the_cause(dino, tmp_path, monkeypatch):
    monkeypatch.setattr('huggingface_hub.constants.HF_HUB_OFFLINE', True)
    save_model(tmp_path / 'vit', 'vit')
    for name, message in {
        'nobody/nothing': 'could not be downloaded',
        tmp_path / 'absent': 'is not a folder',
        tmp_path: 'lacks config.json',
        tmp_path / 'vit': "'vit', which transformers cannot use as a backbone",
    }.items():
        with pytest.raises(InputError, match=message):
            built(name)
    for key, value in {'frozen_stages': 5, 'out_indices': (3, 2), 'input_scale': 0}.items():
        with pytest.raises(InputError, match=f'{key} must be'):
            built(dino, **{key: value})

    weights = dino / 'model.safetensors'
    shutil.copy(tmp_path / 'vit/model.safetensors', weights)
    with pytest.raises(InputError, match='do not fit'):
        built(dino)
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(InputError, match='damaged'):
        built(dino)
    weights.rename(dino / 'pytorch_model.bin')
    with pytest.raises(InputError, match=r'has no model\.safetensors'):
        built(dino)


def cached(folder, files, max_bytes=10**6, device='cpu', **settings):
    backbone = built(folder, frozen_stages='all', **settings).to(device)
    backbone.cache = FeatureCache(backbone, files, max_bytes)
    return backbone


def test_features_are_computed_once_and_shared_between_runs(dino, tmp_path, device):
    images = torch.randn(3, 3, 28, 42, device=device)
    first = cached(dino, tmp_path / 'files', device=device)
    computed = first(images)
    torch.testing.assert_close(computed, first.feature_maps(images), atol=1e-2, rtol=1e-2)
    second = cached(dino, tmp_path / 'files', device=device)
    assert second(images.flip(0))[-1].equal(computed[-1].flip(0))
    assert (first.cache.misses, second.cache.misses, second.cache.hits) == (3, 0, 3)

    for path in (tmp_path / 'files').iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    assert second(images)[-1].equal(computed[-1])


def test_no_change_meets_a_stale_feature(dino, tmp_path):
    files, image = tmp_path / 'files', torch.randn(1, 3, 28, 42)
    backbone = cached(dino, files)
    backbone(image)
    retouched = image.clone()
    retouched[0, 2, -1, -1] += 0.01
    backbone(retouched)
    backbone(image.view(1, 3, 42, 28))
    with torch.autocast('cpu'):
        backbone(image)
    others = [cached(dino, files, input_scale=2), cached(dino, files, out_indices=[1])]
    save_model(dino, seed=1)
    for other in (*others, cached(dino, files)):
        other(image)
    assert len(list(files.iterdir())) == 7


def test_the_limit_holds_and_the_files_that_were_used_longest_ago_go(dino, tmp_path):
    files, images = tmp_path / 'files', torch.randn(6, 3, 28, 42)
    cached(dino, files)(images[:3])
    for path in files.iterdir():
        os.utime(path, (1, 1))
    limit = sum(path.stat().st_size for path in files.iterdir())

    backbone = cached(dino, files, limit)
    backbone(images[[0, 3, 4, 5]])
    assert sum(path.stat().st_size for path in files.iterdir()) == limit
    backbone.cache.misses = 0
    backbone(images[[0, 3, 4]])
    assert backbone.cache.misses == 0
