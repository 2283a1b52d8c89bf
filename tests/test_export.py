"""An ONNX file must give what ``Predictor`` gives, and must not replace another file."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from mmengine import ConfigDict
from mmseg.registry import MODELS, TRANSFORMS

from mmseg_hyp import Predictor
from tests.helpers import command

CLASSES = ['x', 'y', 'z']
HSSN = dict(type='HSSNHead', base='FCNHead', hierarchy={'a': ['x', 'y'], 'b': ['z']})
BACKBONE = dict(
    type='ResNet',
    depth=18,
    stem_channels=4,
    base_channels=4,
    num_stages=1,
    strides=(1,),
    dilations=(1,),
    out_indices=(0,),
)
NORMALISATION = dict(mean=[120.0, 110.0, 100.0], std=[20.0, 25.0, 30.0])


def save_model(path, model, pipeline, classes=None):
    """Save a model with random weights that are large enough to make it sensitive to its input."""
    weights = MODELS.build(ConfigDict(model)).state_dict()
    for name, value in weights.items():
        if name.endswith(('conv_seg.weight', 'conv_seg.normals', 'linear.weight')):
            value.normal_(std=2)
    config = f'model = {model}\ntest_dataloader = {dict(dataset=dict(pipeline=pipeline))}'
    meta = {'cfg': config, 'dataset_meta': {'classes': classes}}
    torch.save({'meta': meta, 'state_dict': weights}, path)
    return path


def save_segmentor(path, head=(), pipeline=(), padding=None, test_cfg=None):
    head = {'type': 'FCNHead', 'in_channels': 4, 'channels': 8, 'num_classes': 3, **dict(head)}
    model = dict(
        type='EncoderDecoder',
        data_preprocessor=dict(
            type='SegDataPreProcessor', bgr_to_rgb=True, test_cfg=padding, **NORMALISATION
        ),
        backbone=BACKBONE,
        decode_head=dict(head, num_convs=1),
        test_cfg=test_cfg or dict(mode='whole'),
    )
    return save_model(path, model, list(pipeline), CLASSES[: head['num_classes']])


def noise(height, width):
    return np.random.randint(0, 256, (height, width, 3), np.uint8)


def run_onnx(session, image):
    names = [output.name for output in session.get_outputs()]
    outputs = session.run(names, {'image': np.float32(image).transpose(2, 0, 1)[None]})
    return {name: output[0] for name, output in zip(names, outputs, strict=True)}


@pytest.mark.parametrize(
    'settings',
    [
        dict(head=dict(HSSN, classes=CLASSES), padding=dict(size=(64, 200))),
        dict(
            head=dict(num_classes=2, out_channels=1, threshold=0.3, align_corners=True),
            pipeline=[dict(type='Resize', scale_factor=0.7, keep_ratio=True)],
            padding=dict(size_divisor=32),
        ),
        dict(
            head=dict(type='HyperbolicHead', base='FCNHead', feature_map='clip'),
            pipeline=[
                dict(type='ResizeShortestEdge', scale=90, max_size=150),
                dict(type='ResizeToMultiple', size_divisor=16),
            ],
        ),
        dict(head=dict(type='CosineHead', base='FCNHead')),
    ],
    ids=['hssn', 'one channel', 'clip map', 'cosine'],
)
def test_a_segmentor_gives_the_predictors_labels_and_confidence(tmp_path, settings):
    checkpoint = save_segmentor(tmp_path / 'model.pth', **settings)
    assert command('export', checkpoint) == 0
    session = onnxruntime.InferenceSession(tmp_path / 'model.onnx')
    predictor = Predictor(checkpoint, 'cpu')
    for image in (noise(45, 75), noise(333, 95), noise(120, 120)):
        expected, outputs = predictor(image), run_onnx(session, image)
        for level, labels in enumerate(expected.labels):
            scores = outputs[f'L{level}']
            np.testing.assert_allclose(scores.max(0), expected.confidence[level], atol=2e-4)
            assert (scores.argmax(0) == labels).mean() > 0.999
            probabilities = torch.from_numpy(outputs.get(f'L{level}_probabilities', scores))
            entropy = torch.special.entr(probabilities).sum(0)
            np.testing.assert_allclose(entropy, expected.entropy[level], atol=1e-3)
    assert json.loads(session.get_modelmeta().custom_metadata_map['resize']) == []


def test_a_horizon_model_gives_the_predictors_line_on_large_images(tmp_path):
    bins = dict(low=-1, high=1)
    head = dict(type='HorizonHead', in_channels=4, alpha=bins, rho=bins, bins=20, grid=4)
    model = dict(
        type='HorizonEstimator',
        data_preprocessor=dict(type='ImgDataPreprocessor', **NORMALISATION),
        backbone=BACKBONE,
        head=dict(head, loss=dict(type='BinLoss')),
    )
    checkpoint = save_model(tmp_path / 'model.pth', model, [dict(type='SquareView', size=32)])
    (tmp_path / 'model.onnx').write_text('another model')
    assert command('export', checkpoint) == 0
    session = onnxruntime.InferenceSession(tmp_path / 'model.onnx')
    predictor = Predictor(checkpoint, 'cpu')
    for image in (noise(20, 31), noise(43, 40), noise(101, 150), noise(900, 517)):
        expected, outputs = predictor(image), run_onnx(session, image)
        np.testing.assert_allclose(outputs['probabilities'], expected.probs, atol=2e-4)
        np.testing.assert_allclose(outputs['line'], expected.line, atol=1e-3)
    assert [path.read_text() for path in tmp_path.glob('before_*/model.onnx')] == ['another model']


@pytest.mark.parametrize(
    ('settings', 'message'),
    [
        (dict(test_cfg=dict(mode='slide', crop_size=(32, 32), stride=(16, 16))), 'mode=whole'),
        (dict(pipeline=[dict(type='Resize', scale=64, interpolation='bicubic')]), 'only bilinear'),
    ],
)
def test_what_the_graph_cannot_reproduce_is_refused(tmp_path, capsys, settings, message):
    assert command('export', save_segmentor(tmp_path / 'model.pth', **settings)) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / 'model.onnx').exists()


def test_the_check_notices_a_graph_that_skips_the_resizing(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(
        'mmseg_hyp.tasks.segmentation.graph.apply_step', lambda step, images, _: images
    )
    checkpoint = save_segmentor(tmp_path / 'model.pth', pipeline=[dict(type='Resize', scale=64)])
    assert command('export', checkpoint) == 1
    assert 'differs from `infer`' in capsys.readouterr().err
    assert not (tmp_path / 'model.onnx').exists()


@pytest.mark.parametrize(
    'settings',
    [
        dict(type='Resize', scale=(96, 40)),
        dict(type='Resize', scale=(200, 72), keep_ratio=True),
        dict(type='Resize', scale_factor=(0.5, 1.3)),
        dict(type='Resize', scale_factor=0.7, keep_ratio=True),
        dict(type='ResizeShortestEdge', scale=(50, 70), max_size=110),
        dict(type='ResizeToMultiple', size_divisor=14),
    ],
)
def test_resizing_equals_the_pipeline_step(settings):
    from mmseg_hyp.tasks.segmentation.graph_resizing import apply_step

    step = TRANSFORMS.build(settings)
    for height, width in [(80, 192), (64, 64), *np.random.randint(8, 200, (30, 2))]:
        image = noise(height, width)
        found = apply_step(step, torch.from_numpy(image).permute(2, 0, 1)[None].float())
        assert np.array_equal(found[0].permute(1, 2, 0), step({'img': image})['img'])


@pytest.mark.parametrize('shape', [(32, 32), (20, 31), (43, 40), (101, 150), (900, 517)])
def test_the_square_for_prediction_equals_that_for_testing(shape):
    view = TRANSFORMS.build(dict(type='SquareView', size=32))
    sample = dict(
        img=noise(*shape), ori_shape=shape, lines=np.empty((0, 3)), img_path='', sample_idx=0
    )
    difference = view.for_prediction(sample)['inputs'].float() - view(sample)['inputs']
    assert difference.abs().max() <= 1
    assert difference.abs().mean() < 0.05


def test_outputs_never_destroy_a_file(tmp_path, caplog):
    from mmseg_hyp.checkpoints.outputs import check_outputs, write_outputs

    path = tmp_path / 'model.pth'
    for content in (b'first', b'first', b'second', b'third'):
        write_outputs({path: content})
    assert path.read_bytes() == b'third'
    backups = list(tmp_path.glob('before_*/model.pth'))
    assert sorted(backup.read_bytes() for backup in backups) == [b'first', b'second']
    assert all(str(backup) in caplog.text for backup in backups)
    with pytest.raises(ValueError, match='also an input'):
        check_outputs([path], inputs=[str(path)])
    with pytest.raises(ValueError, match='is a folder'):
        write_outputs({tmp_path: b''})
