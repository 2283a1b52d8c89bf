import pytest
import torch
from mmengine import ConfigDict
from mmengine.logging import MessageHub
from mmengine.structures import PixelData
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample

from mmseg_hyp.geometry import gyroplane_logits

WIDTHS = (4, 8, 16, 32)
DEEPEST = dict(in_channels=32, in_index=3)
ALL = dict(in_channels=WIDTHS, in_index=(0, 1, 2, 3))
HEADS = {
    'ANNHead': dict(in_channels=WIDTHS[2:], in_index=(2, 3), project_channels=4, dropout_ratio=0.1),
    'APCHead': DEEPEST,
    'ASPPHead': DEEPEST,
    'DepthwiseSeparableASPPHead': dict(DEEPEST, c1_in_channels=4, c1_channels=4),
    'DepthwiseSeparableFCNHead': DEEPEST,
    'DMHead': DEEPEST,
    'DNLHead': DEEPEST,
    'EMAHead': dict(DEEPEST, ema_channels=8, num_bases=4, num_stages=2),
    'EncHead': dict(ALL, num_codes=4),
    'FCNHead': DEEPEST,
    'FPNHead': dict(ALL, feature_strides=(4, 8, 16, 32)),
    'GCHead': DEEPEST,
    'ISAHead': dict(DEEPEST, isa_channels=4),
    'LightHamHead': dict(ALL, ham_channels=8, ham_kwargs=dict(MD_R=2)),
    'NLHead': DEEPEST,
    'OCRHead': dict(ALL, input_transform='resize_concat', ocr_channels=4),
    'PSPHead': DEEPEST,
    'SegformerHead': ALL,
    'SETRUPHead': DEEPEST,
    'UPerHead': ALL,
}
TREE = {'p': {'a': ['x', 'y'], 'b': ['z']}, 'q': ['v', 'w']}
KINDS = {
    'CosineHead': {},
    'HyperbolicHead': {},
    'HSSNHead': dict(hierarchy=TREE, classes=list('vxzwy')),
}
COMMON = dict(channels=8, num_classes=5, dropout_ratio=0, norm_cfg=dict(type='BN'))


def segmentor(base, kind=None, test_cfg=None, decoding=True, **settings):
    head = dict(COMMON, **HEADS[base], type=base)
    if kind:
        head.update(KINDS[kind], type=kind, base=base, **settings)
    model = dict(
        type='EncoderDecoder',
        backbone=dict(type='ResNet', depth=18, stem_channels=4, base_channels=4),
        decode_head=head,
        test_cfg=dict(test_cfg or {'mode': 'whole'}),
    )
    if base == 'OCRHead':
        first = dict(COMMON, **ALL, type='FCNHead', input_transform='resize_concat')
        model.update(type='CascadeEncoderDecoder', num_stages=2, decode_head=[first, head])
    if kind == 'HSSNHead' and decoding:
        model.update(type='HSSNSegmentor', base=model['type'])
    built = MODELS.build(ConfigDict(model))
    built.init_weights()
    return built


def batch(size=(65, 97), device='cpu'):
    samples = []
    for _ in range(2):
        labels = torch.randint(5, (1, *size), device=device)
        labels[:, :9] = 255
        shapes = dict(ori_shape=size, img_shape=size, pad_shape=size)
        samples.append(SegDataSample(gt_sem_seg=PixelData(data=labels), metainfo=shapes))
    return torch.randn(2, 3, *size, device=device), samples


@pytest.mark.parametrize('kind', KINDS)
@pytest.mark.parametrize('base', HEADS)
def test_every_head_trains_predicts_and_reloads(device, base, kind):
    model = segmentor(base, kind).to(device)
    images, samples = batch(device=device)
    loss, _ = model.parse_losses(model.loss(images, samples))
    loss.backward()
    # DDP fails on a parameter without a gradient.
    for name, parameter in model.named_parameters():
        assert not parameter.requires_grad or parameter.grad.isfinite().all(), name

    twin = segmentor(base, kind).to(device)
    twin.load_state_dict(model.state_dict())
    predictions = []
    for copy in (model, twin):
        torch.manual_seed(1)  # LightHamHead draws its bases
        with torch.no_grad():
            predictions.append(copy.eval().predict(images, batch(device=device)[1])[0])
    logits = predictions[0].seg_logits.data
    assert logits.shape == (5, 65, 97)
    assert logits.gather(0, predictions[0].pred_sem_seg.data)[0].equal(logits.amax(0))
    torch.testing.assert_close(logits, predictions[1].seg_logits.data)


@pytest.mark.parametrize('base', HEADS)
def test_a_euclidean_checkpoint_fills_all_but_the_classifier(base):
    report = segmentor(base, 'HyperbolicHead').load_state_dict(segmentor(base).state_dict(), False)
    ends = [sorted(name.split('conv_seg.')[1] for name in names) for names in report]
    assert ends == [['_extra_state', 'normals', 'offsets'], ['bias', 'weight']]


def test_the_head_applies_eq_11_with_its_settings_to_the_stock_features():
    model = segmentor('FCNHead', 'HyperbolicHead', curvature=0.3, margin=0.2).eval()
    planes = model.decode_head.conv_seg
    assert not planes.offsets.any()
    assert planes.normals.std().item() == pytest.approx(1e-5, rel=0.4)
    assert planes.offsets.manifold.c.item() == pytest.approx(0.3)
    planes.offsets.data.normal_(0, 0.1)
    planes.normals.data.normal_()
    features = model.extract_feat(30 * batch()[0])
    inner = model.decode_head._forward_feature(features)
    expected = gyroplane_logits(inner, planes.offsets, planes.normals, 0.3, 0.2)
    assert model.decode_head(features).equal(expected)


@pytest.mark.parametrize('kind', KINDS)
@pytest.mark.parametrize(
    'base',
    [
        'DAHead',
        'IterativeDecodeHead',
        'Mask2FormerHead',
        'MaskFormerHead',
        'PointHead',
        'SegmenterMaskTransformerHead',
        'SideAdapterCLIPHead',
        'ResNet',
        'NoSuchHead',
    ],
)
def test_unfit_heads_are_refused_by_name(base, kind):
    with pytest.raises(ValueError, match=base):
        MODELS.build(dict(COMMON, **DEEPEST, **KINDS[kind], type=kind, base=base))


def hssn_losses(**settings):
    torch.manual_seed(0)
    model = segmentor('SegformerHead', 'HSSNHead', **settings)
    torch.manual_seed(0)
    return {name: loss.item() for name, loss in model.loss(*batch()).items()}


def test_the_triplet_term_ramps_with_the_runner():
    full = hssn_losses()['decode.loss_triplet']
    hub = MessageHub.get_current_instance()
    hub.update_info_dict({'max_iters': 100, 'iter': 25})
    assert full > 0
    assert hssn_losses()['decode.loss_triplet'] == pytest.approx(0.146447 * full, rel=1e-4)


def test_each_hssn_setting_changes_its_own_term():
    plain = hssn_losses()
    for setting, term in (('focal_gamma', 'tree_min'), ('triplet_margin', 'triplet')):
        other = hssn_losses(**{setting: 2})
        assert [name for name in plain if plain[name] != other[name]] == [f'decode.loss_{term}']
    assert 'decode.loss_triplet' not in hssn_losses(triplet_weight=0)


def test_hssn_learns_nothing_from_an_unlabelled_batch():
    model = segmentor('FCNHead', 'HSSNHead')
    images, samples = batch()
    for sample in samples:
        sample.gt_sem_seg.data.fill_(255)
    model.parse_losses(model.loss(images, samples))[0].backward()
    assert not any(parameter.grad.any() for parameter in model.parameters())


def test_a_stock_segmentor_does_not_take_hssn_nodes_for_classes():
    model = segmentor('FCNHead', 'HSSNHead', decoding=False).eval()
    with pytest.raises(ValueError, match='HSSNSegmentor'):
        model.predict(*batch())


def test_hssn_joins_sliding_windows_before_it_scores_paths():
    model = segmentor(
        'FCNHead', 'HSSNHead', dict(mode='slide', crop_size=(64, 64), stride=(64, 32))
    )
    model.eval().decode_head.conv_seg.weight.data.normal_()
    images, samples = batch((64, 96))
    with torch.no_grad():
        prediction = model.predict(images, samples)[0]
        left, right = (
            model.encode_decode(images[..., start : start + 64], [{'img_shape': (64, 64)}])[0]
            for start in (0, 32)
        )
    overlap = (left[..., 32:] + right[..., :32]) / 2
    torch.testing.assert_close(prediction.node_logits.data[..., 32:64], overlap)
    # Nodes: v x z w y | v a b w | q p
    shares = overlap.softmax(0)
    paths = shares[:5] + shares[[5, 6, 7, 8, 6]] + shares[[9, 10, 10, 9, 10]]
    torch.testing.assert_close(prediction.seg_logits.data[..., 32:64].exp(), paths)
