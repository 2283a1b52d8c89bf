"""Importing the plugin replaces few attributes of the stack, and changes no stock result."""

import json
import sys

import pytest
from mmengine.utils.dl_utils import mmcv_full_available

from tests.helpers import REPOSITORY, run


@pytest.fixture(scope='module')
def report():
    output = run(sys.executable, REPOSITORY / 'tests/stock_probe.py', PYTHONPATH=str(REPOSITORY))
    return json.loads(output.splitlines()[-1])


def test_a_stock_model_gives_the_same_results_with_the_plugin(report):
    assert report['after'] == report['before']
    assert report['after']['tied_accuracy'] == pytest.approx(100 / 3)
    assert any(report['after']['second_order'])
    assert report['after']['optimizer'] == ['SGD', [0.1, 0.2] * 4]


def test_the_plugin_replaces_only_these_attributes(report):
    expected = {
        "CheckpointLoader['']",
        'mmengine.config.config.Config._get_cfg_path',
        'mmengine.config.config.get_installed_path',
        'mmengine.config.config.is_installed',
        'mmengine.dist.utils._init_dist_pytorch',
        'mmengine.runner.checkpoint.load_url',
        'mmengine.runner.runner.Runner.load_checkpoint',
    }
    if not mmcv_full_available():
        expected.add('mmcv.utils.ext_loader.load_ext')
    assert set(report['replaced']) == expected
