"""Resuming a run whose length has changed."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from mmengine.runner import Runner


@contextmanager
def fitting_schedule(runner: Runner) -> Iterator[None]:
    """Around a resume: if the configured schedule ends elsewhere than the stored one, follow it.

    The stored one would keep its old end, and a longer run would go on at a rate of zero.
    """
    schedulers = runner.param_schedulers if isinstance(runner.param_schedulers, list) else []
    fresh = [copy.deepcopy(own.state_dict()) for own in schedulers]
    values = [[*map(_settings, own.optimizer.param_groups)] for own in schedulers]
    yield
    if all(own.end == state['end'] for own, state in zip(schedulers, fresh, strict=True)):
        return
    runner.logger.warning('The run has another length now: its rates follow the new schedule')
    for scheduler, state, firsts in zip(schedulers, fresh, values, strict=True):
        scheduler.load_state_dict(state)
        for group, first in zip(scheduler.optimizer.param_groups, firsts, strict=True):
            group.update(first)
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')  # about steps of the schedule without any of the optimiser
        for step in range(runner.iter):
            for scheduler in schedulers:
                if not scheduler.by_epoch or step < runner.epoch:
                    scheduler.step()


def _settings(group: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in group.items() if key != 'params'}
