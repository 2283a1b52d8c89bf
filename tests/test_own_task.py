"""A task from outside the package works with every command, without an edit inside."""

import json
import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from tests.helpers import REPOSITORY, command, results_in

EXAMPLE = REPOSITORY / 'examples/cloud_cover'
CONFIG = EXAMPLE / 'config.py'


def test_the_example_trains_tests_reports_predicts_and_exports(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    good, poor = tmp_path / 'good', tmp_path / 'poor'
    for run, steps in ((good, 100), (poor, 1)):
        length = ['--cfg-options', f'train_cfg.max_iters={steps}']
        assert command('train', CONFIG, '--work-dir', run, *length) == 0
        assert command('test', CONFIG, run) == 0
    errors = [results_in(run)['domains']['skies']['metrics']['MAE'] for run in (good, poor)]
    assert errors[0] < 1 < errors[1]

    assert command('report', poor, good, '--out', tmp_path) == 0
    assert f'**{errors[0]:.2f}**' in (tmp_path / 'tables.md').read_text()
    assert 'mean absolute error' in (tmp_path / 'report.html').read_text()

    sky = np.full((40, 50, 3), (60, 120, 220), np.uint8)
    sky[:, :15] = 240
    Image.fromarray(sky).save(tmp_path / 'sky.png')
    # A new process knows the task only through --import.
    infer = [sys.executable, '-m', 'mmseg_hyp', 'infer', good, tmp_path / 'sky.png']
    environment = {**os.environ, 'PYTHONPATH': os.pathsep.join(map(str, (EXAMPLE, REPOSITORY)))}
    flags = ['--out', tmp_path, '--import', 'cloud_cover']
    subprocess.run([*infer, *flags], env=environment, check=True)
    predicted = json.loads((tmp_path / 'sky_png/prediction.json').read_text())['cover']
    assert predicted == pytest.approx(15 / 50, abs=0.01)

    assert command('export', good, '--out', tmp_path / 'sky.onnx') == 0
    session = onnxruntime.InferenceSession(tmp_path / 'sky.onnx')
    (exported,) = session.run(None, {'image': np.float32(sky).transpose(2, 0, 1)[None]})
    assert exported[0] == pytest.approx(predicted, abs=1e-5)
