"""``--resume``. Runs that are killed or signalled are in ``test_faults``."""

import shutil

import pytest
import torch
from mmengine import Config
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import ValLoop

from mmseg_hyp.checkpoints.reading import read_checkpoint as load
from mmseg_hyp.checkpoints.saved_configs import is_saved
from mmseg_hyp.checkpoints.work_dirs import last_checkpoint
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.data.samples import Sample
from tests.helpers import PLAIN, REPOSITORY, command, options


@HOOKS.register_module()
class PowerCut(Hook):
    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter == 3:
            raise KeyboardInterrupt


def test_a_resumed_run_equals_an_uninterrupted_one_and_replays_nothing(
    plain, streets, tmp_path, monkeypatch
):
    flags = [plain, '--data-root', streets, '--work-dir', tmp_path]
    assert command('train', *flags) == 0
    uninterrupted = load(str(tmp_path / 'iter_6.pth'))['state_dict']
    (tmp_path / 'iter_6.pth').unlink()
    (tmp_path / 'last_checkpoint').write_text(str(tmp_path / 'iter_4.pth'))

    reads, read = [], Sample.read_label
    monkeypatch.setattr(Sample, 'read_label', lambda self: reads.append(self.image) or read(self))
    assert command('train', *flags, '--resume') == 0
    torch.testing.assert_close(load(str(tmp_path / 'iter_6.pth'))['state_dict'], uninterrupted)
    assert sum('train' in path.parts for path in reads) == 2 * 2


def test_an_interrupted_run_resumes_with_workers_and_amp(plain, streets, tmp_path):
    flags = [plain, '--data-root', streets, '--work-dir', tmp_path, '--amp']
    plain.write_text(PLAIN + 'train_dataloader.update(num_workers=1, persistent_workers=True)\n')
    cut = tmp_path / 'cut.py'
    cut.write_text("_base_ = 'plain.py'\ncustom_hooks = [dict(type='PowerCut')]")
    assert command('train', cut, *flags[1:]) == 130
    assert [path.name for path in tmp_path.glob('*.pth')] == ['iter_2.pth']
    assert command('train', *flags, '--resume') == 0
    optimizers = load(str(tmp_path / 'iter_6.pth'))['optimizer']['optimizers']
    assert all(1 < state['step'] <= 6 for part in optimizers for state in part['state'].values())


def test_resume_prefers_the_runs_own_checkpoint_to_the_one_that_started_it(
    plain, streets, trained, tmp_path
):
    flags = [plain, '--data-root', streets, '--work-dir', tmp_path, *options(load_from=trained)]
    assert command('train', *flags, 'train_cfg.max_iters=2') == 0
    assert command('train', '--resume', *flags, 'train_cfg.max_iters=4') == 0
    assert sorted(path.name for path in tmp_path.glob('*.pth')) == ['iter_2.pth', 'iter_4.pth']


def test_resume_without_an_own_checkpoint_only_starts_from_load_from(
    plain, streets, trained, tmp_path
):
    flags = [plain, '--data-root', streets, '--work-dir', tmp_path, *options(load_from=trained)]
    assert command('train', '--resume', *flags, 'train_cfg.max_iters=2') == 0
    assert [path.name for path in tmp_path.glob('*.pth')] == ['iter_2.pth']


@pytest.mark.parametrize('first', ['train_cfg.max_iters=2', 'optim_wrapper.optimizer.lr=1e-4'])
def test_a_run_follows_a_new_length_or_rate(plain, streets, tmp_path, first):
    flags = [plain, '--data-root', streets, '--work-dir']
    assert command('train', *flags, tmp_path / 'whole') == 0
    assert command('train', *flags, tmp_path, '--cfg-options', first) == 0
    back = options(load_from=tmp_path / 'iter_2.pth')
    assert command('train', *flags, tmp_path, '--resume', *back) == 0
    given_up = {path.name for path in tmp_path.glob('before_*/*.pth')}
    assert given_up == (set() if 'max_iters' in first else {'iter_4.pth', 'iter_6.pth'})
    assert plain.read_text() == PLAIN  # though it lies in the work directory
    rates = [
        [
            group['lr']
            for part in load(str(folder / 'iter_4.pth'))['optimizer']['optimizers']
            for group in part['param_groups']
        ]
        for folder in (tmp_path, tmp_path / 'whole')
    ]
    assert rates[0] == pytest.approx(rates[1]) and min(rates[0]) > 0


def test_the_saved_config_goes_on_from_the_end_and_where_it_lies(plain, streets, tmp_path):
    plain.write_text(PLAIN + "backbone_name = 'vit_base_patch16'\n")
    flags = [plain, '--data-root', streets, '--work-dir', tmp_path / 'run']
    assert command('train', *flags, *options(train_cfg__max_iters=2)) == 0
    assert command('train', *flags, *options(resume=True)) == 0
    assert not [*tmp_path.glob('run/before_*')]
    saved = Config.fromfile(tmp_path / 'run/plain.py')
    assert (saved.get('load_from'), saved.resume) == (None, False)

    (tmp_path / 'run/derived.py').write_text("_base_ = 'plain.py'")
    assert not is_saved(load_config(tmp_path / 'run/derived.py'))

    # As 0.1.0 saved it.
    saved.pop('saved_by_training', None)
    saved.update(load_from=str(tmp_path / 'run/iter_2.pth'), resume=True)
    saved.dump(tmp_path / 'run/old.py')
    assert load_config(tmp_path / 'run/old.py').load_from is None

    moved = (tmp_path / 'run').rename(tmp_path / 'moved')
    assert command('train', moved / 'plain.py', '--resume', *options(train_cfg__max_iters=7)) == 0
    assert load(moved)['meta']['iter'] == 7 and not (tmp_path / 'run').exists()


@pytest.mark.parametrize('by_epoch', [False, True])
def test_a_validation_that_was_cut_off_is_made_up_once(
    plain, streets, tmp_path, monkeypatch, by_epoch
):
    def validate(loop, original=ValLoop.run):
        steps.append(loop.runner.iter)
        if len(steps) == 1:
            raise KeyboardInterrupt
        return original(loop)

    steps, folder = [], tmp_path / 'run'
    monkeypatch.setattr(ValLoop, 'run', validate)
    line = [plain, '--data-root', streets, '--work-dir', folder]
    line += options(train_cfg__val_interval=4, default_hooks__checkpoint__save_best='L0/mIoU')
    if by_epoch:
        line = [REPOSITORY / 'configs/horizon/lines_small.py', '--work-dir', folder]
        line += options(
            train_cfg__max_epochs=3,
            train_cfg__val_interval=2,
            train_dataloader__dataset__count=40,
            val_dataloader__dataset__count=4,
            default_hooks__checkpoint__interval=1,
            default_hooks__checkpoint__save_best='AUC',
        )
    assert command('train', *line) == 130
    assert command('train', '--resume', *line) == 0
    assert steps == [4, 4, 6]

    (best,) = folder.glob('best_*.pth')
    assert command('train', '--resume', *line, f'load_from={best}') == 1  # it has no optimiser


def test_a_copy_of_a_run_keeps_to_its_own_checkpoints(tmp_path):
    (tmp_path / 'run').mkdir()
    for step in (12, 10, 8):
        (tmp_path / f'run/iter_{step}.pth').touch()
    (tmp_path / 'run/last_checkpoint').write_text(str(tmp_path / 'run/iter_12.pth'))
    copy = shutil.copytree(tmp_path / 'run', tmp_path / 'copy')
    (copy / 'iter_12.pth').unlink()
    assert last_checkpoint(copy) == copy / 'iter_10.pth'


def test_checkpoints_in_an_out_dir_are_resumed_and_never_overwritten(plain, streets, tmp_path):
    flags = [plain, '--data-root', streets, '--work-dir', tmp_path / 'run']
    flags += options(default_hooks__checkpoint__out_dir=tmp_path / 'store', train_cfg__max_iters=2)
    assert command('train', *flags) == 0
    first = last_checkpoint(tmp_path / 'run').read_bytes()
    assert command('train', *flags) == 0
    assert [path.read_bytes() for path in tmp_path.glob('store/run/before_*/*.pth')] == [first]
