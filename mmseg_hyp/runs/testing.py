"""Testing one model on several domains, saving the results as each domain finishes."""

import copy
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mmcv
import mmengine
import mmseg
import torch
from mmengine import Config, dist
from mmengine.registry import init_default_scope
from mmengine.runner import Runner

import mmseg_hyp
from mmseg_hyp.datasets.base import BY_NAME
from mmseg_hyp.deployment.cards import Card
from mmseg_hyp.engine.checkpoint_guard import guard_of
from mmseg_hyp.engine.speed import prepare_for_inference
from mmseg_hyp.engine.tallies import TallyMetric
from mmseg_hyp.engine.work_dirs import find_checkpoint
from mmseg_hyp.engine.wrappers import unwrapped
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.metric import HierarchyMetric
from mmseg_hyp.reporting import results as result_files
from mmseg_hyp.reporting.report import PAGE, write_report
from mmseg_hyp.reporting.summary import terminal_summary
from mmseg_hyp.runs.checks import require_sound
from mmseg_hyp.runs.configs import add_hook, datasets_of
from mmseg_hyp.runs.domains import Domains, build_datasets, describe
from mmseg_hyp.runs.entries import WORST_IMAGES, details, subsets_by_path
from mmseg_hyp.runs.pictures import PictureHook
from mmseg_hyp.runs.switches import fill_in_classes, hierarchy_metrics, score_coarsely
from mmseg_hyp.settings import nodes

_OWN_METRICS = ('HierarchyMetric', 'HorizonMetric')


class _TestRunner(Runner):
    def dump_config(self) -> None:
        """Leave the config that training saved in the work directory; the log has this one."""


def test(
    config: Config,
    checkpoint: str,
    domains: Domains,
    protocol: str | None = None,
    ensemble: Sequence[str] = (),
) -> None:
    """Score each domain, and write ``results.json`` and its report in ``config.work_dir``.

    Domains that an earlier run with the same weights, settings and files left in that file are
    kept, unless it has them all: a finished test that is started again runs again.

    Args:
        config: It is changed in place.
        checkpoint: A file, a URL, or a work directory.
        domains: From ``own_domain`` or ``parse_domains``.
        protocol: For the datasets and the metric alike. By default, the config's.
        ensemble: More checkpoints, whose probabilities are averaged with the first one's.
    """
    checkpoint, *ensemble = map(find_checkpoint, (checkpoint, *ensemble))
    fill_in_classes(config, 'test', domains)
    protocol = _set_protocol(config, domains, protocol)
    init_default_scope(config.default_scope)
    datasets = build_datasets(domains)
    config.update(load_from=checkpoint, resume=False)
    add_hook(config, type='CheckpointGuard', testing=True)
    runner = _TestRunner.from_cfg(config)

    loops = {
        name: _loop(runner, name, dataset, len(datasets)) for name, dataset in datasets.items()
    }
    runner._test_loop = next(iter(loops.values()))
    runner.call_hook('before_run')
    _load(runner, checkpoint, ensemble)
    results = _heading(runner, checkpoint, protocol) | {'ensemble': list(ensemble)}
    prepare_for_inference(runner.model)
    score_coarsely(runner, runner.test_evaluator)
    descriptions = {name: describe(dataset) for name, dataset in datasets.items()}
    done = _finished_before(runner, results, descriptions)
    require_sound(
        [dataset for name, dataset in datasets.items() if name not in done], runner.logger
    )

    for name, loop in loops.items():
        if name in done:
            runner.logger.info(f'{name}: kept from the earlier run in {runner.work_dir}')
            continue
        runner.logger.info(f'{name}: {len(datasets[name])} images, {protocol} protocol')
        runner._test_loop = loop
        for hook in runner.hooks:
            if isinstance(hook, PictureHook) and len(loops) > 1:
                hook.subfolder = result_files.slug(name)
        for metric in loop.evaluator.metrics:
            if isinstance(metric, TallyMetric):
                metric.subset_of = subsets_by_path(datasets[name])
        metrics = loop.run()
        done[name] = _entries(runner, name, {**descriptions[name], 'metrics': metrics})
        results['domains'] = {
            key: entry for domain in loops for key, entry in done.get(domain, {}).items()
        }
        results['pending'] = [domain for domain in loops if domain not in done]
        if dist.is_main_process():
            # The next test replaces the file in the work directory, but not the one by its log.
            for folder in (runner.log_dir, runner.work_dir):
                result_files.save(results, Path(folder))
            write_report(result_files.load_runs([runner.work_dir]), Path(runner.work_dir))
    runner.call_hook('after_run')
    if dist.is_main_process():
        print(terminal_summary(result_files.load_runs([runner.work_dir])))
        print(f'Report: {Path(config.work_dir, PAGE)}')


def _set_protocol(config: Config, domains: Domains, protocol: str | None) -> str:
    metrics = [part for part in nodes(config.test_evaluator) if part.get('type') in _OWN_METRICS]
    parts = metrics + [part for part in nodes(domains) if str(part.get('type')).lower() in BY_NAME]
    stated = (part['protocol'] for part in parts if 'protocol' in part)
    protocol = protocol or next(stated, 'standard')
    for part in parts:
        part['protocol'] = protocol
    for metric in hierarchy_metrics(config):
        metric.setdefault('keep_worst', WORST_IMAGES)
        metric.setdefault('backoff', True)
    for metric in nodes(config.test_evaluator):
        if metric.get('type') == 'StereoMetric':
            metric.setdefault('keep_worst', WORST_IMAGES)
            if protocol != 'standard':
                raise InputError("the paper's stereo code is not published, so it has no protocol")
    if protocol != 'standard' and not metrics:
        raise InputError('--protocol needs a HierarchyMetric in test_evaluator: add --hierarchy')
    return protocol


def _loop(runner: Runner, name: str, dataset: Any, domains: int) -> Any:
    config = runner.cfg.copy().to_dict()
    if domains > 1:  # file names repeat between domains
        for metric in nodes(config['test_evaluator']):
            if metric.get('output_dir'):
                metric['output_dir'] = str(Path(metric['output_dir'], result_files.slug(name)))
    # Workers that outlived their domain would pile up.
    loader = {**config['test_dataloader'], 'dataset': dataset, 'persistent_workers': False}
    runner._test_dataloader, runner._test_evaluator = loader, config['test_evaluator']
    return runner.build_test_loop(config['test_cfg'])


def _load(runner: Runner, checkpoint: str, ensemble: Sequence[str]) -> None:
    model = unwrapped(runner.model)
    if ensemble and not hasattr(model, 'ensemble_with'):
        raise InputError('--ensemble is for horizon models')
    others = []
    for file in ensemble:
        runner.load_checkpoint(file)
        others.append(copy.deepcopy(model))
    runner.load_checkpoint(checkpoint)
    if others:
        model.ensemble_with(others)


def _heading(runner: Runner, checkpoint: str, protocol: str) -> dict[str, Any]:
    config = runner.cfg
    libraries = (mmseg_hyp, mmseg, mmengine, mmcv, torch)
    versions = {library.__name__: str(library.__version__) for library in libraries}
    settings = [
        versions,
        [getattr(metric, 'hierarchy', None) for metric in runner.test_evaluator.metrics],
        *(config.get(key) for key in ('model', 'test_cfg', 'test_evaluator', 'custom_hooks')),
        [dataset['pipeline'] for dataset in datasets_of(config, 'test')],
    ]
    digest = hashlib.sha256(repr(settings).encode())
    for tensor in runner.model.state_dict().values():
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy())
    stamp = guard_of(runner).loaded
    return {
        'format_version': result_files.FORMAT_VERSION,
        'config': config.filename,
        'checkpoint': checkpoint,
        'smoke': stamp.get('smoke', False),
        'calibration': stamp.get('calibration'),
        'protocol': protocol,
        'tta': 'module' in config.model,
        'amp': bool(config.test_cfg.get('fp16')),
        'versions': versions,
        'fingerprint': digest.hexdigest(),
    }


def _finished_before(
    runner: Runner, heading: dict[str, Any], descriptions: dict[str, dict[str, Any]]
) -> dict[str, dict[str, Any]]:
    """For each domain that need not run again, its entry and those of its subsets."""
    done: dict[str, dict[str, Any]] = {}
    path = Path(runner.work_dir, result_files.FILE_NAME)
    if dist.is_main_process() and path.exists():
        earlier = result_files.load(path)
        entries = earlier['domains'] if earlier.get('fingerprint') == heading['fingerprint'] else {}
        for name, description in descriptions.items():
            if entries.get(name, {}).get('fingerprint') == description['fingerprint']:
                done[name] = {
                    key: entry
                    for key, entry in entries.items()
                    if entry.get('part_of', key) == name
                }
    shared = [{} if len(done) == len(descriptions) else done]
    dist.broadcast_object_list(shared)
    return shared[0]


def _entries(runner: Runner, name: str, entry: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The entries of the domain that has just run: its own, and one for each subset."""
    entries = {name: entry}
    folder = Path(runner.log_dir, 'pictures', result_files.slug(name))
    for metric in runner.test_evaluator.metrics if dist.is_main_process() else ():
        fields, subsets = details(
            metric, runner.test_dataloader.dataset, folder, Path(runner.work_dir)
        )
        entry.update(fields)
        if isinstance(metric, HierarchyMetric) and metric.backoff:
            entry.update(_reached(metric, guard_of(runner).loaded))
        entries.update({f'{name}/{key}': {'part_of': name, **own} for key, own in subsets.items()})
    return entries


def _reached(metric: HierarchyMetric, stamp: dict[str, Any]) -> dict[str, Any]:
    """What the checkpoint's back-off threshold gives, if it was fitted under this tree."""
    threshold, card = stamp.get('calibration', {}).get('threshold'), Card.stored(stamp)
    if threshold is None or not card or card.hierarchy.ancestors != metric.hierarchy.ancestors:
        return {}
    return {'backoff': metric.total.backoff.at(threshold)}
