"""The steps that every command with a config begins with."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mmengine import Config, dist
from mmengine.registry import init_default_scope
from mmengine.utils.dl_utils import set_multi_processing

from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.config.final import apply_options, final_config
from mmseg_hyp.config.options import Options
from mmseg_hyp.engine.datasets import build_datasets, check_datasets
from mmseg_hyp.task import DataUse, Task, task_of

#: How long a rank waits for another that checks files, draws or saves. NCCL's default of ten
#: minutes is too short for a slow disk. A rank that fails does not use this up: torchrun ends all.
_TIMEOUT_SECONDS = 6 * 3600


@dataclass(frozen=True)
class Preparation:
    """A command's final config and its checked data.

    Attributes:
        config: The final config, which no later step changes.
        task: Its task.
        datasets: ``'train'`` and perhaps ``'val'`` for a training, and otherwise each domain.
        facts: What the task found in them.
    """

    config: Config
    task: Task
    datasets: dict[str, Any]
    facts: Any

    @property
    def dataset_meta(self) -> dict[str, Any]:
        """The description of the first dataset, which has the model's classes."""
        return getattr(next(iter(self.datasets.values())), 'metainfo', {})

    def model_spec(self) -> ModelSpec:
        return ModelSpec.from_config(self.config.to_dict(), self.dataset_meta, self.facts)

    def scoring_loader(self, name: str) -> dict[str, Any]:
        """Return the data loader settings of a domain, whose workers end with it."""
        loader = self.config.test_dataloader
        return {**loader, 'dataset': self.datasets[name], 'persistent_workers': False}


def prepare(
    source: Config, options: Options, use: DataUse, overrides: Mapping[str, Any] | None = None
) -> Preparation:
    """Build and check the data that a config and the options name, and make the final config."""
    draft = apply_options(source, options)
    task = task_of(draft)
    init_default_scope(draft.default_scope)
    _set_up_processes(draft)

    if options.is_training:
        loaders = {phase: draft.get(f'{phase}_dataloader') for phase in ('train', 'val')}
        settings = {phase: loader['dataset'] for phase, loader in loaders.items() if loader}
    else:
        settings = draft.test_domains
    datasets = build_task_datasets(task, settings, use)
    check_datasets(datasets.values())
    facts = task.inspect_data(draft, datasets, use)
    return Preparation(final_config(source, options, facts, overrides), task, datasets, facts)


def build_task_datasets(task: Task, settings: Mapping[str, Any], use: DataUse) -> dict[str, Any]:
    return build_datasets(task.dataset_settings(copy.deepcopy(settings), use))


def _set_up_processes(config: Config) -> None:
    """Do this before a Runner would: the ranks share the data's check, and some commands have none.

    MMEngine starts a data loader's workers by forking, where Python's default would import the
    whole stack again in each.
    """
    environment, is_distributed = config.get('env_cfg', {}), config.launcher != 'none'
    set_multi_processing(**environment.get('mp_cfg', {}), distributed=is_distributed)
    if is_distributed and not dist.is_distributed():
        settings = {'timeout': _TIMEOUT_SECONDS, **environment.get('dist_cfg', {})}
        dist.init_dist(config.launcher, **settings)
