"""A stereo model's prediction sets, from `calibrate` to `test`, `infer` and the ONNX file."""

import dataclasses
import json
from types import SimpleNamespace

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from benchmarks import set_coverage
from mmseg_hyp import Predictor, rbc
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.temperature import LogitSample
from mmseg_hyp.ops.resizing import Resize, Resized
from mmseg_hyp.tasks.stereo import graph
from mmseg_hyp.tasks.stereo.calibration import logit_sample
from mmseg_hyp.tasks.stereo.distributions import DisparityDistributions
from mmseg_hyp.tasks.stereo.metric import StereoMetric
from mmseg_hyp.tasks.stereo.prediction import Disparity, _range_warning
from mmseg_hyp.workflows.held_out import keep_half
from mmseg_hyp.workflows.set_calibration import fit_sets
from tests.helpers import NARROW, command, options, results_in

HEAD = SimpleNamespace(bin_width=2, max_disparity=16, normalisation='softmax')
SMALL = options(
    val_dataloader__dataset__count=12,
    val_dataloader__dataset__size=(32, 128),
    test_dataloader__dataset__count=20,
    test_dataloader__dataset__size=(32, 128),
)


@pytest.fixture(scope='module')
def calibrated(stereo_checkpoint, tmp_path_factory):
    out = tmp_path_factory.mktemp('sets') / 'model.pth'
    flags = '--out', out, '--coverage', 80, *SMALL
    with pytest.MonkeyPatch.context() as patch:
        # The model is barely better than chance, so its own temperature can reach the bound.
        patch.setattr('mmseg_hyp.workflows.calibrate.fit_temperature', lambda _: 2.0)
        assert command('calibrate', NARROW, stereo_checkpoint, *flags) == 0
    return out


def textured_pair(disparity, height=120, width=260):
    scene = np.random.default_rng(0).integers(0, 256, (height // 6, 70, 3), np.uint8)
    scene = cv2.resize(scene, (width + disparity, height))
    return scene[:, :width], scene[:, disparity:]


def sample_of(probs, threshold=0.1):
    """One row of pixels, with bins of 2 px."""
    scores = torch.tensor(probs).clamp_min(1e-9).log().T.unsqueeze(1)
    distributions = DisparityDistributions(
        Resized(scores), Resized(torch.zeros_like(scores)), 'softmax', 2, threshold
    )
    left = torch.zeros(3, 1, len(probs), dtype=torch.uint8)
    return {'distributions': distributions, 'left': left, 'img_path': 'left.png'}


def test_the_table_of_intervals_matches_dense_sets_across_chunks(monkeypatch, device):
    monkeypatch.setattr('mmseg_hyp.ops.chunks._CPU_CHUNK', 1000)
    scores = Resized(4 * torch.randn(12, 5, 7, device=device), (Resize((19, 27)),))
    distributions = DisparityDistributions(scores, scores, 'softplus', 2, 0.4)
    maps, sets = distributions.maps_and_sets()
    edges = distributions.edges
    members = rbc.prediction_set(distributions.chunk(slice(0, 19))[0], edges, 0.4)
    expected = *rbc.set_bounds(members, edges), rbc.set_size(members, edges)
    for name, values in zip(('lower', 'upper', 'set_size'), expected, strict=True):
        assert maps[name].equal(values)
    assert maps['interval_count'].equal(rbc.interval_count(members))
    assert maps['interval_count'].max() > 2
    truth = 30 * torch.rand(19, 27, device=device)
    assert sets.covers(truth).equal(rbc.set_covers(members, truth, edges))
    assert ((maps['lower'] <= maps['disparity']) & (maps['disparity'] <= maps['upper'])).all()


def test_scores_of_sets_by_hand():
    two_modes, one_mode = [0.6, 0, 0, 0.4], [0, 1.0, 0, 0]
    sample = sample_of([two_modes, two_modes, one_mode, one_mode, one_mode])
    metric = StereoMetric()
    metric.process({}, [{**sample, 'truth': torch.tensor([[7, 3, 2, 8, torch.nan]])}])
    scores = metric.evaluate(1)
    assert [scores[key] for key in ('coverage', 'set_size', 'multimodal')] == [50, 3, 50]
    assert (metric.total.beyond, metric.total.pairs_beyond) == (1, 1)


def test_a_test_reports_the_sets_with_intervals(calibrated, tmp_path, capsys):
    assert command('test', NARROW, calibrated, '--work-dir', tmp_path, *SMALL) == 0
    (entry,) = results_in(tmp_path)['domains'].values()
    assert 75 < entry['metrics']['coverage'] < 97
    for key in ('coverage', 'set_size', 'edge/coverage'):
        low, high = entry['intervals'][key]
        assert low < entry['metrics'][key] < high
    for text in (capsys.readouterr().out, (tmp_path / 'report.html').read_text()):
        assert 'set_size' in text
        assert 'to hold 80% of the labels, with 90% confidence' in text


def test_a_test_counts_the_labels_beyond_the_range(stereo_checkpoint, tmp_path, capsys):
    scene, truth = tmp_path / 'data/scene', np.full((120, 260), 20, np.float32)
    scene.mkdir(parents=True)
    truth[:3] = 64
    for name, values in zip(
        ('im0.png', 'im1.png', 'disp0GT.pfm'), (*textured_pair(20), truth), strict=True
    ):
        Image.fromarray(values).save(scene / name)
    flags = '--domains', f'middlebury={scene.parent}', '--work-dir', tmp_path
    assert command('test', NARROW, stereo_checkpoint, *flags) == 0
    (entry,) = results_in(tmp_path)['domains'].values()
    assert entry['beyond_range'] == {'max_disparity': 64, 'pixels': 780, 'percent': 2.5, 'pairs': 1}
    assert 'coverage' not in entry['metrics']
    for text in (capsys.readouterr().out, (tmp_path / 'report.html').read_text()):
        assert '780 labelled pixels (2.50%)' in text


def test_only_a_default_is_given_up(capsys):
    def fit(beyond, coverage=None, confidence=None):
        values = 16 * torch.rand(200)
        values[:beyond] = 16
        sample = logit_sample(HEAD, torch.randn(200, 8), values, torch.arange(200) % 4)
        assert len(sample.within_bins().labels) == 200 - beyond
        return fit_sets({'disparity': sample}, {'disparity': 1}, coverage, confidence)

    assert fit(0)['sets']['disparity']['confidence'] == 0
    assert 'no guarantee, because 90% confidence needs at least 10' in capsys.readouterr().out
    with pytest.raises(InputError, match='add images'):
        fit(0, confidence=90)
    assert fit(30) == {}
    assert '15.0% of the labels lie beyond' in capsys.readouterr().out
    with pytest.raises(InputError, match='no set can hold 90%'):
        fit(30, coverage=90)


def test_each_output_is_fitted_at_its_own_temperature():
    sample = LogitSample(torch.randn(99, 4), torch.zeros(99).long(), edges=torch.arange(5.0))
    sample = dataclasses.replace(sample, values=torch.full((99,), 0.5))
    fits = fit_sets({'a': sample, 'b': sample}, {'a': 1, 'b': 9}, None, None)['sets']
    assert fits['a']['threshold'] < fits['b']['threshold']


def test_scenes_with_equal_file_names_are_halved_whole():
    infos = [
        {'img_path': f'/data/{scene}{number}/im0.png', 'sequence': scene}
        for number in (1, 2)
        for scene in 'abcdef'
    ]

    class Dataset(list):
        get_data_info = list.__getitem__

        def get_subset_(self, indices):
            self[:] = [self[index] for index in indices]

    keep_half(dataset := Dataset(infos))
    assert (len(dataset), len({info['sequence'] for info in dataset})) == (6, 3)


def test_infer_writes_the_sets_and_their_depths(calibrated, stereo_checkpoint, tmp_path):
    views = textured_pair(9)
    for name, view in zip(('left.png', 'right.png'), views, strict=True):
        Image.fromarray(view).save(tmp_path / name)
    flags = [tmp_path / 'left.png', '--right', tmp_path / 'right.png', '--out', tmp_path]
    camera = '--focal-length', 500, '--baseline', 0.2, '--doffs', 3
    assert command('infer', calibrated, *flags, *camera, '--pixels', '50,7') == 0
    folder, result = tmp_path / 'left_png', Predictor(calibrated)(*views)
    maps = {path.stem: np.asarray(Image.open(path)) for path in folder.glob('*.pfm')}
    for name, source in (
        ('depth', 'disparity'),
        ('depth_lower', 'upper'),
        ('depth_upper', 'lower'),
    ):
        np.testing.assert_allclose(maps[source], getattr(result, source), atol=1e-4)
        np.testing.assert_allclose(maps[name], 100 / (maps[source] + 3), rtol=1e-5)

    table, sizes = dict(np.load(folder / 'intervals.npz')), np.zeros_like(result.set_size)
    np.add.at(sizes, (table['y'], table['x']), table['upper'] - table['lower'])
    assert np.array_equal(sizes, maps['set_size'])
    np.testing.assert_allclose(table['depth_lower'], 100 / (table['upper'] + 3), rtol=1e-5)
    summary = json.loads((folder / 'prediction.json').read_text())
    assert summary['sets']['coverage'] == 80
    own = (table['x'] == 50) & (table['y'] == 7)
    intervals = np.stack([table['lower'][own], table['upper'][own]], 1).tolist()
    assert summary['pixels'][0]['intervals'] == intervals == result.intervals_at(50, 7).tolist()

    assert command('infer', stereo_checkpoint, *flags) == 0
    assert {path.name for path in folder.iterdir()} == {
        *('disparity.pfm', 'entropy.pfm', 'deviation.pfm', 'overview.png', 'prediction.json')
    }
    with pytest.raises(InputError, match='no prediction sets'):
        Predictor(stereo_checkpoint)(*views).intervals()


def test_predictions_tell_bad_views_and_a_short_range(stereo_checkpoint):
    predictor = Predictor(stereo_checkpoint)
    (warning,) = predictor(*textured_pair(80)).warnings
    assert "beyond the model's range of 64 px, up to about 80 px" in warning
    swapped = textured_pair(9)[::-1]
    with pytest.raises(InputError, match='swapped'):
        predictor(*swapped)
    assert Predictor(stereo_checkpoint, check_views=False)(*swapped).disparity.shape == (120, 260)
    assert 'at the end' in _range_warning(Disparity(sample_of([[0, 0, 1.0]])), None)
    assert _range_warning(Disparity(sample_of([[0, 1.0, 0]])), None) is None


def test_the_export_matches_at_any_size_and_in_batches(calibrated, tmp_path):
    assert command('export', calibrated, '--out', tmp_path / 'model.onnx') == 0
    session = onnxruntime.InferenceSession(tmp_path / 'model.onnx')
    predictor = Predictor(calibrated, 'cpu', check_views=False)
    for size in ((1, 1), (17, 35), (530, 48)):
        pairs = np.random.randint(0, 256, (3, 2, *size, 3), np.uint8)
        left, right = pairs.transpose(1, 0, 4, 2, 3).astype(np.float32)
        names = ['disparity', 'entropy', 'lower', 'upper', 'set_size']
        outputs = session.run(names, {'left': left, 'right': right})
        expected = predictor(*pairs[2])
        for name, batch in zip(names, outputs, strict=True):
            assert batch.shape == (3, *size)
            assert np.isclose(batch[2], getattr(expected, name), atol=0.01).mean() > 0.99


def test_the_check_of_an_export_forgives_only_ties():
    expected = Disparity(sample_of([[0.4001, 0.2, 0, 0.3999]], threshold=0.5))

    def error(disparity=1.0, members=(1, 1, 0, 1), upper=8.0):
        maps = {
            'disparity': disparity,
            'lower': 0.0,
            'upper': upper,
            'set_size': 2.0 * sum(members),
        }
        outputs = {name: np.full((1, 1), value, np.float32) for name, value in maps.items()}
        outputs.update(entropy=expected.entropy, deviation=expected.deviation)
        return graph.onnx_error({**outputs, 'set': np.array([[members]], bool)}, expected)

    assert error() == error(disparity=7) == error(members=(1, 0, 0, 1)) == 0
    for wrong in ({'disparity': 3}, {'disparity': 1.1}, {'members': (1, 1, 1, 1)}, {'upper': 6}):
        assert error(**wrong) > 1e-3
    assert not error(disparity=np.nan) <= 1e-3


def test_the_benchmark_finds_the_coverage_of_a_calibrated_model():
    scenes = []
    for _ in range(20):
        logits = 2 * torch.randn(500, 8)
        values = 2.0 * logits.softmax(1).multinomial(1).squeeze(1) + 1
        scenes.append(logit_sample(HEAD, logits, values))
    counts = set_coverage.count(scenes)
    plain, bound = (set_coverage.trials(counts, 10, 90, confidence, 20) for confidence in (0, 90))
    assert float(plain[0].split()[0]) == pytest.approx(90, abs=0.6)
    assert 2 < float(plain[3].split()[0]) < float(bound[3].split()[0]) < 16
