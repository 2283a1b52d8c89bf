import random

import numpy as np
import pytest
import torch

import mmseg_hyp.plugin  # noqa: F401

#: The tests of `make test-quick`: the mathematics, the metrics and the readers.
QUICK = {
    'test_bad_datasets',
    'test_error_scores',
    'test_exports',
    'test_fast_paths',
    'test_geometry',
    'test_heads',
    'test_hierarchy',
    'test_hssn_losses',
    'test_masks',
    'test_metric',
    'test_optimizers',
    'test_properties',
    'test_rbc',
    'test_rbc_input',
    'test_regression',
    'test_stock_losses',
}


def pytest_itemcollected(item):
    if item.path.stem in QUICK:
        item.add_marker('quick')


def pytest_runtest_setup(item):
    if item.get_closest_marker('gpu') and not torch.cuda.is_available():
        pytest.skip('needs a CUDA device')


@pytest.fixture(autouse=True, scope='session')
def _own_user_directories(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ('XDG_CACHE_HOME', 'XDG_STATE_HOME'):
            patch.setenv(name, str(tmp_path_factory.mktemp(name)))
        yield


@pytest.fixture(autouse=True)
def _seeded_and_scoped():
    from mmengine.logging import MessageHub, MMLogger
    from mmengine.registry import DefaultScope

    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    # MMEngine keeps these globally, by a name that is unique only to the second.
    for kind in (MessageHub, DefaultScope, MMLogger):
        kind._instance_dict.clear()
    DefaultScope.get_instance('tests', scope_name='mmseg')


@pytest.fixture(params=['cpu', pytest.param('cuda', marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope='session')
def streets(tmp_path_factory):
    """Synthetic scenes in Cityscapes' layout: 6 to train on, 5 to test on."""
    from mmseg_hyp.tasks.segmentation.scenes import write_scenes

    root = tmp_path_factory.mktemp('straße with spaces')
    write_scenes(root, 'train', range(6))
    write_scenes(root, 'val', range(10, 15))
    return root


@pytest.fixture(scope='session')
def trained(streets, tmp_path_factory):
    """A checkpoint of the demo's model, trained just enough to predict several classes."""
    from tests.helpers import TINY, command, options

    folder = tmp_path_factory.mktemp('trained')
    flags = ['--data-root', streets, '--work-dir', folder, *options(train_cfg__max_iters=30)]
    assert command('train', TINY, *flags) == 0
    return folder / 'iter_30.pth'


@pytest.fixture(scope='session')
def stereo_checkpoint(tmp_path_factory):
    from tests.helpers import NARROW, command, options

    folder = tmp_path_factory.mktemp('stereo')
    short = options(
        randomness__seed=0,
        train_cfg__max_iters=8,
        train_dataloader__dataset__count=32,
        val_dataloader__dataset__count=1,
    )
    assert command('train', NARROW, '--work-dir', folder, *short) == 0
    return folder / 'iter_8.pth'


@pytest.fixture
def without_report(monkeypatch):
    """Spare a test that reads only ``results.json`` the time that the page takes."""
    monkeypatch.setattr('mmseg_hyp.workflows.test.write_report', lambda *_: None)


@pytest.fixture
def plain(tmp_path):
    from tests.helpers import PLAIN

    (tmp_path / 'plain.py').write_text(PLAIN)
    return tmp_path / 'plain.py'
