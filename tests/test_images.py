"""Images of any depth and number of bands give the same pixels in every command."""

import cv2
import numpy as np
import onnxruntime
import pytest
import tifffile
from PIL import Image

from mmseg_hyp import Predictor
from mmseg_hyp.data.image_format import ImageFormat, ImageSummary
from mmseg_hyp.data.images import Raster, read_image
from mmseg_hyp.errors import InputError
from mmseg_hyp.workflows.check import survey
from tests.folders import CONFIG, NETWORK, ids, photo, save, score, train, write_folder
from tests.helpers import command, results_in

RANDOM = np.random.default_rng(0)
BANDS = RANDOM.integers(0, 10000, (20, 30, 8)).astype(np.uint16)


@pytest.mark.parametrize(
    ('stored', 'settings'),
    [
        (BANDS, {'photometric': 'minisblack', 'planarconfig': 'contig', 'compression': 'lzw'}),
        (BANDS, {'photometric': 'minisblack', 'planarconfig': 'contig', 'byteorder': '>'}),
        (BANDS.transpose(2, 0, 1), {'photometric': 'minisblack', 'planarconfig': 'separate'}),
        (BANDS.transpose(2, 0, 1), {'imagej': True}),
        (BANDS.transpose(2, 0, 1), {'metadata': None}),
        (BANDS.transpose(2, 0, 1), {}),
        (BANDS, {}),
    ],
)
def test_the_bands_of_a_tiff_are_found_wherever_they_are(tmp_path, stored, settings):
    tifffile.imwrite(tmp_path / 'a.tif', stored, **settings)
    assert np.array_equal(read_image(tmp_path / 'a.tif').pixels, BANDS)


@pytest.mark.parametrize('extension', ['png', 'tif'])
@pytest.mark.parametrize('bands', [1, 3])
def test_16_bits_are_kept(tmp_path, extension, bands):
    cv2.imwrite(tmp_path / f'a.{extension}', BANDS[..., :bands][..., ::-1])
    assert np.array_equal(read_image(tmp_path / f'a.{extension}').pixels, BANDS[..., :bands])


@pytest.mark.parametrize('orientation', range(1, 9))
@pytest.mark.parametrize('extension', ['jpg', 'png', 'tif'])
def test_8_bit_images_give_the_pixels_of_opencv(tmp_path, extension, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    save(np.uint8(BANDS[..., :3] // 40), path := tmp_path / f'a.{extension}', exif=exif)
    expected = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    assert np.array_equal(ImageFormat().read(path), expected)


def test_no_data_and_dead_pixels_do_not_set_the_range():
    values = RANDOM.uniform(0, 1, (100, 100, 1)).astype(np.float32)
    values[:30], values[50, 50], values[60, 60], values[70, 70] = -9999, 500, 900, np.nan
    values[30:40] = -32768
    image_format = ImageFormat.fit([ImageSummary.of(Raster(values))])
    assert image_format.low + image_format.high == pytest.approx((0,) * 3 + (1,) * 3, abs=0.01)
    assert np.isfinite(image_format.convert(Raster(values))).all()


def test_an_alpha_band_is_data_only_if_it_varies(tmp_path):
    def bands(last):
        tifffile.imwrite(tmp_path / 'a.tif', np.uint8(np.dstack([BANDS[..., :3] // 40, last])))
        return ImageFormat.fit([ImageSummary.of(read_image(tmp_path / 'a.tif'))]).bands

    assert (bands(BANDS[..., 3] // 40), bands(255 * (BANDS[..., 3] > 100))) == (4, 3)


def scan(mask, path):
    noise = RANDOM.normal(0, 10, mask.shape)
    save(np.uint16(1040 + 100.0 * mask + noise), path.with_suffix('.png'))


def reflectances(mask, path):
    """Only the last of eight bands tells the class."""
    bands = RANDOM.normal(0.3, 0.01, (*mask.shape, 8)).astype(np.float32)
    bands[..., 7] += 0.1 * mask
    tifffile.imwrite(
        path.with_suffix('.tif'), bands, photometric='minisblack', planarconfig='contig'
    )


@pytest.mark.parametrize('image', [scan, reflectances])
def test_training_testing_prediction_and_onnx_see_the_same_values(tmp_path, image, capsys):
    root, run = write_folder(tmp_path / 'data', image, classes=2), tmp_path / 'run'
    assert train(root, run, '--fp32', steps=40) == 0
    accuracy = score(run, run, '--data-root', root)['folder']['metrics']['L0/aAcc']
    assert accuracy > 90

    predictor, files = Predictor(run), sorted((root / 'images/val').iterdir())
    results = [predictor(file) for file in files]
    hits = [result.labels[0] == ids(100 + number, 2) for number, result in enumerate(results)]
    assert 100 * np.mean(hits) == pytest.approx(accuracy)

    raw = tifffile.imread(files[0]) if image is reflectances else np.array(Image.open(files[0]))
    assert np.array_equal(predictor(raw).confidence, results[0].confidence)
    assert command('export', run, '--out', tmp_path / 'model.onnx') == 0
    raw = raw if raw.ndim == 3 else np.dstack([raw] * 3)
    session = onnxruntime.InferenceSession(tmp_path / 'model.onnx')
    (scores,) = session.run(['L0'], {'image': np.float32(raw).transpose(2, 0, 1)[None]})
    assert abs(scores[0].max(0) - results[0].confidence[0]).max() < 1e-3
    found = score(tmp_path / 'model.onnx', tmp_path / 'onnx', '--data-root', root)['folder']
    assert found['metrics'] == pytest.approx(
        results_in(run)['domains']['folder']['metrics'], abs=0.02
    )

    photos = write_folder(tmp_path / 'photos', classes=2)
    assert command('infer', run, photos / 'images/val/0.png', '--out', tmp_path) == 1
    assert command('test', CONFIG, run, '--data-root', photos, *NETWORK) == 1
    assert capsys.readouterr().err.count('val/0.png has ') == 2


def test_a_narrow_16_bit_image_is_not_taken_for_an_8_bit_one(tmp_path, trained):
    root = write_folder(tmp_path)
    scan(ids(0), root / 'images/train/1')
    (problem,) = survey('folder', root, 'train').problems
    assert 'train/1.png has uint16 values from' in problem
    with pytest.raises(ValueError, match='the model takes 8-bit images'):
        Predictor(trained)(root / 'images/train/1.png')


def test_a_damaged_tiff_is_named(tmp_path):
    root = write_folder(tmp_path, lambda mask, path: save(photo(mask), path.with_suffix('.tif')))
    path = root / 'images/train/0.tif'
    path.write_bytes(path.read_bytes()[:4000])
    (problem,) = survey('folder', root, 'train').problems
    assert f'{path} is cut short' in problem


@pytest.mark.parametrize('settings', [{}, {'progressive': True}, {'keep_rgb': True}])
def test_a_jpeg_has_pillows_pixels_and_is_refused_if_truncated(tmp_path, settings):
    path, pixels = tmp_path / 'a.jpg', np.random.default_rng(0).integers(256, size=(37, 53, 3))
    Image.fromarray(pixels.astype(np.uint8)).save(path, **settings)
    content, expected = path.read_bytes(), np.asarray(Image.open(path))
    for ending in (b'', b'what a phone appends'):
        path.write_bytes(content + ending)
        assert np.array_equal(ImageFormat().read(path), expected)
    for damaged in (content[:-200], content[:300] + content[-2:]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r'a\.jpg'):
            ImageFormat().read(path)
