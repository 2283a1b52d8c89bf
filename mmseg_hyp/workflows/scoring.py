"""Running MMEngine's validation and test loops for any task."""

import copy
from collections.abc import Sequence
from typing import Any

from mmengine import Config
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner
from torch import nn

from mmseg_hyp.task import Task

#: The keys of a config that the Runner of a test takes.
_RUNNER_KEYS = (
    'work_dir',
    'test_dataloader',
    'test_cfg',
    'test_evaluator',
    'default_hooks',
    'custom_hooks',
    'launcher',
    'env_cfg',
    'log_processor',
    'log_level',
    'visualizer',
    'default_scope',
    'randomness',
    'experiment_name',
)


class TestRunner(Runner):
    """Runs the test loops and hooks of a config on a model that has been loaded already."""

    def __init__(self, config: Config, model: nn.Module) -> None:
        config = copy.deepcopy(config)
        settings = {key: config[key] for key in _RUNNER_KEYS if key in config}
        super().__init__(model, **settings, cfg=config)

    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> nn.Module:
        """Leave the model as it is, because a test shares no gradients between ranks."""
        return model

    def dump_config(self) -> None:
        """Leave the config that training saved in the work directory. The log has this one."""

    def build_domain_loop(self, loader: dict[str, Any], evaluator: Any) -> Any:
        """Build a test loop for one domain's data loader and evaluator."""
        self._test_dataloader, self._test_evaluator = loader, evaluator
        return self.build_test_loop(self.cfg.test_cfg.to_dict())

    def select_loop(self, loop: Any) -> None:
        """Make ``loop`` the one that hooks see."""
        self._test_loop = loop


def prepare_scoring(runner: Runner, task: Task, metrics: Sequence[Any]) -> None:
    """Let the task adapt a Runner's model to the metrics and hooks that read its predictions."""
    has_other_readers = any(
        getattr(hook, 'draw', False) or not type(hook).__module__.startswith(('mmengine', 'mmseg'))
        for hook in runner.hooks
    )
    model = runner.model.module if is_model_wrapper(runner.model) else runner.model
    task.prepare_model(model, metrics, has_other_readers)
