"""``stored/format1.*`` are from release 0.1.0. Every later release must open them."""

import json
import shutil

import pytest
import torch

from mmseg_hyp import Predictor
from mmseg_hyp.checkpoints.reading import read_checkpoint
from tests.helpers import REPOSITORY, command, options, results_in

CONFIG, CHECKPOINT, RESULTS = (
    REPOSITORY / f'tests/stored/format1.{end}' for end in ('py', 'pth', 'json')
)


def test_a_stored_checkpoint_gives_its_stored_scores(streets, tmp_path):
    assert command('test', CONFIG, CHECKPOINT, '--data-root', streets, '--work-dir', tmp_path) == 0
    stored = json.loads(RESULTS.read_text())['domains']['cityscapes']['metrics']
    found = results_in(tmp_path)['domains']['cityscapes']['metrics']
    assert {key: found[key] for key in stored} == pytest.approx(stored, abs=0.02)


def test_a_stored_checkpoint_predicts_alone_and_resumes(streets, tmp_path):
    predictor = Predictor(CHECKPOINT)
    assert (predictor.hierarchy.sizes, predictor.model.decode_head.conv_seg.margin) == (
        (19, 7),
        4e-3,
    )
    shutil.copy(CHECKPOINT, tmp_path / 'iter_40.pth')
    flags = ['--data-root', streets, '--work-dir', tmp_path, *options(train_cfg__max_iters=42)]
    assert command('train', CONFIG, '--resume', *flags) == 0
    resumed = read_checkpoint(tmp_path)
    assert resumed['state_dict']['decode_head.conv_seg._extra_state'].tolist() == [1, 4e-3]
    assert {
        int(own['step']) for own in resumed['optimizer']['optimizers'][0]['state'].values()
    } == {42}


def test_stored_results_give_a_report(tmp_path):
    assert command('report', RESULTS, '--out', tmp_path) == 0
    assert '| cityscapes | format1 | 29.77 |' in (tmp_path / 'tables.md').read_text()


@pytest.mark.parametrize('name', ['infer', 'export', 'test', 'report'])
def test_a_newer_format_is_refused_by_name(name, streets, tmp_path, capsys):
    checkpoint = read_checkpoint(CHECKPOINT)
    checkpoint['meta']['mmseg_hyp']['format_version'] = 99
    torch.save(checkpoint, newer := tmp_path / 'newer.pth')
    (tmp_path / 'newer.json').write_text('{"format_version": 99}')
    arguments = {
        'infer': [newer, streets],
        'export': [newer],
        'test': [CONFIG, newer, '--data-root', streets, '--work-dir', tmp_path],
        'report': [tmp_path / 'newer.json'],
    }
    assert command(name, *arguments[name]) == 1
    assert 'has format 99' in capsys.readouterr().err
