"""Resuming a run whose length or rates have changed."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmengine.runner import Runner

_STATED = ('lr', 'weight_decay', 'momentum')


@contextmanager
def fitting_schedule(runner: Runner) -> Iterator[None]:
    """Around a resume: if the config has another length or other rates now, follow it.

    The stored ones would stay, and a longer run would go on at a rate of zero.
    """
    schedulers = runner.param_schedulers if isinstance(runner.param_schedulers, list) else []
    states = [copy.deepcopy(own.state_dict()) for own in schedulers]
    firsts = [{**group, 'params': None} for group in _groups(runner)]
    yield
    same_length = [own.end for own in schedulers] == [state['end'] for state in states]
    if same_length and [*map(_stated, _groups(runner))] == [*map(_stated, firsts)]:
        return
    runner.logger.warning("The run's length or rates have changed: it follows the new schedule")
    for scheduler, state in zip(schedulers, states, strict=True):
        scheduler.load_state_dict(state)
    for group, first in zip(_groups(runner), firsts, strict=True):
        group.update(first, params=group['params'])
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')  # about steps of the schedule without any of the optimiser
        for step in range(runner.iter):
            for scheduler in schedulers:
                if not scheduler.by_epoch or step < runner.epoch:
                    scheduler.step()


def _groups(runner: Runner) -> list[dict[str, Any]]:
    """Empty where there are several optimisers, each with a wrapper of its own."""
    groups = runner.optim_wrapper.param_groups
    return groups if isinstance(groups, list) else []


def _stated(group: dict[str, Any]) -> list[Any]:
    """A scheduler keeps the config's value beside the one that it changes."""
    return [group.get(f'initial_{key}', group.get(key)) for key in _STATED]
