import argparse
import collections
import contextlib
import functools
import http.server
import io
import os
import pickle
import sys
import threading
import types
from pathlib import Path

import addict
import numpy as np
import pytest
import torch
from mmengine import Config, ConfigDict
from mmengine.logging import HistoryBuffer, MessageHub
from mmengine.runner import save_checkpoint
from mmengine.runner.checkpoint import CheckpointLoader
from mmengine.structures import PixelData
from mmengine.utils.dl_utils import mmcv_full_available
from mmseg.structures import SegDataSample

from mmseg_hyp.engine.saving import ATOMIC_BACKEND, AtomicCheckpointHook
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.segmentation.models.tta import MeanProbabilityTTAModel
from tests.test_heads import segmentor

load = CheckpointLoader.load_checkpoint


class Payload:
    """Unpickling this makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


class Attribute:
    def __reduce__(self):
        return getattr, (HistoryBuffer, '__init__')


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The URL of ``tmp_path``, on a server of our own."""
    monkeypatch.setenv('TORCH_HOME', str(tmp_path / 'cache'))
    monkeypatch.setenv('no_proxy', '127.0.0.1')
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(('127.0.0.1', 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f'http://127.0.0.1:{server.server_port}'
        server.shutdown()


@pytest.fixture(params=['file', 'url'])
def place(request, tmp_path):
    return str(tmp_path) if request.param == 'file' else request.getfixturevalue('served')


@pytest.mark.skipif(mmcv_full_available(), reason='this mmcv has its compiled ops')
def test_a_compiled_op_fails_only_when_called_and_by_name():
    from mmcv.ops import get_compiler_version, nms

    assert 'mmcv-lite' in get_compiler_version()
    with pytest.raises(RuntimeError, match="compiled op 'nms'"):
        nms(torch.rand(2, 4), torch.rand(2), 0.5)


def test_mmengines_own_checkpoints_load(tmp_path, place):
    stored = {'log': HistoryBuffer([1.0, 3.0], [1, 1]), 'best': np.float32(2), 'row': np.arange(3)}
    torch.save(stored, tmp_path / 'a.pth')
    loaded = load(f'{place}/a.pth')
    assert (loaded['log'].mean(), loaded['best'], loaded['row'].tolist()) == (2, 2, [0, 1, 2])


def reads_old_format():
    stream = io.BytesIO()
    torch.save({}, stream, _use_new_zipfile_serialization=False)
    with contextlib.suppress(pickle.UnpicklingError):
        return torch.load(io.BytesIO(stream.getvalue()), weights_only=True) == {}
    return False


old_format = pytest.mark.skipif(not reads_old_format(), reason='this torch refuses the old format')


@pytest.mark.skipif(reads_old_format(), reason='this torch reads the old format')
def test_a_torch_that_refuses_the_old_format_is_named(tmp_path):
    torch.save({}, tmp_path / 'a.pth', _use_new_zipfile_serialization=False)
    with pytest.raises(InputError, match=r'format from before PyTorch 1\.6'):
        load(str(tmp_path / 'a.pth'))


@old_format
def test_checkpoints_from_numpy_1_load(tmp_path):
    path = tmp_path / 'a.pth'
    torch.save({'row': np.arange(3)}, path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes().replace(b'numpy._core.', b'numpy.core.'))
    assert load(str(path))['row'].tolist() == [0, 1, 2]


@pytest.mark.parametrize('zipped', [pytest.param(False, marks=old_format), True])
def test_ordinary_mmsegmentation_checkpoints_load(tmp_path, monkeypatch, zipped):
    module = types.ModuleType('mmcv.utils.config')  # MMCV 1.x, under MMSegmentation 0.x, had it.
    module.ConfigDict = type('ConfigDict', (addict.Dict,), {'__module__': module.__name__})
    hub = MessageHub('stored')
    hub.update_scalar('train/loss', 2.0)
    hub.update_info('settings', ConfigDict(crop=dict(size=512)))
    meta = {
        'CLASSES': ('road', np.str_('car')),
        'PALETTE': np.eye(2, 3, dtype=np.uint8),
        'hook_msgs': collections.defaultdict(list, best_score=np.float64(0.5)),
        'config': module.ConfigDict(model=dict(depth=50)),
        'cfg': Config(dict(model=dict(depth=101))),
        'args': argparse.Namespace(work_dir=Path('runs/a'), gpu_ids=range(2)),
        'others': [b'', b'text', np.array([b'a']), collections.deque([1], 2), torch.__version__],
    }
    stored = {'meta': meta, 'message_hub': hub.state_dict(), 'early_message_hub': hub}
    path = tmp_path / 'a.pth'
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, module.__name__, module)
        torch.save(stored, path, _use_new_zipfile_serialization=zipped)
    torch.save(load(str(path)), path)  # Calibration saves again what it has loaded.
    loaded = load(str(path))
    assert loaded['message_hub']['runtime_info']['settings'] == {'crop': {'size': 512}}
    assert loaded['early_message_hub'].get_scalar('train/loss').current() == 2
    assert loaded['meta'].pop('PALETTE').tolist() == meta.pop('PALETTE').tolist()
    assert loaded['meta'] == {
        **meta,
        'cfg': {'model': {'depth': 101}},
        'args': argparse.Namespace(work_dir='runs/a', gpu_ids=range(2)),
        'others': [b'', b'text', [b'a'], [1], torch.__version__],
    }


@pytest.mark.parametrize('content', [b'\x07' * 64, b'weights'], ids=['tensor', 'pickle'])
def test_a_flipped_bit_is_refused(tmp_path, place, content):
    path = tmp_path / 'a.pth'
    torch.save({'weights': torch.full((64,), 7, dtype=torch.uint8)}, path)
    data = bytearray(path.read_bytes())
    data[data.index(content)] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match=r'a\.pth is cut short or damaged'):
        load(f'{place}/a.pth')


def test_a_checkpoint_that_was_saved_without_checksums_loads(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({'weights': torch.ones(1)}, tmp_path / 'a.pth')
    finally:
        torch.serialization.set_crc32_options(True)
    assert load(str(tmp_path / 'a.pth'))['weights'] == 1


def test_a_checkpoint_cannot_run_code(tmp_path, place):
    torch.save({'meta': Payload(tmp_path / 'made')}, tmp_path / 'a.pth')
    with pytest.raises(ValueError, match='mkdir'):
        load(f'{place}/a.pth')
    assert not (tmp_path / 'made').exists()


def test_downloads_of_one_name_are_kept_apart_and_a_failed_one_is_named(tmp_path, served):
    for run in 'ab':
        (tmp_path / run).mkdir()
        torch.save({'run': run}, tmp_path / run / 'iter_8.pth')
    assert [load(f'{served}/{run}/iter_8.pth')['run'] for run in 'aba'] == list('aba')
    with pytest.raises(ValueError, match=r'c/iter_8\.pth could not be downloaded'):
        load(f'{served}/c/iter_8.pth')


def test_getattr_reaches_only_a_historys_statistics(tmp_path):
    torch.save(Attribute(), tmp_path / 'a.pth')
    with pytest.raises(ValueError, match='__init__'):
        load(str(tmp_path / 'a.pth'))


@pytest.mark.parametrize('length', [0, 3, 500, -30])
def test_a_truncated_checkpoint_is_named(tmp_path, length):
    path = tmp_path / 'a.pth'
    torch.save({'weights': torch.ones(2000)}, path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match=r'a\.pth is cut short'):
        load(str(path))


def test_a_failed_save_leaves_the_good_checkpoint(tmp_path, monkeypatch):
    path = str(tmp_path / 'a.pth')
    save_checkpoint({'iter': 1}, path)

    def fill_the_disk(descriptor):
        raise OSError('No space left on device')

    monkeypatch.setattr(os, 'fsync', fill_the_disk)
    with pytest.raises(OSError, match='left as it was: No space'):
        save_checkpoint({'iter': 2}, path, backend_args={'backend': ATOMIC_BACKEND})
    assert load(path) == {'iter': 1}
    assert [file.name for file in tmp_path.iterdir()] == ['a.pth']


def test_the_only_checkpoint_is_not_deleted_before_a_save():
    assert [AtomicCheckpointHook(max_keep_ckpts=n).max_keep_ckpts for n in (-1, 1, 3)] == [-1, 2, 3]


def test_configs_can_inherit_from_mmsegmentations(tmp_path):
    path = tmp_path / 'own.py'
    path.write_text("_base_ = 'mmseg::_base_/models/fcn_r50-d8.py'")
    assert Config.fromfile(path).model.decode_head.type == 'FCNHead'


def test_configs_can_inherit_from_ours_wherever_they_are(tmp_path):
    path = tmp_path / 'own.py'
    path.write_text("_base_ = 'mmseg_hyp::camvid/flat_hyp_r18.py'")
    assert Config.fromfile(path).model.decode_head.base == 'SegformerHead'


def test_tta_logits_are_those_of_the_mean_probabilities():
    views = [
        SegDataSample(seg_logits=PixelData(data=torch.tensor(row).log().view(-1, 1, 1) + shift))
        for row, shift in (([0.9, 0.05, 0.05], 3), ([0.3, 0.6, 0.1], -1))
    ]
    (merged,) = MeanProbabilityTTAModel(segmentor('FCNHead')).merge_preds([views])
    probabilities = merged.seg_logits.data.softmax(0).flatten()
    assert probabilities.tolist() == pytest.approx([0.6, 0.325, 0.075])
    assert merged.pred_sem_seg.data.item() == 0
