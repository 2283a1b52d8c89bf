import functools
import http.server
import os
import threading

import numpy as np
import pytest
import torch
from mmengine import Config
from mmengine.hooks import CheckpointHook
from mmengine.logging import HistoryBuffer
from mmengine.runner import save_checkpoint
from mmengine.runner.checkpoint import CheckpointLoader
from mmengine.structures import PixelData
from mmengine.utils.dl_utils import mmcv_full_available
from mmseg.models import SegTTAModel
from mmseg.structures import SegDataSample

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


def test_checkpoints_from_numpy_1_load(tmp_path):
    path = tmp_path / 'a.pth'
    torch.save({'row': np.arange(3)}, path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes().replace(b'numpy._core.', b'numpy.core.'))
    assert load(str(path))['row'].tolist() == [0, 1, 2]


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

    def fill_the_disk(content, stream):
        stream.write(b'half')
        raise OSError('No space left on device')

    monkeypatch.setattr(torch, 'save', fill_the_disk)
    with pytest.raises(OSError, match='No space'):
        save_checkpoint({'iter': 2}, path)
    assert load(path) == {'iter': 1}
    assert [file.name for file in tmp_path.iterdir()] == ['a.pth']


def test_the_only_checkpoint_is_not_deleted_before_a_save():
    assert [CheckpointHook(max_keep_ckpts=n).max_keep_ckpts for n in (-1, 1, 3)] == [-1, 2, 3]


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
    (merged,) = SegTTAModel(segmentor('FCNHead')).merge_preds([views])
    probabilities = merged.seg_logits.data.softmax(0).flatten()
    assert probabilities.tolist() == pytest.approx([0.6, 0.325, 0.075])
    assert merged.pred_sem_seg.data.item() == 0
