"""Running a test inside a user's program, without changing how that program goes on."""

import contextlib
import multiprocessing
import random
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.logging import MessageHub, MMLogger
from mmengine.registry import DefaultScope
from mmengine.visualization import Visualizer
from torch import nn

from mmseg_hyp.workflows.scoring import TestRunner


class EmbeddedRunner(TestRunner):
    """A Runner that neither seeds the program's generators nor inspects the machine."""

    def set_randomness(self, *_: Any, **__: Any) -> None:
        self._seed, self._deterministic = 0, False

    def _log_env(self, env_cfg: Any) -> None:
        """Skip the description of the machine, which starts compilers to ask for their versions."""


@contextlib.contextmanager
def evaluation_mode(module: nn.Module) -> Iterator[None]:
    """Put a module in evaluation mode, and afterwards give each of its parts its own mode back."""
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, is_training in modes.items():
            part.training = is_training


@contextlib.contextmanager
def preserved_state() -> Iterator[None]:
    """Restore the random generators, and the process-wide settings that a Runner changes."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    start_method, threads = multiprocessing.get_start_method(allow_none=True), cv2.getNumThreads()
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        with torch.random.fork_rng(gpus), _separate_instances():
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        multiprocessing.set_start_method(start_method, force=True)
        cv2.setNumThreads(threads)


@contextlib.contextmanager
def _separate_instances() -> Iterator[None]:
    """Set MMEngine's global logger, scope and the like aside, since the latest of each is used."""
    kinds = (DefaultScope, MessageHub, MMLogger, Visualizer)
    earlier = {kind: dict(kind._instance_dict) for kind in kinds}
    for kind in kinds:
        kind._instance_dict.clear()
    try:
        yield
    finally:
        for logger in MMLogger._instance_dict.values():
            for handler in logger.handlers:
                handler.close()
        for kind, instances in earlier.items():
            kind._instance_dict.clear()
            kind._instance_dict.update(instances)
