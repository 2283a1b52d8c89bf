"""``test`` must score an ONNX file, ours or anyone's, as it scores the model that is in it."""

import json

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, quantize_dynamic, quantize_static
from torch.nn import functional

from mmseg_hyp import Predictor, evaluate
from mmseg_hyp.reporting.results import load_runs
from tests.folders import CONFIG, NETWORK, ids, photo, score, train, write_folder
from tests.helpers import NARROW, TINY, command, options, results_in

pytestmark = pytest.mark.usefixtures('without_report')
MEAN, STD = [120.0, 60.0, 30.0], [70.0, 50.0, 90.0]
NORMALISATION = ['--mean', *MEAN, '--std', *STD]
#: A convolution with a stride of 2 that finds red apples and green pears in normalised RGB.
WEIGHTS = torch.tensor([[-0.4, -0.3, 0.1], [0.5, -0.1, 0.0], [-0.1, 0.2, -0.2]])[..., None, None]
WEIGHTS = WEIGHTS * torch.linspace(0.1, 0.5, 9).view(3, 3)
NO_WORKERS = options(test_dataloader__num_workers=0)


@pytest.fixture(scope='module')
def fruit(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp('fruit'))


@pytest.fixture(autouse=True)
def _unchecked_exports(monkeypatch):
    """The scores are the check here, and ``test_export.py`` covers that of the command."""
    monkeypatch.setattr('mmseg_hyp.workflows.export.verify', lambda *_: {})


def reference(images, weights=WEIGHTS):
    normalised = (images - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)
    return functional.conv2d(normalised, weights, stride=2, padding=1)


def write_onnx(path, shape=('n', 3, 'h', 'w'), dtype='FLOAT', weights=WEIGHTS, after=(), inputs=1):
    """Write the convolution with ONNX's own tools, and the operators of ``after`` behind it."""
    steps = [('Cast', dict(to=TensorProto.FLOAT))]
    if shape[-1] == 3:
        steps.append(('Transpose', dict(perm=[0, 3, 1, 2])))
    steps += [('Conv', dict(strides=[2, 2], pads=[1] * 4)), *after]
    nodes = [
        helper.make_node(
            kind, [f'x{index}', *(['w'] if kind == 'Conv' else [])], [f'x{index + 1}'], **settings
        )
        for index, (kind, settings) in enumerate(steps)
    ]
    names = ['x0', 'other'][:inputs]
    graph = helper.make_graph(
        nodes,
        'model',
        [helper.make_tensor_value_info(name, getattr(TensorProto, dtype), shape) for name in names],
        [helper.make_empty_tensor_value_info(f'x{len(steps)}')],
        [numpy_helper.from_array(weights.contiguous().numpy(), 'w')],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid('', 18)], ir_version=9)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


def run_test(*arguments, out):
    assert command('test', *arguments, '--work-dir', out, *NO_WORKERS) == 0
    return results_in(out)


def metrics(results):
    (entry,) = results['domains'].values()
    return entry['metrics']


def assert_scores_as(model, file, root, *flags, tolerance=1e-3, without=(), **settings):
    found = run_test(file, '--domains', f'a={root}', *flags, out=file.parent / 'out')
    expected = evaluate(model, f'a={root}', **settings)
    found, expected = (
        {key: value for key, value in metrics(results).items() if not key.endswith(without)}
        for results in (found, expected)
    )
    assert found == pytest.approx(expected, abs=tolerance)


def test_one_model_has_the_same_results_in_test_evaluate_and_onnx(trained, streets, tmp_path):
    domain, file = f'cityscapes={streets}', tmp_path / 'model.onnx'
    assert command('export', trained, '--out', file) == 0
    expected = run_test(TINY, trained, '--domains', domain, out=tmp_path / 'test')
    segmentor = Predictor(trained, 'cpu').model

    def function(images):
        batch = segmentor.data_preprocessor({'inputs': list(images.flip(1))})
        return segmentor(batch['inputs'], mode='tensor')

    assert 5 < metrics(expected)['L0/mIoU'] < 95
    for found in (
        evaluate(function, domain),
        run_test(file, '--domains', domain, out=tmp_path / 'alone'),
        run_test(TINY, '--data-root', streets, file, out=tmp_path / 'with config'),
    ):
        assert metrics(found) == pytest.approx(metrics(expected), abs=0.01)
        assert found['scores'] == expected['scores']
        entry, expected_entry = found['domains']['cityscapes'], expected['domains']['cityscapes']
        assert entry.keys() == expected_entry.keys()
        for name, level in expected_entry['levels'].items():
            difference = np.subtract(entry['levels'][name]['confusion'], level['confusion'])
            assert abs(difference).sum() < 1e-4 * np.sum(level['confusion'])
    assert load_runs([tmp_path / 'alone'])[0].name == 'model (ONNX)'

    quantize_dynamic(file, tmp_path / 'int8.onnx')
    quantised = run_test(tmp_path / 'int8.onnx', '--domains', domain, out=tmp_path / 'int8')
    assert 0 < abs(metrics(quantised)['L0/aAcc'] - metrics(expected)['L0/aAcc']) < 5


def test_our_own_export_needs_no_flags(tmp_path, capsys):
    """The model is HSSN, calibrated, resizes its images, and was trained on ids since reordered."""
    root, run = write_folder(tmp_path / 'data', count=4), tmp_path / 'run'
    config = tmp_path / 'config.py'
    config.write_text(
        f'_base_ = {str(TINY.parents[1] / "own/hssn_r18.py")!r}\n'
        "steps = [dict(type='Resize', scale_factor=0.75, keep_ratio=True)]\n"
        'steps = _base_.test_pipeline[:1] + steps + _base_.test_pipeline[1:]\n'
        'test_dataloader = dict(dataset=dict(pipeline=steps))\n'
    )
    assert train(root, run, '--fp32', steps=10, config=config) == 0
    checkpoint, file, data = tmp_path / 'model.pth', tmp_path / 'model.onnx', ['--data-root', root]
    flags = [*data, '--accuracy', 95, '--confidence', 0, '--out', checkpoint, *NETWORK]
    assert command('calibrate', config, run, *flags) == 0
    assert command('export', checkpoint) == 0
    assert str(tmp_path).encode() not in file.read_bytes()

    moved = root.rename(tmp_path / 'moved')
    (moved / 'hierarchy.yaml').write_text('fruit: [pear, apple]\nrest: [background]\n')
    domains = ['--domains', f'a={moved}']
    expected = score(checkpoint, tmp_path / 'test', *domains, config=config)['a']
    for arguments in ([file], [config, file]):
        found = run_test(*arguments, *domains, out=tmp_path / 'out')['domains']['a']
        assert found['images'] == found['left_out']['images_used_for_calibration'] == 2
        assert found['metrics'] == pytest.approx(expected['metrics'], abs=0.05)
        assert found['backoff']['accuracy'] == pytest.approx(
            expected['backoff']['accuracy'], abs=0.05
        )

    assert command('test', file, *domains, '--bgr') == 1
    assert 'own preprocessing and classes: leave out --bgr' in capsys.readouterr().err


@pytest.mark.parametrize(
    ('settings', 'flags', 'tolerance'),
    [
        ({}, [], 1e-3),
        (dict(shape=(4, 3, 48, 64), dtype='DOUBLE'), [], 1e-3),
        (dict(dtype='FLOAT16'), [], 0.1),
        (dict(shape=('n', 'h', 'w', 3), after=[('Transpose', dict(perm=[0, 2, 3, 1]))]), [], 1e-3),
        (dict(after=[('Softmax', dict(axis=1))]), ['--probabilities'], 1e-3),
        (dict(weights=WEIGHTS[[2, 0, 1]]), ['--classes', 'pear', 'background', 'apple'], 1e-3),
        (
            dict(weights=WEIGHTS.flip(1)),
            ['--bgr', '--mean', *MEAN[::-1], '--std', *STD[::-1]],
            1e-3,
        ),
    ],
    ids=['plain', 'fixed batch', 'half', 'channels last', 'probabilities', 'classes', 'bgr'],
)
def test_a_file_from_elsewhere_scores_as_its_model(fruit, tmp_path, settings, flags, tolerance):
    file = write_onnx(tmp_path / 'model.onnx', **settings)
    assert_scores_as(reference, file, fruit, *NORMALISATION, *flags, tolerance=tolerance)


def test_images_are_resized_to_a_fixed_input_or_padded(fruit, tmp_path):
    def halved(images):  # The blocks are 16 pixels wide, so no pixel mixes two of them.
        return functional.interpolate(reference(images[..., ::2, ::2]), (24, 32), mode='bilinear')

    file = write_onnx(tmp_path / 'fixed.onnx', (1, 3, 24, 32))
    assert_scores_as(halved, file, fruit, *NORMALISATION)
    file = write_onnx(tmp_path / 'free.onnx')
    assert_scores_as(reference, file, fruit, *NORMALISATION, '--size-divisor', 25, size_divisor=25)


def test_bytes_and_grey_images_are_given_as_the_file_asks(fruit, tmp_path):
    def of_bytes(images):
        return functional.conv2d(images, WEIGHTS / 99, stride=2, padding=1)

    file = write_onnx(tmp_path / 'bytes.onnx', dtype='UINT8', weights=WEIGHTS / 99)
    assert_scores_as(of_bytes, file, fruit)
    luma = torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)
    file = write_onnx(tmp_path / 'grey.onnx', ('n', 1, 'h', 'w'), weights=WEIGHTS[:, :1])
    assert_scores_as(
        lambda images: functional.conv2d(images / 99, WEIGHTS[:, :1] * luma, stride=2, padding=1),
        *(file, fruit, '--std', 99),
    )


def test_one_output_is_the_second_of_two_classes(tmp_path):
    root = write_folder(tmp_path / 'data', classes=2, tree='[background, apple]')

    def binary(images):
        return reference(images, torch.stack([0 * WEIGHTS[1], WEIGHTS[1]]))

    file = write_onnx(tmp_path / 'logit.onnx', weights=WEIGHTS[1:2])
    assert_scores_as(binary, file, root, *NORMALISATION)
    file = write_onnx(tmp_path / 'sigmoid.onnx', weights=WEIGHTS[1:2], after=[('Sigmoid', {})])
    assert_scores_as(binary, file, root, *NORMALISATION, '--probabilities')
    assert command('test', file, '--domains', f'a={root}', '--work-dir', tmp_path, *NO_WORKERS) == 1


def test_an_hssn_file_with_its_classes_in_a_text_file(fruit, tmp_path):
    weights = torch.cat([WEIGHTS, WEIGHTS[:1], WEIGHTS[1:].mean(0, keepdim=True)])
    file = write_onnx(tmp_path / 'model.onnx', weights=weights[[2, 0, 1, 4, 3]])
    (tmp_path / 'classes.txt').write_bytes(b'\xef\xbb\xbfpear\r\nBackground \r\n\r\napple')
    flags = [*NORMALISATION, '--hssn', '--classes', tmp_path / 'classes.txt']
    assert_scores_as(lambda images: reference(images, weights), file, fruit, *flags, hssn=True)


def test_quantised_probabilities_may_be_zero(fruit, tmp_path):
    class Images(CalibrationDataReader):
        batches = iter([(photo(ids(0)) - np.float32(MEAN)) / np.float32(STD)])

        def get_next(self):
            return next(({'x0': image.transpose(2, 0, 1)[None]} for image in self.batches), None)

    after = [('Softmax', dict(axis=1))]
    file = write_onnx(tmp_path / 'float.onnx', weights=4 * WEIGHTS, after=after)
    quantize_static(file, tmp_path / 'int8.onnx', Images())
    arguments = (tmp_path / 'int8.onnx', fruit, *NORMALISATION, '--probabilities')
    # Quantising changes which few pixels are wrong, and so the precision of finding them.
    assert_scores_as(lambda images: 4 * reference(images), *arguments, tolerance=3, without='AUPR')


def test_a_config_gives_the_data_and_other_metrics(fruit, tmp_path, monkeypatch):
    config = tmp_path / 'config.py'
    config.write_text(
        f'_base_ = {str(TINY.parents[2] / CONFIG)!r}\n'
        "test_evaluator = dict(_delete_=True, metrics=[dict(type='IoUMetric')])\n"
    )
    file = write_onnx(tmp_path / 'model.onnx')
    monkeypatch.chdir(tmp_path)
    flags = ['--data-root', fruit, '--hierarchy', fruit / 'hierarchy.yaml', '--show-dir', 'shown']
    assert command('test', config, file, *flags, *NORMALISATION, *NO_WORKERS) == 0
    results = results_in(tmp_path / 'work_dirs/model_onnx')
    assert metrics(results)['mIoU'] == pytest.approx(metrics(results)['L0/mIoU'], abs=0.01)
    assert results['onnx_flags'] == {'--mean': MEAN, '--std': STD}
    assert len(list(tmp_path.glob('shown/*.png'))) == 3


@pytest.mark.parametrize(
    ('settings', 'flags', 'message'),
    [
        ({}, ['--std', 0.229, 0.224, 0.225], 'multiply both by 255'),
        ({}, ['--mean', 1, 2], '--mean takes one number, or one for each'),
        ({}, ['--probabilities'], 'leave out --probabilities'),
        ({}, ['--tta'], 'leave out --tta'),
        ({}, ['--data-root', 'data'], 'name the data with --domains'),
        ({}, ['--classes', 'a,b,c'], 'names with spaces between them'),
        ({}, ['--classes', 'background', 'apple'], "no output for 'pear'"),
        (dict(after=[('Softmax', dict(axis=1))]), [], 'give --probabilities'),
        (dict(after=[('ArgMax', dict(axis=1))]), [], 'from before the argmax'),
        (dict(after=[('SpaceToDepth', dict(blocksize=5))]), [], 'give --size-divisor'),
        (dict(weights=WEIGHTS.repeat(2, 1, 1, 1)), [], "name the model's classes with --classes"),
        (dict(inputs=2), [], 'export it with one input'),
        (dict(shape=(1, 3, 48, 'w')), [], 'both sides fixed'),
        (dict(shape=(1, 3, 48, 64)), ['--size-divisor', 32], 'leave out --size-divisor'),
        (dict(dtype='INT8'), [], 'with a float or uint8 input'),
        (dict(dtype='UINT8'), ['--std', 255], 'leave out --mean and --std'),
    ],
)
def test_what_cannot_be_scored_is_refused(fruit, tmp_path, capsys, settings, flags, message):
    file = write_onnx(tmp_path / 'model.onnx', **settings)
    common = ['--domains', f'a={fruit}', '--work-dir', tmp_path, *NO_WORKERS]
    assert command('test', file, *common, *flags) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / 'results.json').exists()


def test_a_wrong_file_is_refused(fruit, tmp_path, capsys):
    file = write_onnx(tmp_path / 'model.onnx')
    (tmp_path / 'short.onnx').write_bytes(file.read_bytes()[:200])
    earlier = onnx.load(file)
    helper.set_model_props(earlier, {'mmseg_hyp': json.dumps('0.2.0')})
    onnx.save(earlier, tmp_path / 'earlier.onnx')
    for arguments, message in (
        ([tmp_path / 'none.onnx'], 'there is no ONNX file'),
        ([tmp_path / 'short.onnx'], 'may be cut short'),
        ([tmp_path / 'earlier.onnx'], 'export the checkpoint again'),
        ([NARROW, file], 'is for stereo'),
        (['model.pth'], 'give a config and then a checkpoint'),
        ([TINY, 'model.pth', '--bgr'], 'leave out --bgr'),
    ):
        assert command('test', *arguments, '--domains', f'a={fruit}') == 1
        assert message in capsys.readouterr().err
