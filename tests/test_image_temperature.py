"""The temperature by image, against labels that are drawn at a known one."""

import json

import numpy as np
import pytest
import torch

from mmseg_hyp import Calibrator, Predictor, corrupt
from mmseg_hyp.checkpoints.reading import read_checkpoint
from mmseg_hyp.data.corruptions import parse_corruptions
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.image_temperature import ImageTemperature, logit_spread
from tests.folders import CONFIG, NETWORK, ids, photo, score, train, write_folder
from tests.helpers import command

TREE = {'ground': ['road', 'grass'], 'vehicle': ['car', 'bus']}


def images(scales, exponent):
    """Logits of the spread 2 at the scale 1, whose true temperature is 1.5 / scale^exponent."""
    scales = torch.as_tensor(scales).view(-1, 1, 1)
    logits = torch.randn(len(scales), 4, 1500)
    logits *= 2 * scales / logit_spread(logits).view(-1, 1, 1)
    truth = torch.distributions.Categorical(logits=(logits * scales**exponent / 1.5).mT)
    return logits, truth.sample()


def fitted(clear, exponent=1.0, accuracy=None):
    calibrator = Calibrator(TREE, accuracy, confidence=0)
    calibrator.update(*clear)
    calibrator.update(*images(torch.linspace(0.4, 1, 30), exponent), corrupted=True)
    return calibrator.fit()


def test_the_spread_is_that_of_numpy_and_ignores_what_a_softmax_ignores():
    logits = torch.randn(3, 5, 7, 9)
    expected = (logits - logits.mean(1, keepdim=True)).numpy().std((2, 3)).mean(1)
    np.testing.assert_allclose(logit_spread(logits + torch.randn(3, 1, 7, 9)), expected, rtol=1e-5)


def test_the_true_temperatures_are_found_and_saved(tmp_path):
    fitted(images([1.0] * 12, 1)).save(path := tmp_path / 'fit.json')
    calibrator = Calibrator.load(path)
    logits, _ = images([0.01, 0.5, 1, 9], 1)  # The first and the last are beyond the fit's range.
    temperatures = (logits / calibrator.scale(logits))[:, 0, 0]
    assert temperatures.tolist() == pytest.approx([1.5 / 0.4, 3, 1.5, 1.5], rel=0.08)
    torch.testing.assert_close(
        calibrator.predict(logits).probabilities[0], calibrator.scale(logits).softmax(1)
    )
    content = json.loads(path.read_text())
    content['by_image']['usual'] = -1
    path.write_text(json.dumps(content))
    with pytest.raises(InputError, match='temperature by image is damaged'):
        Calibrator.load(path)


def test_the_threshold_is_fitted_at_each_images_temperature():
    logits, labels = images(torch.linspace(0.6, 1.5, 12), 1)
    calibrator = fitted((logits, labels), accuracy=90)
    answers = calibrator.predict(logits).backoff
    is_right = (answers == labels) | (answers == 4 + labels // 2) | (answers == 6)
    assert calibrator.by_image and 90 <= 100 * is_right.float().mean() < 90.15


def test_one_temperature_stays_where_one_by_image_does_not_help():
    assert fitted(images([1.0] * 9, 1)).by_image is None
    assert fitted(images([1.0] * 12, 0), exponent=-0.5).by_image is None
    # Here the clear images differ in their spread, and not in their temperature.
    assert fitted(images([0.5, 2.0] * 10, 0), exponent=3).by_image is None


def test_corrupt_gives_each_image_its_own_corruption():
    batch = torch.from_numpy(np.stack([photo(ids(number)) for number in range(6)])).movedim(3, 1)
    result = corrupt(batch)
    assert result.dtype == batch.dtype and (result != batch).flatten(1).any(1).all()
    assert corrupt(batch[2:3]).equal(result[2:3])
    with pytest.raises(InputError, match='before you normalise'):
        corrupt(batch / 255)


@pytest.mark.usefixtures('without_report')
def test_a_checkpoint_applies_it_in_predictions_and_tests_until_it_is_refitted(
    tmp_path, monkeypatch
):
    by_image = ImageTemperature(usual=3, exponent=0.5, lowest=1e-3, highest=1e3)
    monkeypatch.setattr('mmseg_hyp.workflows.calibrate.fit_image_temperature', lambda *_: by_image)
    two = parse_corruptions(['dark:4', 'noise:5'])
    monkeypatch.setattr('mmseg_hyp.tasks.segmentation.calibration.parse_corruptions', lambda _: two)
    root, run = write_folder(tmp_path / 'data', count=10), tmp_path / 'run'
    assert train(root, run, '--fp32', steps=6) == 0
    adapted, plain = tmp_path / 'adapted.pth', tmp_path / 'plain.pth'
    flags = ['--data-root', root, '--all-images', *NETWORK]
    assert command('calibrate', CONFIG, run, '--out', adapted, *flags) == 0
    assert command('calibrate', CONFIG, adapted, '--out', plain, '--one-temperature', *flags) == 0
    first, second = (read_checkpoint(file)['meta']['mmseg_hyp'] for file in (adapted, plain))
    assert 'by_image' not in second['calibration']
    temperature = first['calibration']['temperature']
    assert second['calibration']['temperature'] == pytest.approx(temperature, rel=0.01)

    inputs = torch.randn(2, 3, 48, 64)
    found, logits = (Predictor(file).model(inputs) for file in (adapted, plain))
    expected = logits * (logit_spread(logits).view(2, 1, 1, 1) / 3).sqrt()
    torch.testing.assert_close(found, expected, rtol=0.02, atol=1e-4)
    domain = ['--domains', f'a:train={root}']
    found, one = (score(file, run, *domain)['a:train']['metrics'] for file in (adapted, plain))
    assert found['L0/mIoU'] == pytest.approx(one['L0/mIoU'], abs=0.01)
    assert found['L0/NLL'] != pytest.approx(one['L0/NLL'], rel=0.02)
