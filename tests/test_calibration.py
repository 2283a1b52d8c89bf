"""A calibration is reported only where it holds."""

import shutil
import sys

import pytest
import torch
from mmseg.models.decode_heads import SegformerHead
from mmseg.registry import MODELS

from mmseg_hyp import Predictor
from mmseg_hyp.checkpoints.reading import read_checkpoint
from mmseg_hyp.evaluation.temperature import LogitSample, fit_temperature
from tests.helpers import TINY, command, options, results_in, run


@pytest.fixture(scope='module')
def calibrated(trained, streets, tmp_path_factory):
    out = tmp_path_factory.mktemp('calibrated') / 'model.pth'
    flags = ['--data-root', streets, '--accuracy', 90, '--confidence', 0, '--out', out]
    assert command('calibrate', TINY, trained, *flags) == 0
    return out


def test_fitted_and_scored_images_stay_apart_in_a_copy_of_the_data_too(
    calibrated, streets, tmp_path
):
    assert len(read_checkpoint(calibrated)['meta']['mmseg_hyp']['calibration_images']) == 2
    copy = shutil.copytree(streets, tmp_path / 'copy')
    assert command('test', TINY, calibrated, '--data-root', copy, '--work-dir', tmp_path) == 0
    domain = results_in(tmp_path)['domains']['cityscapes']
    assert (domain['images'], domain['left_out']['images_used_for_calibration']) == (3, 2)


def test_a_fit_on_all_images_cannot_be_scored_on_them_and_replaces_no_model(
    trained, calibrated, streets, tmp_path, capsys
):
    out, flags = shutil.copy(calibrated, tmp_path / 'model.pth'), ['--data-root', streets]
    assert command('calibrate', TINY, trained, *flags, '--all-images', '--out', out) == 0
    (earlier,) = tmp_path.glob('before_*/model.pth')
    assert earlier.read_bytes() == calibrated.read_bytes()
    assert command('test', TINY, out, *flags, '--work-dir', tmp_path) == 1
    assert 'calibrated on every image of cityscapes' in capsys.readouterr().err


@pytest.mark.parametrize(
    'flags',
    [
        ['--tta'],
        options(
            model__test_cfg__mode='slide',
            model__test_cfg__crop_size='(64,64)',
            model__test_cfg__stride='(64,64)',
        ),
    ],
)
def test_another_way_of_predicting_is_refused(calibrated, streets, tmp_path, capsys, flags):
    assert (
        command('test', TINY, calibrated, '--data-root', streets, '--work-dir', tmp_path, *flags)
        == 1
    )
    assert 'temperature was not fitted for predicting' in capsys.readouterr().err


def test_the_threshold_is_not_reported_under_another_tree(calibrated, streets, tmp_path):
    Predictor(calibrated).hierarchy.shuffled(0).save(tree := tmp_path / 'tree.yaml')
    flags = ['--data-root', streets, '--work-dir', tmp_path, '--hierarchy', tree]
    assert command('test', TINY, calibrated, *flags) == 0
    results = results_in(tmp_path)
    assert results['calibration'].keys() == {'temperature', 'fitted_on'}
    assert 'another hierarchy' in results['domains']['cityscapes']['notes'][0]
    assert 'threshold' not in Predictor(calibrated, hierarchy=tree).calibration


@pytest.mark.parametrize(('sign', 'bound'), [(1, '0.01'), (-1, '100')])
def test_a_fit_that_ends_at_its_bound_is_an_error(sign, bound):
    with pytest.raises(ValueError, match=f'its bound of {bound}:'):
        fit_temperature({'L': LogitSample(sign * 5 * torch.eye(3), torch.arange(3))})


def test_a_mask_classifier_gets_no_calibration_scores(streets, tmp_path, capsys):
    # The real head needs MMDetection, so a head of its name stands in for it.
    stand_in = type('Mask2FormerHead', (SegformerHead,), {})
    MODELS.register_module('StandInHead', force=True, module=stand_in)
    (config := tmp_path / 'config.py').write_text(f"""
_base_ = {str(TINY)!r}
model = dict(decode_head=dict(
    _delete_=True, type='StandInHead', in_channels=(16,), in_index=(0,), channels=8, num_classes=19
))
optim_wrapper = dict(offsets=None, normals=None)
""")
    flags = ['--data-root', streets, '--work-dir', tmp_path / 'run']
    assert command('train', config, '--smoke', *flags) == 0
    assert command('test', config, tmp_path / 'run', *flags) == 0
    metrics = results_in(tmp_path / 'run')['domains']['cityscapes']['metrics']
    assert {'L0/mIoU', 'L1/aAcc'} <= set(metrics)
    assert not [key for key in metrics if 'ECE' in key]
    assert 'no calibration scores, because Mask2FormerHead' in capsys.readouterr().out
    assert 'Reliability' not in (tmp_path / 'run/report.html').read_text()
    image = next(streets.glob('leftImg8bit/val/*/*'))
    assert 'L0_confidence.png' not in Predictor(tmp_path / 'run')(image).pictures()


def test_a_new_process_calibrates_with_workers_that_are_not_forked(trained, streets, tmp_path):
    settings = options(
        test_dataloader__num_workers=1, env_cfg__mp_cfg__mp_start_method='forkserver'
    )
    flags = ['--data-root', streets, '--out', tmp_path / 'fitted.pth', *settings]
    assert 'Temperature' in run(
        sys.executable, '-m', 'mmseg_hyp', 'calibrate', TINY, trained, *flags
    )
