"""Catching the signals that ask a training to stop, so that it can save first."""

import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
#: Wrappers such as ``timeout`` deliver one Ctrl-C twice. Signals this close count as one.
_REPEAT_SECONDS = 0.1
_NOTICE = b'\nSaving a checkpoint after this step. Press Ctrl-C again to exit without it.\n'


@contextmanager
def catch_stop_signals(callback: Callable[[signal.Signals], None]) -> Iterator[None]:
    """Pass Ctrl-C, SIGTERM and SIGHUP to ``callback``, and exit at once on a second Ctrl-C.

    Python runs signal handlers in the main thread, and only between its calls into torch. A
    separate thread therefore waits for the second Ctrl-C, which then also ends a long step.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def handle(number: int, frame: object) -> None:
        callback(signal.Signals(number))

    reader, writer = socket.socketpair()
    writer.setblocking(False)
    threading.Thread(target=_exit_on_second_interrupt, args=(reader,), daemon=True).start()
    with writer, ExitStack() as cleanup:
        cleanup.callback(writer.shutdown, socket.SHUT_WR)  # This ends the thread.
        cleanup.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
        for number in (*_STOP_SIGNALS, *_hangup_signals()):
            cleanup.callback(signal.signal, number, signal.signal(number, handle))
        yield


def _hangup_signals() -> list[signal.Signals]:
    """Return the signal of a closed terminal, unless ``nohup`` has asked to ignore it."""
    if not hasattr(signal, 'SIGHUP') or signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        return []
    return [signal.SIGHUP]


def _exit_on_second_interrupt(signal_numbers: socket.socket) -> None:
    """Exit on any stop signal after a Ctrl-C. ``torchrun`` forwards a second one as SIGTERM."""
    interrupted_at = None
    with signal_numbers:
        while received := signal_numbers.recv(1):
            number = received[0]
            if interrupted_at is None:
                if number == signal.SIGINT:
                    interrupted_at = time.monotonic()
                    with suppress(OSError):  # Ctrl-C also ends a `tee` that reads the output.
                        os.write(2, _NOTICE)
            elif number in _STOP_SIGNALS and time.monotonic() - interrupted_at > _REPEAT_SECONDS:
                for worker in multiprocessing.active_children():
                    worker.kill()
                os._exit(128 + signal.SIGINT)


def start_worker(start: Callable[[int], None] | None, worker: int) -> None:
    """Start a data-loader worker that ignores Ctrl-C, and takes SIGTERM only from its parent.

    Terminals, schedulers and ``torchrun`` signal every process of a job, and a worker's death would
    end the training before it had saved.
    """

    def wait_for_parent(parent: int) -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent:
            pass
        os._exit(0)

    for number in (signal.SIGINT, *_hangup_signals()):
        signal.signal(number, signal.SIG_IGN)
    if hasattr(signal, 'sigwaitinfo'):  # macOS does not have it.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=wait_for_parent, args=(os.getppid(),), daemon=True).start()
    if start:
        start(worker)
