"""What happens to a training that is killed, runs out of disk, or diverges."""

import errno
import os
import re
import shutil
import signal
import sys
import time

import pytest
import torch
from mmengine.evaluator import Evaluator
from mmengine.hooks import Hook
from mmengine.logging import MessageHub
from mmengine.registry import HOOKS

from mmseg_hyp.checkpoints.reading import read_checkpoint
from mmseg_hyp.checkpoints.work_dirs import find_checkpoint, lock_work_dir
from mmseg_hyp.engine.saving import AtomicLocalBackend
from tests.helpers import NARROW, REPOSITORY, TINY, command, finish, free_port, options, start

SHORT = """
custom_imports = dict(imports=['mmseg_hyp.plugin', 'tests.test_faults'])
default_hooks = dict(checkpoint=dict(interval=2, max_keep_ckpts=1))
"""
#: Without augmentation, a step depends only on the order of the data.
SEGMENTATION = f"""
_base_ = {str(TINY)!r}
train_dataloader = dict(batch_sampler=dict(total=2), dataset=dict(pipeline=_base_.test_pipeline))
train_cfg = dict(max_iters=6)
"""
CONFIGS = {
    'flat': SEGMENTATION,
    'hssn': SEGMENTATION
    + """
model = dict(decode_head=dict(
    _delete_=True, type='HSSNHead', base='FCNHead', in_channels=128, channels=8, num_classes=19,
    hierarchy='cityscapes', classes='cityscapes', dropout_ratio=0))
optim_wrapper = dict(offsets=None, normals=None)
""",
    'stereo': f"""
_base_ = {str(NARROW)!r}
train_dataloader = dict(batch_sampler=dict(total=2), dataset=dict(count=6, size=(16, 48)))
train_cfg = dict(_delete_=True, type='EpochBasedTrainLoop', max_epochs=2)
val_cfg, val_dataloader, val_evaluator = None, None, None
randomness = dict(seed=3)
""",
}
HOLD_LOCK = """
import os, pathlib, sys, time
from mmseg_hyp.checkpoints.work_dirs import lock_work_dir
with lock_work_dir(pathlib.Path(sys.argv[1])):
    if os.fork() == 0:
        print('forked', flush=True)
    time.sleep(60)
"""


@HOOKS.register_module()
class Fault(Hook):
    """Causes a fault in the fourth step, on the last rank."""

    def __init__(self, kind):
        self.kind = kind

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        torch.manual_seed(runner.iter)  # HSSN draws its triplets at random
        if runner.iter == 3 and runner.rank == runner.world_size - 1:
            getattr(self, self.kind)(runner, data_batch)

    def nothing(self, runner, batch):
        pass

    def term(self, runner, batch):
        os.kill(os.getpid(), signal.SIGTERM)

    def infinite_statistics(self, runner, batch):
        runner.model.decode_head.convs[0].bn.running_var.fill_(torch.inf)

    def term_all(self, runner, batch):
        os.system('kill -TERM 0')  # as a scheduler does: from outside, to the workers too

    def ctrl_c(self, runner, batch):
        """A terminal signals its foreground process group, which under torchrun is the launcher."""
        leader = os.getppid() if runner.distributed else os.getpid()
        os.killpg(leader, signal.SIGINT)
        time.sleep(0.5)

    def ctrl_c_twice(self, runner, batch):
        self.ctrl_c(runner, batch)
        self.ctrl_c(runner, batch)
        time.sleep(60)

    def kill(self, runner, batch):
        os.kill(os.getpid(), signal.SIGKILL)

    def kill_in_save(self, runner, batch):
        def truncate_and_die(descriptor):
            os.ftruncate(descriptor, 10)
            self.kill(runner, batch)

        os.fsync = truncate_and_die

    def fill_disk(self, runner, batch):
        import resource

        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    def nan(self, runner, batch):
        batch['inputs'] = [image * torch.nan for image in batch['inputs']]

    def unlabelled(self, runner, batch):
        if isinstance(batch['data_samples'], dict):
            batch['data_samples']['truth'].fill_(torch.nan)
        else:
            for sample in batch['data_samples']:
                sample.gt_sem_seg.data.fill_(255)


@pytest.fixture
def train(tmp_path, streets):
    """The arguments of a training of six steps, in ``tmp_path / folder``."""

    def arguments(kind, task='flat', folder='rün 1'):
        config = tmp_path / f'{task} {kind}.py'
        config.write_text(
            f"{CONFIGS[task]}{SHORT}custom_hooks = [dict(type='Fault', kind={kind!r})]"
        )
        return [
            config,
            *['--data-root', streets] * (task != 'stereo'),
            '--work-dir',
            tmp_path / folder,
        ]

    return arguments


def launch(*arguments, ranks=1):
    config, *flags = arguments
    line = [REPOSITORY / 'tools/dist_train.sh', config, ranks, *flags]
    if ranks == 1:
        line = [sys.executable, REPOSITORY / 'tools/train.py', *arguments]
    return start(*line, PYTHONPATH=str(REPOSITORY), OMP_NUM_THREADS='1')


def outcome(process):
    output, _ = process.communicate(timeout=300)
    return process.returncode, output


def saved(folder):
    return sorted(path.name for path in folder.iterdir() if '.pth' in path.name)


@pytest.mark.parametrize('task', ['hssn', 'stereo'])
def test_sigterm_saves_first_and_the_run_ends_as_an_uninterrupted_one(
    train, tmp_path, task, capsys
):
    sparse = options(default_hooks__checkpoint__interval=100)
    assert command('train', *train('nothing', task, 'whole'), *sparse) == 0
    assert command('train', *train('term', task), *sparse) == 143
    assert 'Go on with --resume' in capsys.readouterr().err
    assert saved(tmp_path / 'rün 1') == ['iter_4.pth']
    assert command('train', *train('nothing', task), '--resume', *sparse) == 0
    whole, resumed = (read_checkpoint(tmp_path / name) for name in ('whole', 'rün 1'))
    torch.testing.assert_close(resumed['state_dict'], whole['state_dict'])
    torch.testing.assert_close(resumed['optimizer']['state'], whole['optimizer']['state'])
    assert resumed['param_schedulers'] == whole['param_schedulers']


def test_a_pre_empted_job_with_ranks_and_workers_saves(train, tmp_path):
    flags = options(train_dataloader__num_workers=1, default_hooks__checkpoint__interval=100)
    status, output = outcome(launch(*train('term_all'), *flags, ranks=2))
    assert status and 'Stopped by SIGTERM' in output
    assert read_checkpoint(tmp_path / 'rün 1')['meta']['iter'] == 4


def test_ctrl_c_saves_with_ranks_and_workers_and_the_run_resumes(train, tmp_path):
    flags = options(default_hooks__checkpoint__interval=100)
    status, output = outcome(
        launch(*train('ctrl_c'), *flags, 'train_dataloader.num_workers=1', ranks=2)
    )
    assert status == 130 and 'Stopped by Ctrl-C' in output and 'Traceback' not in output
    assert saved(tmp_path / 'rün 1') == ['iter_4.pth']
    assert command('train', *train('nothing'), '--resume', *flags) == 0
    assert saved(tmp_path / 'rün 1') == ['iter_4.pth', 'iter_6.pth']


def test_a_second_ctrl_c_exits_without_finishing_the_step(train, tmp_path):
    status, output = outcome(launch(*train('ctrl_c_twice')))
    assert status == 130 and 'Press Ctrl-C again' in output
    assert saved(tmp_path / 'rün 1') == ['iter_2.pth']


def test_checkpoints_by_the_clock_neither_pile_up_nor_replace_regular_ones(
    train, tmp_path, monkeypatch
):
    def record(hook, runner, batch_idx, data_batch=None, outputs=None):
        listings.append(saved(tmp_path / 'rün 1'))

    listings = []
    monkeypatch.setattr(Fault, 'after_train_iter', record)
    flags = options(recovery_interval=0, default_hooks__checkpoint__interval=3)
    assert command('train', *train('nothing'), *flags) == 0
    assert listings == [
        [],
        ['recovery_iter_1.pth'],
        ['recovery_iter_2.pth'],
        ['iter_3.pth'],
        ['iter_3.pth', 'recovery_iter_4.pth'],
        ['iter_3.pth', 'recovery_iter_5.pth'],
    ]
    assert saved(tmp_path / 'rün 1') == ['iter_3.pth', 'iter_6.pth']


@pytest.mark.parametrize('interrupted', [False, True])
def test_the_weights_are_saved_before_a_validation(train, tmp_path, monkeypatch, interrupted):
    def fail(*arguments, **settings):
        if not interrupted:
            raise MemoryError
        signal.raise_signal(signal.SIGINT)

    flags = options(train_cfg__val_interval=3, default_hooks__checkpoint__interval=100)
    with monkeypatch.context() as patch:
        patch.setattr(Evaluator, 'process', fail)
        assert command('train', *train('nothing'), *flags) == (130 if interrupted else 1)
    folder = tmp_path / 'rün 1'
    assert saved(folder) == ['iter_3.pth' if interrupted else 'recovery_iter_3.pth']
    (folder / 'last_checkpoint').write_text('')
    assert read_checkpoint(folder)['meta']['iter'] == 3
    assert command('train', *train('nothing'), '--resume', *flags) == 0
    assert saved(folder) == (['iter_3.pth', 'iter_6.pth'] if interrupted else ['iter_6.pth'])


@pytest.mark.parametrize('kind', ['kill_in_save', 'fill_disk'])
def test_a_failed_save_leaves_the_last_checkpoint_for_resume(train, tmp_path, kind):
    status, output = outcome(launch(*train(kind)))
    folder = tmp_path / 'rün 1'
    assert status == (1 if kind == 'fill_disk' else -signal.SIGKILL)
    assert (os.strerror(errno.EFBIG) in output) == (
        kind == 'fill_disk'
    ) and 'Traceback' not in output
    (folder / 'last_checkpoint').write_text('')  # the pointer is written in place
    assert read_checkpoint(folder)['meta']['iter'] == 2
    assert command('train', *train('nothing'), '--resume') == 0
    assert saved(folder) == ['iter_4.pth', 'iter_6.pth']
    assert not [*folder.glob('before_*')]


@pytest.mark.parametrize('keys', [['rising'], ['rising', 'falling']])
def test_the_best_checkpoint_outlives_a_failed_save_and_a_resumed_copy(
    train, tmp_path, monkeypatch, keys
):
    def scores(evaluator, size):
        step = MessageHub.get_current_instance().get_info('iter')
        return {'rising': step, 'falling': -step}

    def best(folder):
        return {name for name in saved(folder) if name.startswith('best')}

    def put(backend, content, path, original=AtomicLocalBackend.put):
        if 'best_rising_iter_4' in path:
            raise OSError(errno.ENOSPC, 'No space left on device')
        original(backend, content, path)

    monkeypatch.setattr(Evaluator, 'evaluate', scores)
    flags = options(
        train_cfg__val_interval=2,
        default_hooks__checkpoint__save_best=keys,
        default_hooks__checkpoint__rule='greater',
    )
    folder, early = tmp_path / 'rün 1', {f'best_{key}_iter_2.pth' for key in keys}
    with monkeypatch.context() as patch:
        patch.setattr(AtomicLocalBackend, 'put', put)
        assert command('train', *train('nothing'), *flags) == 1
    assert best(folder) == early

    copy = shutil.copytree(folder, tmp_path / 'copy')
    assert command('train', *train('nothing', folder='copy'), '--resume', *flags) == 0
    assert best(folder) == early
    assert best(copy) == early - {'best_rising_iter_2.pth'} | {'best_rising_iter_6.pth'}


def test_a_work_directory_stands_for_its_latest_best_checkpoint(tmp_path):
    for name in (
        'best_AUC_epoch_9',
        'best_AUC_epoch_10',
        'best_AUC_epoch_10_calibrated',
        'epoch_12',
    ):
        (tmp_path / f'{name}.pth').touch()
    assert find_checkpoint(tmp_path) == str(tmp_path / 'best_AUC_epoch_10.pth')
    (tmp_path / 'best_CRPS_epoch_11.pth').touch()
    assert find_checkpoint(tmp_path) == str(tmp_path / 'epoch_12.pth')


def test_a_second_training_stays_out_of_a_folder_in_use(train, tmp_path):
    folder = tmp_path / 'rün 1'
    assert command('train', *train('nothing')) == 0
    with lock_work_dir(folder):
        status, output = outcome(launch(*train('nothing')))
    assert status == 1 and 'another training is running' in output
    assert saved(folder) == ['iter_4.pth', 'iter_6.pth']


def test_the_lock_ends_with_a_killed_process_whose_forked_worker_lives_on(tmp_path):
    holder = start(sys.executable, '-c', HOLD_LOCK, tmp_path, PYTHONPATH=str(REPOSITORY))
    try:
        assert holder.stdout.readline() == 'forked\n'
        with pytest.raises(ValueError, match='another training'), lock_work_dir(tmp_path):
            pass
        holder.kill()
        holder.wait()
        with lock_work_dir(tmp_path):
            pass
    finally:
        os.killpg(holder.pid, signal.SIGKILL)
        holder.stdout.close()


@pytest.mark.parametrize('kind', ['nan', 'infinite_statistics'])
def test_what_is_not_finite_stops_the_run_before_its_checkpoint(train, tmp_path, kind, capsys):
    assert command('train', *train(kind)) == 1
    assert re.search('not finite (at|after) iteration 4', capsys.readouterr().err)
    assert saved(tmp_path / 'rün 1') == ['iter_2.pth']


@pytest.mark.parametrize('task', ['hssn', 'stereo'])
def test_an_unlabelled_batch_on_one_rank_harms_none(train, tmp_path, task):
    finish(launch(*train('unlabelled', task), ranks=2))
    weights = read_checkpoint(tmp_path / 'rün 1')['state_dict']
    assert all(weight.isfinite().all() for weight in weights.values())


def test_a_dead_rank_ends_the_job_and_the_last_save_by_the_clock_resumes(train, tmp_path):
    flags = options(recovery_interval=0, default_hooks__checkpoint__interval=100)
    status, output = outcome(launch(*train('kill'), *flags, ranks=2))
    assert status and 'rank 1 ended with SIGKILL' in output and 'Traceback' not in output
    assert read_checkpoint(tmp_path / 'rün 1')['meta']['iter'] in (2, 3)  # Rank 0 may be saving.
    assert command('train', *train('nothing'), '--resume', *flags) == 0
    assert saved(tmp_path / 'rün 1') == ['iter_6.pth']


def test_nodes_that_see_different_checkpoints_do_not_resume(train, tmp_path):
    assert command('train', *train('nothing', folder='0'), *options(train_cfg__max_iters=2)) == 0
    port, nodes = free_port(), []
    for rank in '01':
        config, *flags = train('nothing', folder=rank)
        line = [REPOSITORY / 'tools/dist_train.sh', config, 1, '--resume', *flags]
        nodes.append(
            start(*line, NNODES='2', NODE_RANK=rank, PORT=port, PYTHONPATH=str(REPOSITORY))
        )
    statuses, outputs = zip(*map(outcome, nodes), strict=True)
    assert all(statuses) and 'must see the same work directory' in outputs[0]
