"""Resuming a run whose length or learning rates have changed."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmengine.runner import Runner

_CONFIGURED_KEYS = ('lr', 'weight_decay', 'momentum')


@contextmanager
def fitting_schedule(runner: Runner) -> Iterator[None]:
    """Enter this around a resume, to follow the config if its schedule has changed.

    MMEngine restores the stored schedule, so a run that was made longer would continue at a
    learning rate of zero.
    """
    schedulers = runner.param_schedulers if isinstance(runner.param_schedulers, list) else []
    initial_states = [copy.deepcopy(scheduler.state_dict()) for scheduler in schedulers]
    initial_groups = [{**group, 'params': None} for group in _groups(runner)]
    yield
    resumed_ends = [scheduler.end for scheduler in schedulers]
    same_length = resumed_ends == [state['end'] for state in initial_states]
    if same_length and _configured_values(_groups(runner)) == _configured_values(initial_groups):
        return
    runner.logger.warning(
        "The run's length or optimiser settings have changed, so it follows the new schedule"
    )
    for scheduler, state in zip(schedulers, initial_states, strict=True):
        scheduler.load_state_dict(state)
    for group, initial in zip(_groups(runner), initial_groups, strict=True):
        group.update(initial, params=group['params'])
    with warnings.catch_warnings():
        # Schedulers warn when they step without the optimiser.
        warnings.simplefilter('ignore')
        for step in range(runner.iter):
            for scheduler in schedulers:
                if not scheduler.by_epoch or step < runner.epoch:
                    scheduler.step()


def _groups(runner: Runner) -> list[dict[str, Any]]:
    """Return the parameter groups, or none if the run has several optimiser wrappers."""
    groups = runner.optim_wrapper.param_groups
    return groups if isinstance(groups, list) else []


def _configured_values(groups: list[dict[str, Any]]) -> list[list[Any]]:
    """Return each group's values from the config, which schedulers keep as ``initial_*``."""
    return [
        [group.get(f'initial_{key}', group.get(key)) for key in _CONFIGURED_KEYS]
        for group in groups
    ]
