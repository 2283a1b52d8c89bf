"""Ending a training safely: on a loss that is not finite, on Ctrl-C and on SIGTERM."""

import math
import os
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn

import torch
from mmengine import dist
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmseg_hyp.checkpoints.work_dirs import last_checkpoint
from mmseg_hyp.engine.recovery import keep_last_checkpoint, save_before_stopping
from mmseg_hyp.engine.signals import catch_stop_signals
from mmseg_hyp.errors import InputError, Terminated

_ADVICE = 'The checkpoints so far are valid. Lower the learning rate, or train with --fp32'


class Watchdog(Hook):
    """Stops every rank at the same step.

    Use it as a context manager around the training. From the start of the training loop until the
    context ends, Ctrl-C and SIGTERM save a checkpoint and then raise ``Terminated``.
    """

    priority = 'ABOVE_NORMAL'  # It must run before checkpoints are saved.

    def __init__(self) -> None:
        # The signal that this rank received, and the one that all ranks know of. 0 means none.
        self._received_signal = 0
        self._shared_signal = 0
        self._launcher = os.getppid() if torch.distributed.is_torchelastic_launched() else None
        self._cleanup = ExitStack()

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._cleanup.close()
        if error_type is None and self._received_signal == signal.SIGINT:
            raise KeyboardInterrupt  # It came after the last step, but the caller must stop too.

    def before_train(self, runner: Runner) -> None:
        """Start catching signals. Before this point they may interrupt, as nothing is lost."""
        self._cleanup.enter_context(catch_stop_signals(self._record_signal))

    def _record_signal(self, number: signal.Signals) -> None:
        self._received_signal = self._received_signal or number

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if self._shared_signal:
            save_before_stopping(runner)
            self._stop(runner)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        loss = (outputs or {}).get('loss', 0)
        if self._synchronize(failed=not math.isfinite(float(torch.as_tensor(loss).detach()))):
            raise InputError(f'the loss is not finite at iteration {runner.iter + 1}. {_ADVICE}')

    def before_val_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        """Stop without a new save, because hooks such as EMA swap the weights for validation."""
        self._synchronize(failed=False)
        if self._shared_signal:
            keep_last_checkpoint(Path(runner.work_dir))
            self._stop(runner)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        """Refuse weights or batch statistics that are not finite, which a finite loss can hide."""
        buffers = runner.model.named_buffers()
        statistics = [(name, buffer) for name, buffer in buffers if '.running_' in name]
        for name, weight in (*runner.model.named_parameters(), *statistics):
            if not weight.isfinite().all():
                iteration = checkpoint['meta']['iter']
                raise InputError(f'{name} is not finite after iteration {iteration}. {_ADVICE}')

    def _synchronize(self, failed: bool) -> bool:
        """Return whether any rank has failed, and share any signal in the same message."""
        if self._launcher is not None and os.getppid() != self._launcher:
            # `kill -9` ended torchrun alone. Its ranks would keep the work directory locked.
            self._record_signal(signal.SIGTERM)
        flags = torch.tensor([int(failed), int(self._received_signal)], dtype=torch.int32)
        dist.all_reduce(flags, 'max')
        any_failed, self._shared_signal = flags.tolist()
        return bool(any_failed)

    def _stop(self, runner: Runner) -> NoReturn:
        dist.barrier()
        cause = 'Ctrl-C' if self._shared_signal == signal.SIGINT else 'SIGTERM'
        path = last_checkpoint(Path(runner.work_dir))
        raise Terminated(
            f'Stopped by {cause}, after saving {path}. Go on with --resume', self._shared_signal
        )
