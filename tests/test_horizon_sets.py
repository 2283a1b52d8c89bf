"""Temperatures and prediction sets of horizon models."""

import json
import math

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from mmseg_hyp import Predictor
from mmseg_hyp.tasks.horizon.datasets import Lines
from mmseg_hyp.tasks.horizon.geometry import PARAMETERS, to_parameters
from mmseg_hyp.tasks.horizon.metric import LineResult
from mmseg_hyp.tasks.horizon.prediction import Horizon
from tests.helpers import command, options, results_in
from tests.test_horizon import EDGES, SMALL, prediction, score

COUNT = 100
SETTINGS = options(
    model__head__loss__kind='cross_entropy',
    model__head__loss__hinge=0,
    model__head__normalisation='softmax',
    optim_wrapper__paramwise_cfg__custom_keys__head__lr_mult=1,
    train_cfg__max_epochs=3,
    val_dataloader__dataset__count=COUNT,
    test_dataloader__dataset__count=COUNT,
)


@pytest.fixture(scope='module')
def folder(tmp_path_factory):
    """A work directory with a briefly trained model, and that model as ``calibrated.pth``."""
    folder = tmp_path_factory.mktemp('sets')
    assert command('train', SMALL, '--work-dir', folder, '--seed', 0, *SETTINGS) == 0
    out = ['--coverage', 80, '--out', folder / 'calibrated.pth']
    assert command('calibrate', SMALL, folder, *out, *SETTINGS) == 0
    return folder


def with_sets(labels, alpha_bins, rho_bins):
    sets = torch.zeros(2, 10, dtype=torch.bool)
    sets[0, alpha_bins], sets[1, rho_bins] = True, True
    return dict(prediction((0.0, 0.0), labels), sets=sets)


def test_scores_of_sets_worked_by_hand():
    # The bins are 0.2 radians and a tenth of the side wide. Only the first line counts.
    scores = score(
        with_sets([(0.1, 0.25)], [2, 5, 6], [7]),
        with_sets([(0.1, 0.05), (0.9, 0.05)], [9], [4, 5]),
    )
    expected = {
        'alpha/coverage': 50,
        'alpha/set_degrees': math.degrees(0.4),
        'alpha/multimodal': 50,
        'rho/coverage': 100,
        'rho/set_percent': 15,
        'rho/multimodal': 0,
    }
    assert {key: scores[key] for key in expected} == pytest.approx(expected)
    assert 'alpha/coverage' not in score(prediction((0.0, 0.0), [(0, 0)]))


def test_intervals_are_in_degrees_and_pixels_and_may_be_open():
    edges = EDGES.numpy().copy()
    edges[:, -1] = np.inf
    fits = {name: dict(coverage=90, confidence=0) for name in PARAMETERS}
    result = LineResult.of(with_sets([(0, 0)], [5, 9], [3, 4, 9]))
    horizon = Horizon(np.zeros((100, 400, 3), np.uint8), result, edges, fits)
    np.testing.assert_allclose(horizon.sets['alpha_degrees'], [(0, 11.46), (45.84, 90)], atol=0.01)
    np.testing.assert_allclose(horizon.sets['rho_pixels'], [(-20, 0), (40, np.inf)], atol=0.01)
    saved = json.loads(json.dumps(horizon.summary(), allow_nan=False))
    assert saved['sets']['rho_pixels']['intervals'][1] == [pytest.approx(40), None]
    assert horizon.pictures()


def test_each_parameter_has_its_own_temperature(folder):
    old, new = (Predictor(folder / name, 'cpu') for name in ('epoch_3.pth', 'calibrated.pth'))
    temperatures = torch.tensor([new.calibration['temperatures'][name] for name in PARAMETERS])
    assert temperatures[0] != temperatures[1]
    inputs = torch.randn(1, 3, 64, 64)
    scaled = new.model(inputs) * temperatures.unsqueeze(1)
    torch.testing.assert_close(scaled, old.model(inputs), atol=1e-3, rtol=1e-3)
    assert old(np.zeros((9, 9, 3), np.uint8)).sets == {}


def test_two_lines_give_two_intervals_and_test_counts_what_infer_returns(folder, tmp_path):
    checkpoint = folder / 'calibrated.pth'
    assert command('test', SMALL, checkpoint, '--work-dir', tmp_path, *SETTINGS) == 0
    scores = {name: entry['metrics'] for name, entry in results_in(tmp_path)['domains'].items()}
    assert scores['lines/ambiguous']['alpha/multimodal'] > 30
    assert scores['lines/clear']['alpha/multimodal'] < 20

    dataset, predictor, hits = Lines('test', 64, count=COUNT), Predictor(checkpoint, 'cpu'), []
    for index in range(len(dataset)):
        alpha, rho = to_parameters(dataset.get_data_info(index)['lines'][0])
        sets = predictor(dataset.pixels(index)).sets.values()
        pairs = zip((math.degrees(alpha), rho), sets, strict=True)
        hits.append([any(low <= value < high for low, high in parts) for value, parts in pairs])
    for name, coverage in zip(PARAMETERS, 100 * np.mean(hits, 0), strict=True):
        assert scores['lines'][f'{name}/coverage'] == pytest.approx(coverage, abs=0.6)
        assert 74 < coverage < 93


def test_infer_and_onnx_give_the_same_sets(folder, tmp_path):
    checkpoint, pixels = folder / 'calibrated.pth', Lines('test', (64, 90), count=1).pixels(1)
    Image.fromarray(pixels).save(tmp_path / 'a.png')
    assert command('infer', checkpoint, tmp_path / 'a.png', '--out', tmp_path) == 0
    assert command('export', checkpoint, '--out', tmp_path / 'a.onnx') == 0
    saved = json.loads((tmp_path / 'a_png/prediction.json').read_text())['sets']['alpha_degrees']
    session = onnxruntime.InferenceSession(tmp_path / 'a.onnx')
    (sets,) = session.run(['sets'], {'image': np.float32(pixels).transpose(2, 0, 1)[None]})
    edges = np.array(json.loads(session.get_modelmeta().custom_metadata_map['bin_edges'])[0])
    ends = edges[np.diff(sets[0, 0], prepend=False, append=False)]
    assert np.degrees(ends) == pytest.approx(np.ravel(saved['intervals']), abs=1e-3)
    assert saved['coverage'] == 80
