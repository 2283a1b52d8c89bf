"""What the commands' flags change in a config."""

from mmengine import Config

from mmseg_hyp.config.domains import Domains
from mmseg_hyp.config.loading import add_hook, datasets_of, require
from mmseg_hyp.engine.speed import mixed_precision
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.segmentation.config import hierarchy_metrics
from mmseg_hyp.tasks.segmentation.datasets.paired import BY_NAME
from mmseg_hyp.utils.settings import nodes, task_of

_METRICS_WITH_PROTOCOLS = ('HierarchyMetric', 'HorizonMetric')


def wrapper_type(config: Config) -> str | None:
    """``None`` where there are several optimisers, each with a wrapper of its own."""
    settings = config.optim_wrapper
    return settings.get('type', 'OptimWrapper') if 'optimizer' in settings else None


def set_precision(config: Config, amp: bool | None) -> None:
    """Choose the optimiser's wrapper, which holds the precision; by default, for the hardware."""
    kind, fast = wrapper_type(config), mixed_precision()
    if kind == 'OptimWrapper' and (amp or (amp is None and fast is not None)):
        config.optim_wrapper.update(type='AmpOptimWrapper', **(fast or {}))
    elif kind == 'AmpOptimWrapper' and amp is False:
        config.optim_wrapper.type = 'OptimWrapper'
        for key in ('dtype', 'loss_scale', 'use_fsdp'):
            config.optim_wrapper.pop(key, None)
    elif amp and kind != 'AmpOptimWrapper':
        raise InputError(f'--amp needs optim_wrapper.type to be OptimWrapper, got {kind!r}')


def use_amp(config: Config) -> None:
    """Test in mixed precision."""
    config.test_cfg.update(type=config.test_cfg.get('type', 'TestLoop'), fp16=True)


def set_protocol(config: Config, domains: Domains, protocol: str | None) -> str:
    """Give the datasets and the metrics one protocol, by default the config's, and return it."""
    metrics = [m for m in nodes(config.test_evaluator) if m.get('type') in _METRICS_WITH_PROTOCOLS]
    parts = metrics + [part for part in nodes(domains) if str(part.get('type')).lower() in BY_NAME]
    stated = (part['protocol'] for part in parts if 'protocol' in part)
    protocol = protocol or next(stated, 'standard')
    if protocol != 'standard' and not metrics:
        raise InputError(
            "the paper's stereo code is not published, so it has no protocol"
            if task_of(config.model) == 'stereo'
            else '--protocol needs a HierarchyMetric in test_evaluator: add --hierarchy'
        )
    for part in parts:
        part['protocol'] = protocol
    return protocol


def use_tta(config: Config) -> None:
    require(config, '--tta', 'tta_pipeline', 'tta_model')
    for dataset in datasets_of(config, 'test'):
        dataset['pipeline'] = config.tta_pipeline
    config.model = dict(config.tta_model, module=config.model)


def save_predictions(config: Config, folder: str) -> None:
    """Have one of the metrics write the predictions."""
    stock = [node for node in nodes(config.test_evaluator) if 'Metric' in str(node.get('type'))]
    for metric in (hierarchy_metrics(config) or stock)[:1]:
        metric.update(output_dir=folder, keep_results=True)


def draw_pictures(config: Config, folder: str | None, show: bool, wait_time: float) -> None:
    add_hook(config, type='PictureHook', folder=folder, show=show, wait_time=wait_time)
