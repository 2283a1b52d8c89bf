"""Every command must show a model its images at the scale of its training, whatever their size."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from mmengine import Config
from mmseg.models import ResNet
from PIL import Image, ImageDraw
from torch.nn import functional

from mmseg_hyp import Predictor
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.config.options import Options
from mmseg_hyp.errors import InputError
from mmseg_hyp.ops import tiling
from mmseg_hyp.ops.antialiasing import resize_in_chunks
from mmseg_hyp.task import DataUse
from mmseg_hyp.tasks.segmentation import graph_check, graph_tiling, prediction
from mmseg_hyp.tasks.segmentation.datasets.working_size import ToWorkingResolution
from mmseg_hyp.tasks.segmentation.resolution import WorkingResolution, resolution_of
from mmseg_hyp.workflows.preparation import prepare
from tests import folders
from tests.helpers import command, results_in
from tests.test_export import CLASSES, HSSN, noise, run_onnx, save_segmentor


def write_sized(root, size, suffix='.png', mode='RGB'):
    """An own folder whose images are blocks of colour, stretched to a width and a height."""

    def write(picture, path):
        Image.fromarray(picture).resize(size, Image.Resampling.NEAREST).save(path)

    def image(ids, path):
        write(np.asarray(Image.fromarray(folders.photo(ids)).convert(mode)), f'{path}{suffix}')

    return folders.write_folder(root, image, lambda ids, path: write(ids, f'{path}.png'), count=2)


def prepared(root, **changes):
    options = Options('train', folders.CONFIG, data_root=str(root), cfg_options=changes)
    use = DataUse(is_training=True, is_new_model=True)
    return prepare(load_config(options.config, changes), options, use)


@pytest.mark.parametrize(
    ('files', 'key', 'expected', 'words'),
    [
        (dict(size=(96, 64)), 'auto', 'resize:64', 'look like photographs'),
        (dict(size=(600, 800), suffix='.jpg'), 'auto', 'resize:512', 'to 512 pixels'),
        (dict(size=(64, 64)), 'auto', 'tile:64', 'are square'),
        (dict(size=(96, 64), suffix='.tif'), 'auto', 'tile:96', 'are TIFF files'),
        (dict(size=(96, 64), mode='L'), 'auto:48', 'tile:48', 'are grey'),
        (dict(size=(64, 64)), 'resize', 'resize:64', 'short side.'),
        (dict(size=(96, 64)), 'full', 'None', ''),
    ],
)
def test_the_training_images_decide_the_default(tmp_path, files, key, expected, words):
    preparation = prepared(write_sized(tmp_path, **files), working_resolution=key)
    assert str(resolution_of(preparation.model_spec().model)) == expected
    assert words in preparation.facts.working.explanation


@pytest.mark.parametrize(('radius', 'expected'), [(5, 'tile:512'), (60, 'resize:512')])
def test_colour_images_are_not_reduced_if_their_objects_are_small(tmp_path, radius, expected):
    mask = Image.new('L', (2400, 1800))
    for centre in np.random.default_rng(0).integers(1800, size=(40, 2)).tolist():
        ImageDraw.Draw(mask).circle(centre, radius, 1)
    for split in ('train', 'val'):
        folders.save(folders.photo(np.asarray(mask)), tmp_path / f'images/{split}/{split}.jpg')
        folders.save(mask, tmp_path / f'masks/{split}/{split}.png')
    (tmp_path / 'hierarchy.yaml').write_text('all: [medium, cell]')
    assert str(prepared(tmp_path).facts.working.resolution) == expected


def test_training_images_and_labels_are_brought_to_the_working_size(tmp_path):
    pipeline = [
        dict(type=name) for name in ('LoadImageFromFile', 'LoadAnnotations', 'PackSegInputs')
    ]
    changes = {'working_resolution': 'resize:48', 'train_dataloader.dataset.pipeline': pipeline}
    preparation = prepared(write_sized(tmp_path, (256, 192)), **changes)
    item = preparation.datasets['train'][0]
    assert np.array_equal(item['data_samples'].gt_sem_seg.data[0], folders.ids(0))
    centres = item['inputs'].flip(0).permute(1, 2, 0)[8::16, 8::16]
    assert np.array_equal(centres, folders.photo(folders.ids(0))[8::16, 8::16])
    assert preparation.config.train_dataloader.dataset.pipeline[2]['resolution']['size'] == 48
    sizes = [
        resolution_of(preparation.config.model).size_of(size)
        for size in [(400, 300), (100, 900), (6, 9)]
    ]
    assert sizes == [(64, 48), (48, 432), (24, 36)]


def test_a_pipeline_with_its_own_scale_is_left_alone(tmp_path):
    root, scale = (
        write_sized(tmp_path, (96, 64)),
        {'train_dataloader.dataset.pipeline.2.scale': (50, 50)},
    )
    assert resolution_of(prepared(root, **scale).config.model) is None
    with pytest.raises(InputError, match='has a scale of its own'):
        prepared(root, **scale, working_resolution='resize')


def test_one_tile_is_one_of_those_that_prediction_cuts():
    step = ToWorkingResolution(dict(mode='tile', size=40, tile=40), one_tile=True)
    columns = np.tile(np.arange(90, dtype=np.uint8), (45, 1))
    found = set()
    for _ in range(30):
        results = step({'img': columns[..., None], 'map': columns, 'seg_fields': ['map']})
        assert np.array_equal(results['img'][..., 0], results['map'])
        found.add((results['map'][0, 0], results['img_shape']))
    assert found == {(start, (45, 40)) for start in (0, 30, 50)}


def test_reducing_in_chunks_is_pillows_antialiasing():
    image = noise(1203, 701)
    found = resize_in_chunks(torch.from_numpy(image).permute(2, 0, 1), (100, 58))
    plane = Image.fromarray(image[..., 1].astype(np.float32))
    np.testing.assert_allclose(found[1], plane.resize((58, 100), Image.BILINEAR), atol=0.01)


@pytest.mark.parametrize('length', [*range(38, 104, 3), 50, 51, 70, 100, 333])
def test_tiles_cover_a_side_with_weights_that_sum_to_one(length):
    side, total = tiling.Tiling(length, 40), torch.zeros(length)
    for window, weights in zip(side.windows, side.weights, strict=True):
        total[window] += weights
        # No weight jumps, also not from the zero outside a tile.
        outside = torch.tensor([[window.start == 0], [window.stop == length]]).float()
        assert weights.diff(prepend=outside[0], append=outside[1]).abs().max() < 0.1001
    torch.testing.assert_close(total, torch.ones(length))
    images = torch.rand(2, 3, length, 77)
    joined = graph_tiling.join_tiles(graph_tiling.cut_tiles(images, 40), images, 40)
    torch.testing.assert_close(joined, images)


@pytest.mark.parametrize('in_file', [False, True])
def test_tiles_give_the_weighted_mean_of_their_own_predictions(tmp_path, monkeypatch, in_file):
    if in_file:
        monkeypatch.setattr(tiling, '_MAX_BYTES_IN_MEMORY', 0)
    checkpoint = save_segmentor(tmp_path / 'model.pth', padding=dict(size_divisor=16))
    image, whole = noise(70, 90), Predictor(checkpoint, 'cpu')
    rise = (np.arange(10) + 0.5) / 10
    rows = {0: [*[1] * 30, *rise[::-1]], 30: [*rise, *[1] * 30]}
    columns = {0: rows[0], 30: [*rise, *[1] * 20, *rise[::-1]], 50: [*[0] * 10, *rise, *[1] * 20]}
    expected = torch.zeros(3, 70, 90)
    for top, row_weights in rows.items():
        for left, column_weights in columns.items():
            window = np.s_[top : top + 40, left : left + 40]
            logits = prediction.predict_logits(whole, image[window]).values.chunk(slice(0, 40))
            expected[:, *window] += logits * torch.tensor(np.outer(row_weights, column_weights))
    tiled = prediction.predict_logits(Predictor(checkpoint, 'cpu', resolution='tile:40'), image)
    found = torch.cat([tiled.values.chunk(slice(top, top + 7)) for top in range(0, 70, 7)], 1)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)


def test_a_photo_is_predicted_as_its_reduced_copy_is(tmp_path):
    checkpoint, image = save_segmentor(tmp_path / 'model.pth'), noise(201, 150)
    planes = [Image.fromarray(np.float32(plane)) for plane in image.transpose(2, 0, 1)]
    small = np.dstack([plane.resize((48, 64), Image.BILINEAR) for plane in planes])
    logits = prediction.predict_logits(Predictor(checkpoint, 'cpu'), small).values
    enlarged = functional.interpolate(logits.chunk(slice(0, 64))[None], (201, 150), mode='bilinear')
    found = Predictor(checkpoint, 'cpu', resolution='resize:48')(image)
    np.testing.assert_allclose(found.confidence[0], enlarged[0].softmax(0).amax(0), atol=1e-3)


def test_a_large_prediction_is_decoded_on_demand_to_the_same_maps_and_files(tmp_path, monkeypatch):
    checkpoint = save_segmentor(tmp_path / 'model.pth', dict(HSSN, classes=CLASSES))
    predictor, image = Predictor(checkpoint, threshold=0.8, resolution='tile:40'), noise(70, 90)
    eager = predictor(image)
    eager.save(tmp_path / 'eager')
    monkeypatch.setattr(prediction, '_MAX_EAGER_PIXELS', 0)
    monkeypatch.setattr(prediction, '_MAX_PIXELS_PER_PASS', 3 * 70 * 90)
    lazy = predictor(image)
    lazy.save(tmp_path / 'lazy')
    assert not lazy._maps
    for path in (tmp_path / 'eager').iterdir():
        assert path.read_bytes() == (tmp_path / 'lazy' / path.name).read_bytes()
    for name in ('labels', 'confidence', 'entropy', 'backoff'):
        assert np.array_equal(getattr(lazy, name), getattr(eager, name))
    assert np.array_equal(Image.open(tmp_path / 'lazy/backoff_labels.png'), eager.backoff)


@pytest.fixture(scope='module')
def run(tmp_path_factory):
    """A model of 64x48 images, and a folder of larger ones that are three times as wide as high."""
    root = tmp_path_factory.mktemp('resolution')
    assert folders.train(folders.write_folder(root / 'data'), root, steps=12) == 0
    write_sized(root / 'wide', (301, 97))
    return root


@pytest.mark.usefixtures('without_report')
@pytest.mark.parametrize('request_', [None, 'tile:64', 'full'])
def test_a_test_scores_what_infer_predicts(run, tmp_path, request_):
    flags = ['--resolution', request_] if request_ else []
    data = ['--data-root', run / 'wide', '--out', tmp_path]
    arguments = [folders.CONFIG, run, '--work-dir', tmp_path, *data, *flags, *folders.NETWORK]
    if request_ == 'tile:64':  # This hook needs the full-size logits, which take another path.
        arguments.append('default_hooks.visualization.draw=True')
    assert command('test', *arguments) == 0
    assert command('infer', run, run / 'wide/images/val/0.png', '--out', tmp_path, *flags) == 0
    labels = np.asarray(Image.open(tmp_path / '0_png/L0_labels.png'))
    assert len(np.unique(labels)) > 1
    assert (labels == np.asarray(Image.open(tmp_path / '0.png'))).mean() > 0.9999
    summary = json.loads((tmp_path / '0_png/prediction.json').read_text())
    expected = {None: 'resize:48', 'full': None}.get(request_, request_)
    assert summary.get('working_resolution') == expected
    assert results_in(tmp_path)['domains']['folder'].get('working_resolution') == expected


@pytest.mark.usefixtures('without_report')
def test_large_images_get_the_same_scores_from_labels_of_8_bits(run, tmp_path, monkeypatch):
    def metrics():
        return folders.score(run, tmp_path, '--data-root', run / 'wide')['folder']['metrics']

    expected = metrics()
    monkeypatch.setattr('mmseg_hyp.tasks.segmentation.data_facts._LARGE_PIXELS', 0)
    assert metrics() == expected
    labels = prepared(run / 'wide').datasets['val'][0]['data_samples'].gt_sem_seg.data
    assert labels.dtype == torch.uint8


@pytest.mark.usefixtures('without_report')
def test_the_scales_of_tta_multiply_the_working_size(run, tmp_path, monkeypatch):
    seen, forward = set(), ResNet.forward

    def record(backbone, images):
        seen.add(tuple(images.shape[2:]))
        return forward(backbone, images)

    monkeypatch.setattr(ResNet, 'forward', record)
    folders.score(run, tmp_path, '--data-root', write_sized(tmp_path / 'data', (128, 96)), '--tta')
    assert seen == {(12 * factor, 16 * factor) for factor in range(2, 8)}


def test_a_training_logs_and_saves_its_choice(run):
    assert 'resized to 48 pixels on their short side' in next(run.glob('*/*.log')).read_text()
    saved = Config.fromfile(run / 'flat_euc_r18.py')
    assert resolution_of(saved.model) == WorkingResolution('resize', 48, 96)


def test_a_calibration_holds_for_its_own_resolution(run, tmp_path, capsys, caplog):
    out, data = tmp_path / 'model.pth', ['--data-root', run / 'data', *folders.NETWORK]
    assert command('calibrate', folders.CONFIG, run, '--resolution=tile', '--out', out, *data) == 0
    assert Predictor(out)(noise(40, 40)).summary()['working_resolution'] == 'tile:48'
    assert command('test', folders.CONFIG, out, '--resolution=resize', *data) == 1
    assert 'working resolution' in capsys.readouterr().err
    Predictor(out, resolution='full')
    assert 'fitted at another working resolution' in caplog.text


@pytest.mark.parametrize(
    ('settings', 'request_', 'message'),
    [
        ({}, 'resize', 'does not record the size'),
        ({}, 'tile:8', 'from 32 to'),
        ({}, 'half', 'auto, resize or tile'),
        (dict(pipeline=[dict(type='Resize', scale=64)]), 'tile', 'pipeline resizes'),
        (dict(test_cfg=dict(mode='slide')), 'resize:64', 'slides a window'),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(tmp_path, settings, request_, message):
    with pytest.raises(InputError, match=message):
        Predictor(save_segmentor(tmp_path / 'model.pth', **settings), resolution=request_)


def test_the_onnx_file_resizes_tiles_and_decodes_as_infer_does(tmp_path):
    request_ = 'resize:40'
    checkpoint = save_segmentor(tmp_path / 'model.pth', dict(HSSN, classes=CLASSES))
    stored = torch.load(checkpoint)
    spec = Predictor(checkpoint).spec.to_json()
    calibration = dict(temperature=1, threshold=0.9, accuracy=90)
    stored['meta']['mmseg_hyp'] = dict(format_version=2, model_spec=spec, calibration=calibration)
    torch.save(stored, checkpoint)
    assert command('export', checkpoint, '--resolution', request_) == 0
    session = onnxruntime.InferenceSession(tmp_path / 'model.onnx')
    predictor = Predictor(checkpoint, 'cpu', resolution=request_)
    for image in (noise(9, 13), noise(333, 95), noise(40, 65), noise(91, 500)):
        expected, outputs = predictor(image), run_onnx(session, image)
        np.testing.assert_allclose(outputs['confidence'], expected.confidence, atol=5e-4)
        assert (outputs['labels'] == expected.labels).mean() > 0.999
        assert (outputs['backoff'] == expected.backoff).mean() > 0.999
    assert len(np.unique(expected.backoff)) > 1
    pair = np.float32([image[::-1], image]).transpose(0, 3, 1, 2)
    (confidence,) = session.run(['confidence'], {'image': pair})
    np.testing.assert_allclose(confidence[1], outputs['confidence'], atol=1e-5)
    for name, count in (('labels', 2), ('backoff', 6)):
        wrong = {**outputs, name: (outputs[name] + 1) % count}
        assert graph_check.onnx_error(wrong, expected) > 0.01
