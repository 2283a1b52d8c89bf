"""Corruptions, against other libraries and against copies of the images that are written first."""

import re
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageEnhance
from scipy import ndimage

from mmseg_hyp import evaluate
from mmseg_hyp.data.corruptions import NAMES, SEVERITIES, Corruption, parse_corruptions
from mmseg_hyp.errors import InputError
from tests.folders import photo, save, score, train, write_folder
from tests.helpers import command
from tests.test_evaluate import by_colour


def texture(bands=3, size=(90, 121)):
    values = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(*size, bands)), (2, 2, 0)
    )
    return (110 + 40 * values / values.std()).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize('name', NAMES)
def test_each_severity_changes_an_image_more(name):
    image = texture()
    changes = [abs(Corruption(name, level)(image) - 1.0 * image).mean() for level in SEVERITIES]
    assert changes[0] > 0 and (np.diff(changes) > 0).all()
    assert np.array_equal(image, texture())


@pytest.mark.parametrize('name', NAMES)
def test_any_kind_of_image_keeps_its_kind(name):
    corruption, grey = Corruption(name, 4), texture(1)
    assert np.array_equal(
        corruption(grey.repeat(3, 2)), corruption(grey.repeat(3, 2))[..., [0] * 3]
    )
    for image in (grey, texture(2), 1.5 * texture(7).astype(np.float32) - 40, texture(3, (1, 5))):
        result = corruption(image)
        assert (result.shape, result.dtype) == (image.shape, image.dtype)
        assert np.isfinite(result).all()
        assert image.size < 20 or (result != image).any((0, 1)).all()


def test_the_strengths_are_those_of_the_manual():
    image = texture(size=(360, 400))
    added = Corruption('noise', 2)(image) - 1.0 * image
    assert (added.mean(), added.std()) == pytest.approx((0, 0.04 * 255), abs=0.1)
    assert (Corruption('impulse', 5)(image) != image).mean() == pytest.approx(0.08, abs=0.002)
    grey = Image.fromarray(image[..., 0])
    expected = np.asarray(ImageEnhance.Contrast(grey).enhance(0.3), float)
    assert abs(Corruption('contrast', 3)(image[..., :1])[..., 0] - expected).max() <= 1
    disc = np.hypot(*np.mgrid[-8:9, -8:9, :1][:2]) <= 7
    expected = ndimage.convolve(1.0 * image[:60, :60], disc / disc.sum(), mode='mirror')
    assert abs(Corruption('defocus', 5)(image)[:50, :50] - expected[:50, :50]).mean() < 0.7


def test_the_pixels_are_the_seed():
    image, noise = texture(), Corruption('noise', 3)
    assert np.array_equal(noise(image), noise(np.asfortranarray(image)))
    other = image.copy()
    other[0, 0, 0] += 1
    assert (noise(image) != noise(other)).mean() > 0.9


def test_all_is_every_corruption_once():
    assert len(parse_corruptions(['fog:3', 'all'])) == 60
    assert parse_corruptions('ALL:2') == [Corruption(name, 2) for name in NAMES]


@pytest.mark.parametrize(
    ('argument', 'message'),
    [('fogg', 'did you mean fog'), ('fog:0', 'from 1 to 5'), ('fog:2.5', 'such as fog:3')],
)
def test_a_wrong_name_is_refused_before_anything_is_read(argument, message, capsys):
    assert command('test', 'no_config.py', 'no_run', '--corruptions', argument) == 1
    assert message in capsys.readouterr().err


def test_a_corrupted_domain_scores_as_corrupted_files_do_and_is_plotted(tmp_path):
    def write(values, path):
        save(Corruption('jpeg', 5)(photo(values)), path.with_suffix('.png'))

    clear, written = write_folder(tmp_path / 'a'), write_folder(tmp_path / 'b', write)
    expected = evaluate(by_colour, f'b={written}', tmp_path / 'files')['domains']['b']
    corruptions = ['jpeg:5', 'jpeg:2', 'noise:5']
    found = evaluate(by_colour, f'a={clear}', tmp_path, corruptions=corruptions)['domains']
    assert found['a+jpeg:5']['metrics'] == expected['metrics'] != found['a']['metrics']
    assert found['a+jpeg:5']['corruption'] == {'of': 'a', 'name': 'jpeg', 'severity': 5}
    picture = (tmp_path / found['a+jpeg:5']['worst'][0]['picture']).read_bytes()
    assert picture == (tmp_path / 'files' / expected['worst'][0]['picture']).read_bytes()

    page = (tmp_path / 'report.html').read_text()
    assert 'L1/ECE against the severity of noise' in page
    panel = re.search('L0/mIoU against the severity of jpeg.*?</svg>', page, re.DOTALL)[0]
    scores = [found[name]['metrics']['L0/mIoU'] for name in ('a', 'a+jpeg:2', 'a+jpeg:5')]
    points = np.array(re.findall(r'cx="(.*?)" cy="(.*?)"', panel), float)
    np.testing.assert_allclose(points, np.c_[[0, 32, 80], 100 - np.array(scores)], atol=0.06)

    moved = shutil.move(clear, tmp_path / 'moved')
    again = evaluate(by_colour, f'a={moved}', corruptions='noise:5')['domains']
    assert again['a+noise:5']['metrics'] == found['a+noise:5']['metrics']
    with pytest.raises(InputError, match='unknown corruption'):
        evaluate(by_colour, f'a={moved}', corruptions='frost')


@pytest.mark.usefixtures('without_report')
def test_the_command_corrupts_images_of_many_bands_and_bits(tmp_path):
    def write(values, path):
        bands = 1000 + 9 * photo(values)[..., [0, 1, 2, 0, 1]].astype(np.uint16)
        tifffile.imwrite(path.with_suffix('.tif'), bands, planarconfig='contig')

    root, run = write_folder(tmp_path / 'data', write), tmp_path / 'run'
    assert train(root, run, '--fp32') == 0
    flags = ['--data-root', root, '--corruptions', 'dark:5', '--show-dir', tmp_path / 'shown']
    found = score(run, run, *flags)
    assert found['folder+dark:5']['metrics']['L0/ECE'] != found['folder']['metrics']['L0/ECE']
    clear, dark = (np.mean(Image.open(file)) for file in sorted(tmp_path.glob('shown/*/0.*')))
    assert dark < clear
