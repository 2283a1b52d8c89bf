import json
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from mmseg.apis import inference_model, init_model
from mmseg.registry import MODELS
from PIL import Image

from mmseg_hyp import Predictor, rbc
from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.checkpoints.reading import read_checkpoint
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.evaluation.backoff import BackoffCounts, back_off
from mmseg_hyp.evaluation.temperature import LogitSample, fit_temperature
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.ops.reservoir import Reservoir
from mmseg_hyp.rbc.stereo import read_disparity
from mmseg_hyp.tasks.horizon.datasets import Lines
from mmseg_hyp.tasks.segmentation.graph import _AdaptivePool
from mmseg_hyp.tasks.stereo.scenes import generate_pair
from tests.helpers import NARROW, REPOSITORY, TINY, command, options, results_in

LINES = REPOSITORY / 'configs/horizon/lines_small.py'
FEW_LINES = options(**{f'{p}_dataloader__dataset__count': 40 for p in ('train', 'val', 'test')})


@pytest.fixture(scope='module')
def photo(streets):
    return next(streets.glob('leftImg8bit/val/*/*.png'))


@pytest.fixture(scope='module')
def horizon(tmp_path_factory):
    folder = tmp_path_factory.mktemp('horizon')
    flags = ['--work-dir', folder, *FEW_LINES, 'train_cfg.max_epochs=12', 'randomness.seed=0']
    assert command('train', LINES, *flags) == 0
    return folder / 'epoch_12.pth'


def test_a_reservoir_samples_evenly():
    reservoir = Reservoir(2000)
    for start in range(0, 100_000, 5000):
        values = torch.arange(start, start + 5000)
        reservoir.offer(values, -values, where=values % 2 == 0)
    values, negated = reservoir.rows()
    assert (len(values.unique()), reservoir.offered) == (2000, 50_000)
    assert values.equal(-negated) and not (values % 2).any()
    assert (values // 25_000).bincount().tolist() == pytest.approx([500] * 4, abs=70)


@pytest.mark.parametrize('normalisation', ['softmax', 'softplus'])
def test_a_known_temperature_is_found(normalisation):
    logits = 3 * torch.randn(40_000, 6)
    labels = rbc.normalise(logits, normalisation).multinomial(1)[:, 0]
    sample = LogitSample(2.5 * logits, labels, normalisation=normalisation)
    assert fit_temperature({'': sample}) == pytest.approx(2.5, rel=0.05)
    before, after = sample.scores(1)[0], sample.scores(2.5)[0]
    assert after['ECE'] < 1 < before['ECE']
    assert after['NLL'] == pytest.approx(sample.total_nll(2.5) / 40_000, rel=1e-5)


def test_back_off_counts_equal_a_loop_over_the_answers():
    tree = Hierarchy.load(
        {'thing': {'vehicle': ['car', 'bus'], 'x': ['y']}, 'stuff': ['sky', 'sea']}
    )
    logits = 2 * torch.randn(500, 5)
    labels = logits.softmax(1).multinomial(1)[:, 0]
    (tile,) = LogitSample(logits, labels, tree).chunks(1)
    counts = BackoffCounts.of(tile)
    nodes = [(level, node) for level, size in enumerate(tree.sizes) for node in range(size)]
    for threshold in (0.0, 0.4, 0.75, 0.95):
        hits, depths = [], []
        for answer, label in zip(back_off(tile.probabilities, threshold), labels, strict=True):
            level, node = [*nodes, (3, 0)][answer]
            hits.append(level == 3 or tree.ancestors[level][label] == node)
            depths.append(1 - level / 3)
        expected = [threshold, 100 * np.mean(hits), 100 * np.mean(depths)]
        assert [*counts.at(threshold).values()] == pytest.approx(expected)
    threshold = counts.threshold_for(90)
    assert counts.at(threshold - 0.001)['accuracy'] < 90 <= counts.at(threshold)['accuracy']


def test_a_calibrated_checkpoint_divides_the_logits_for_every_tool(
    trained, streets, photo, tmp_path
):
    out = tmp_path / 'new.pth'
    assert command('calibrate', TINY, trained, '--data-root', streets, '--out', out) == 0
    temperature = Predictor(out).calibration['temperature']
    assert abs(temperature - 1) > 0.02
    before, after = (
        inference_model(init_model(TINY, str(file), device='cpu'), str(photo)).seg_logits.data
        for file in (trained, out)
    )
    torch.testing.assert_close(after, before / temperature, atol=1e-4, rtol=1e-4)
    result = Predictor(out)(photo)
    np.testing.assert_allclose(result.confidence[0], after.softmax(0).amax(0), atol=1e-4)
    np.testing.assert_allclose(result.entropy[0], rbc.entropy(after.softmax(0), 0), atol=1e-4)

    assert command('calibrate', TINY, out, '--data-root', streets) == 0
    again = Predictor(tmp_path / 'new_calibrated.pth').calibration['temperature']
    assert again == pytest.approx(temperature, rel=0.01)


def test_a_stereo_head_is_calibrated_too(stereo_checkpoint, tmp_path, capsys):
    flags = ['--out', tmp_path / 'new.pth', *options(val_dataloader__dataset__count=2)]
    assert command('calibrate', NARROW, stereo_checkpoint, *flags) == 0
    assert 'disparity' in capsys.readouterr().out
    old, new = Predictor(stereo_checkpoint, 'cpu'), Predictor(tmp_path / 'new.pth', 'cpu')
    inputs = 255 * torch.rand(1, 2, 3, 32, 64)
    before, after = (own.model(inputs)[-1][0] for own in (old, new))
    torch.testing.assert_close(after * new.calibration['temperature'], before, atol=1e-3, rtol=1e-3)


def test_a_folder_goes_on_past_a_bad_image_and_overwrites_nothing(trained, photo, tmp_path, capsys):
    image = Image.open(photo)
    for name, width in (('a/x.png', 30), ('b/x.png', 40), ('b/x.JPG', 50), ('later/x.png', 60)):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        image.crop((0, 0, width, 33)).save(tmp_path / name)
    (tmp_path / 'a/cut.png').write_bytes(photo.read_bytes()[:200])
    out = tmp_path / 'a/out'
    for _ in range(2):
        assert command('infer', trained, tmp_path / 'a', tmp_path / 'b', '--out', out) == 1
        assert 'cut.png is cut short' in capsys.readouterr().err
    for folder in ('later', 'b'):
        assert command('infer', trained, tmp_path / folder / 'x.png', '--out', out / 'a') == 0
    widths = {
        path.parent.relative_to(out).as_posix(): Image.open(path).width
        for path in out.rglob('L1_labels.png')
    }
    assert widths == {'a/x_png': 30, 'b/x_png': 40, 'b/x_JPG': 50, 'a/x_png_2': 60, 'a/x_png_3': 40}


def test_a_photo_is_turned_upright_and_any_mode_is_read(trained, photo, tmp_path):
    predictor, grey = Predictor(trained), Image.open(photo).convert('L')
    exif = Image.Exif()
    exif[0x0112] = 6
    grey.rotate(90, expand=True).save(tmp_path / 'turned.png', exif=exif)
    grey.convert('RGBA').save(tmp_path / 'alpha.png')
    Image.fromarray(np.uint16(grey) * 257).save(tmp_path / 'deep.png')
    Image.fromarray((np.uint16(grey) * 257).astype('>u2')).save(tmp_path / 'big_endian.tif')
    expected = predictor(np.asarray(grey.convert('RGB'))).labels
    for path in tmp_path.iterdir():
        assert np.array_equal(predictor(path).labels, expected), path


@pytest.mark.parametrize('stored_as', ['model_spec', 'config'])
@pytest.mark.parametrize(
    'change',
    [
        {'type': 'planted.Thing'},
        {'type': 'planted'},
        {'norm_cfg': {'type': 'planted.Thing'}},
        {'_scope_': 'planted'},
    ],
)
def test_opening_a_checkpoint_imports_nothing(trained, tmp_path, monkeypatch, stored_as, change):
    (tmp_path / 'planted.py').write_text('class Thing: ...')
    monkeypatch.syspath_prepend(tmp_path)
    checkpoint = read_checkpoint(trained)
    metadata = checkpoint['meta']['mmseg_hyp']
    spec = vars(ModelSpec.from_json(metadata.pop('model_spec')))
    spec['model']['backbone'].update(change)
    if stored_as == 'model_spec':
        metadata['model_spec'] = json.dumps(spec)
    lines = [
        "custom_imports = dict(imports=['planted'])",
        'import planted',
        f'model = {spec["model"]}',
    ]
    checkpoint['meta']['cfg'] = '\n'.join(lines)
    torch.save(checkpoint, tmp_path / 'foreign.pth')
    if '_scope_' in change:
        assert Predictor(tmp_path / 'foreign.pth').hierarchy.sizes == (19, 7)
    else:
        with pytest.raises(ValueError, match='not a registered part'):
            Predictor(tmp_path / 'foreign.pth')
    assert 'planted' not in sys.modules


def test_stereo_folders_give_disparities_and_chosen_pixels(stereo_checkpoint, tmp_path):
    views, _ = generate_pair([1], (35, 70), 30)
    for side, view in zip(('left', 'right'), views, strict=True):
        (tmp_path / side).mkdir()
        Image.fromarray(view).save(tmp_path / side / 'a.png')
    flags = ['--right', tmp_path / 'right', '--pixels', '60,3', '--out', tmp_path]
    assert command('infer', stereo_checkpoint, tmp_path / 'left', *flags) == 0
    result = Predictor(stereo_checkpoint)(*views)
    assert np.array_equal(read_disparity(tmp_path / 'a_png/disparity.pfm'), result.disparity)
    (pixel,) = json.loads((tmp_path / 'a_png/prediction.json').read_text())['pixels']
    mode = pixel['disparities'][np.argmax(pixel['probabilities'])]
    assert mode == pytest.approx(result.disparity[3, 60], abs=1e-3)
    with pytest.raises(ValueError, match='70x35 and 69x35'):
        Predictor(stereo_checkpoint)(views[0], views[1][:, 1:])


def test_a_horizon_is_the_same_in_test_infer_and_onnx(horizon, tmp_path):
    flags = ['--out', tmp_path, '--work-dir', tmp_path, *FEW_LINES]
    assert command('test', LINES, horizon, *flags, 'test_dataloader.dataset.size=(64,90)') == 0
    assert results_in(tmp_path)['calibration'] is None
    tested = np.loadtxt(tmp_path / 'horizons.csv', delimiter=',', skiprows=1, usecols=(1, 2))[0]
    pixels = Lines('test', (64, 90), count=40).pixels(0)
    Image.fromarray(pixels).save(tmp_path / 'line.png')
    assert command('infer', horizon, tmp_path / 'line.png', '--out', tmp_path) == 0
    saved = json.loads((tmp_path / 'line_png/prediction.json').read_text())
    assert [saved[name]['value'] for name in ('alpha', 'rho')] == pytest.approx(tested)

    assert command('export', horizon, '--out', tmp_path / 'h.onnx') == 0
    session = onnxruntime.InferenceSession(tmp_path / 'h.onnx')
    probs, line = session.run(None, {'image': np.float32(pixels).transpose(2, 0, 1)[None]})
    np.testing.assert_allclose(probs[0, 1], saved['rho']['probabilities'], atol=1e-4)
    np.testing.assert_allclose(line[0], tested, atol=1e-4)


def test_a_pooling_hssn_head_exports_for_any_size(tmp_path):
    head = dict(type='HSSNHead', base='PSPHead', in_channels=4, channels=4, num_classes=3)
    head.update(
        hierarchy={'a': ['x', 'y'], 'b': ['z']}, classes=['x', 'y', 'z'], pool_scales=(1, 3)
    )
    settings = load_config(REPOSITORY / 'tests/stored/format1.py').to_dict()['model']
    settings['decode_head'] = head
    settings['data_preprocessor']['test_cfg'] = {'size_divisor': 32}
    weights = MODELS.build(
        load_config(TINY, {'model': {**settings, '_delete_': True}}).model
    ).state_dict()
    meta = {'cfg': f'model = {settings}', 'dataset_meta': {'classes': head['classes']}}
    torch.save({'meta': meta, 'state_dict': weights}, tmp_path / 'm.pth')
    assert command('export', tmp_path / 'm.pth') == 0
    content = (tmp_path / 'm.onnx').read_bytes()
    found = onnxruntime.InferenceSession(content).run(None, {'image': np.ones((3, 3, 17, 64), 'f')})
    assert [own.shape for own in found] == [(3, nodes, 17, 64) for nodes in (3, 2, 3, 2, 5, 2, 2)]
    assert str(REPOSITORY).encode() not in content


@pytest.mark.parametrize('size', [(2, 5), (13, 6), (17, 40)])
def test_pooling_by_matrices_equals_torchs(size):
    features = torch.randn(2, 3, *size)
    torch.testing.assert_close(_AdaptivePool(6)(features), torch.nn.AdaptiveAvgPool2d(6)(features))


def test_a_model_spec_keeps_tuples_and_lists_apart():
    spec = ModelSpec('task', {'a': (1, [2, (3,)])}, [{'scale': (4, 5)}], [['x']], [[0, 0, 0]])
    assert ModelSpec.from_json(spec.to_json()) == spec


def test_a_threshold_belongs_to_the_tree_in_the_checkpoint(trained, streets, photo, tmp_path):
    shuffled = Hierarchy.load('cityscapes').shuffled(1)
    shuffled.save(tmp_path / 'tree.yaml')
    flags = ['--data-root', streets, '--accuracy', 90, '--confidence', 0, '--out']
    assert (
        command(
            'calibrate',
            TINY,
            trained,
            '--hierarchy',
            tmp_path / 'tree.yaml',
            *flags,
            tmp_path / 'a.pth',
        )
        == 0
    )
    assert command('calibrate', TINY, tmp_path / 'a.pth', *flags, tmp_path / 'b.pth') == 0
    assert Predictor(tmp_path / 'b.pth').hierarchy == shuffled
    assert command('test', TINY, tmp_path / 'b.pth', *flags[:2], '--work-dir', tmp_path) == 0
    assert 'backoff' not in results_in(tmp_path)['domains']['cityscapes']
    for tree, expected in ((None, 2), ('cityscapes', 0)):
        Predictor(tmp_path / 'b.pth', hierarchy=tree)(photo).save(tmp_path)
        assert len([*tmp_path.glob('backoff_*')]) == expected
