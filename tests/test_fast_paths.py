"""Each fast path against the stock code that it stands in for."""

import copy
import pickle

import numpy as np
import pytest
import torch
from mmcv.transforms import Compose
from mmengine.model import revert_sync_batchnorm
from mmengine.structures import PixelData
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample

from mmseg_hyp.checkpoints.reading import read_checkpoint
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.engine.speed import prepare_for_inference, put_channels_last
from mmseg_hyp.geometry import gyroplane_logits
from mmseg_hyp.tasks.segmentation.models.chunked_loss import use_chunked_loss
from mmseg_hyp.tasks.segmentation.scenes import generate_scene
from tests.helpers import TINY, command, results_in


@pytest.mark.parametrize('align_corners', [False, True])
@pytest.mark.parametrize('loss', [{}, {'avg_non_ignore': True, 'loss_weight': 0.4}])
def test_the_chunked_loss_equals_the_stock_one(device, align_corners, loss, monkeypatch):
    monkeypatch.setattr('mmseg_hyp.ops.chunks._CPU_CHUNK', 700)
    settings = dict(
        type='FCNHead', in_channels=1, channels=1, num_classes=5, align_corners=align_corners
    )
    head = MODELS.build({**settings, 'loss_decode': dict(loss, type='CrossEntropyLoss')})
    use_chunked_loss(head)
    labels = torch.randint(6, (2, 1, 23, 37), device=device)
    samples = [
        SegDataSample(gt_sem_seg=PixelData(data=item.masked_fill(item == 5, 255)))
        for item in labels
    ]
    logits = torch.randn(2, 5, 6, 10, device=device, requires_grad=True)
    found = [
        head.loss_by_feat(logits, samples),
        BaseDecodeHead.loss_by_feat(head, logits, samples),
    ]
    torch.testing.assert_close(*found)
    torch.testing.assert_close(*(torch.autograd.grad(item['loss_ce'], logits) for item in found))


def test_a_head_with_the_chunked_loss_can_be_pickled():
    head = MODELS.build(dict(type='FCNHead', in_channels=1, channels=1, num_classes=5))
    use_chunked_loss(head)
    restored = pickle.loads(pickle.dumps(head))
    assert type(restored) is type(head)
    torch.testing.assert_close(restored.state_dict(), head.state_dict())


def test_training_uses_the_chunked_loss_in_stock_heads(streets, tmp_path, monkeypatch):
    config = tmp_path / 'stock.py'
    config.write_text(
        f"""
_base_ = {str(TINY)!r}
head = dict(type='FCNHead', in_channels=128, channels=8, num_classes=19)
model = dict(decode_head=dict(head, _delete_=True), auxiliary_head=head)
optim_wrapper = dict(offsets=None, normals=None)
"""
    )
    monkeypatch.delattr(BaseDecodeHead, 'loss_by_feat')
    assert command('train', config, '--smoke', '--data-root', streets, '--work-dir', tmp_path) == 0


@pytest.mark.parametrize('feature_map', ['exponential', 'clip'])
def test_the_classifier_compiles_without_a_graph_break(feature_map):
    inputs = [
        scale * torch.randn(shape)
        for scale, shape in ((1, (2, 6, 3, 5)), (0.1, (4, 6)), (1, (4, 6)))
    ]
    inputs = [item.requires_grad_() for item in inputs]
    compiled = torch.compile(gyroplane_logits, fullgraph=True, backend='eager')
    found = [function(*inputs, 1.0, 4e-3, feature_map) for function in (compiled, gyroplane_logits)]
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
    grads = (torch.autograd.grad(item.sin().sum(), inputs) for item in found)
    torch.testing.assert_close(*grads, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize('seed', range(6))
def test_the_augmentations_give_the_stock_ones_samples(seed):
    image, ids = generate_scene(seed)
    sizes = dict(scale=(400, 200), ratio_range=(0.5, 2))
    ours = [dict(type='ScaledCrop', crop_size=(120, 150), **sizes)]
    stock = [
        dict(type='RandomResize', keep_ratio=True, **sizes),
        dict(type='RandomCrop', crop_size=(120, 150), cat_max_ratio=0.75),
    ]

    def apply(steps):
        np.random.seed(seed)
        return Compose(steps)(
            {'img': np.array(image), 'gt_seg_map': np.array(ids), 'seg_fields': ['gt_seg_map']}
        )

    found, expected = apply(ours), apply(stock)
    assert np.array_equal(found['gt_seg_map'], expected['gt_seg_map'])
    assert abs(found['img'].astype(int) - expected['img']).max() <= 4  # the two round differently
    colours = (
        apply([dict(type=kind)])['img'] for kind in ('ColourDistortion', 'PhotoMetricDistortion')
    )
    assert np.array_equal(*colours)


@pytest.mark.parametrize('network', ['deeplabv3plus_r101', 'ocrnet_hr48'])
def test_folding_batch_norm_keeps_the_logits(device, network):
    settings = load_config(f'configs/flat_euc_{network}.py').model
    settings.backbone.update({'depth': 50} if 'depth' in settings.backbone else {})
    for stage in settings.backbone.get('extra', {}).values():
        stage.update(num_modules=1, num_blocks=(1,) * stage['num_branches'])
    model = revert_sync_batchnorm(MODELS.build(settings)).to(device).eval().requires_grad_(False)
    for norm in (item for item in model.modules() if hasattr(item, 'running_var')):
        (
            norm.running_mean.normal_(0, 0.1),
            norm.running_var.uniform_(0.5, 1),
            norm.bias.normal_(0, 0.1),
        )
    folded = copy.deepcopy(model)
    prepare_for_inference(folded)
    assert not any(hasattr(item, 'running_var') for item in folded.decode_head.modules())
    images, metas = torch.randn(1, 3, 33, 47, device=device), [{'img_shape': (33, 47)}]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        logits = [item.encode_decode(images, metas) for item in (folded, model)]
    torch.testing.assert_close(*logits, rtol=1e-3, atol=1e-4)


def test_each_precision_is_a_flag_and_is_recorded(trained, streets, tmp_path):
    flags = [TINY, '--data-root', streets, '--work-dir', tmp_path]
    for flag, wrapper in (('--amp', 'AmpOptimWrapper'), ('--fp32', 'OptimWrapper')):
        assert command('train', *flags, '--smoke', flag) == 0
        assert f"type='{wrapper}'" in read_checkpoint(tmp_path)['meta']['cfg']
    scores = {}
    for extra in ([], ['--amp']):
        assert command('test', TINY, trained, *flags[1:], *extra) == 0
        results = results_in(tmp_path)
        scores[results['amp']] = results['domains']['cityscapes']['metrics']['L0/aAcc']
    assert 0 < abs(scores[True] - scores[False]) < 1


@pytest.mark.parametrize('dilation', [2, 5, 36])
def test_a_dilated_depthwise_convolution_equals_torchs(dilation):
    plain = torch.nn.Conv2d(3, 6, 3, padding=dilation, dilation=dilation, groups=3).double()
    fast = copy.deepcopy(plain)
    put_channels_last(fast)
    assert type(fast) is not type(plain)
    features = torch.randn(2, 3, 11, 41, dtype=torch.float64, requires_grad=True)
    found = [
        (y := item(features), torch.autograd.grad(y.sin().sum(), [features, *item.parameters()]))
        for item in (fast, plain)
    ]
    torch.testing.assert_close(*found)
    with torch.no_grad():
        torch.testing.assert_close(fast(features), y)
