"""Ending a training well: on a loss that is not finite, and when a cluster wants its nodes back."""

import math
import os
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from mmengine import dist
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmseg_hyp.errors import InputError, Terminated
from mmseg_hyp.files import atomic_write

_ADVICE = 'The checkpoints so far are sound. Lower the learning rate, or train with --fp32'


class Watchdog(Hook):
    """Stops every rank at the same step. As a context, it listens for SIGTERM."""

    priority = 'ABOVE_NORMAL'  # before checkpoints are saved

    def __init__(self) -> None:
        self._signalled = self._agreed = False

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._former = signal.signal(signal.SIGTERM, self._note)

    def __exit__(self, *_: object) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._former)

    def _note(self, *_: object) -> None:
        self._signalled = True

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        loss = (outputs or {}).get('loss', 0)
        if self._on_any_rank(not math.isfinite(float(torch.as_tensor(loss).detach()))):
            raise InputError(f'the loss is not finite at iteration {runner.iter + 1}. {_ADVICE}')

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        """A finite loss can still have had an infinite gradient, or infinite batch statistics."""
        statistics = [own for own in runner.model.named_buffers() if '.running_' in own[0]]
        for name, weight in (*runner.model.named_parameters(), *statistics):
            if not weight.isfinite().all():
                iteration = checkpoint['meta']['iter']
                raise InputError(f'{name} is not finite after iteration {iteration}. {_ADVICE}')

    def _on_any_rank(self, failed: bool) -> bool:
        """Share ``failed``, and in the same message whether a signal came."""
        flags = torch.tensor([failed, self._signalled], dtype=torch.int32)
        dist.all_reduce(flags, 'max')
        failed, self._agreed = map(bool, flags.tolist())
        return failed

    def before_val_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        self._on_any_rank(False)
        self._stop_if_agreed(runner)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        self._stop_if_agreed(runner)

    def _stop_if_agreed(self, runner: Runner) -> None:
        """Between steps, the schedule and the counters describe the same moment."""
        if not self._agreed:
            return
        path = Path(runner.work_dir, f'iter_{runner.iter}.pth')
        meta = {'iter': runner.iter, 'epoch': runner.epoch}
        runner.save_checkpoint(runner.work_dir, path.name, meta=meta)
        if dist.is_main_process():
            with atomic_write(path.with_name('last_checkpoint')) as stream:
                stream.write(os.fsencode(path))
        dist.barrier()
        raise Terminated(f'Stopped by SIGTERM, after saving {path}. Go on with --resume')


def start_worker(start: Callable[[int], None] | None, worker: int) -> None:
    """Start a data-loader worker that takes SIGTERM only from its parent.

    Schedulers and torchrun signal every process of a job, and a worker's death would end the
    training before it had saved.
    """

    def wait_for_parent(parent: int) -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent:
            pass
        os._exit(0)

    if hasattr(signal, 'sigwaitinfo'):  # macOS lacks it
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=wait_for_parent, args=(os.getppid(),), daemon=True).start()
    if start:
        start(worker)
