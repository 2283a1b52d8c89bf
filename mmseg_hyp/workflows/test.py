"""Testing one model on several domains, saving the results as each domain finishes."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine import Config, dist
from mmengine.registry import init_default_scope
from mmengine.runner import Runner

from mmseg_hyp.checkpoints.model_spec import trained_classes, trained_image_format
from mmseg_hyp.checkpoints.reading import Checkpoint, metadata_of, read_checkpoint, weights_of
from mmseg_hyp.checkpoints.work_dirs import find_checkpoint
from mmseg_hyp.config.domains import Domains, build_datasets
from mmseg_hyp.config.final import set_protocol
from mmseg_hyp.config.loading import add_hook
from mmseg_hyp.engine.speed import prepare_for_inference
from mmseg_hyp.engine.streaming_metric import StreamingMetric
from mmseg_hyp.engine.wrappers import unwrapped
from mmseg_hyp.errors import InputError
from mmseg_hyp.reporting import results as result_files
from mmseg_hyp.reporting.report import PAGE, write_report
from mmseg_hyp.reporting.summary import terminal_summary
from mmseg_hyp.tasks.segmentation.checks import require_same_classes
from mmseg_hyp.tasks.segmentation.config import fill_in_classes
from mmseg_hyp.tasks.segmentation.pipelines import check_for_scoring, use_image_format
from mmseg_hyp.tasks.segmentation.report import ask_for_details, entries_of, subsets_by_path
from mmseg_hyp.utils.settings import nodes
from mmseg_hyp.workflows.calibrate import require_calibrated_way
from mmseg_hyp.workflows.held_out import FITTED_IMAGES, LEFT_OUT, drop_fitted_images
from mmseg_hyp.workflows.pictures import PictureHook
from mmseg_hyp.workflows.provenance import describe, finished_before, heading_of
from mmseg_hyp.workflows.scoring import TestRunner, omit_meaningless_scores, score_coarsely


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
        domains: From ``choose_domains``.
        protocol: For the datasets and the metric alike. By default, the config's.
        ensemble: More checkpoints, whose probabilities are averaged with the first one's.
    """
    checkpoint, *ensemble = map(find_checkpoint, (checkpoint, *ensemble))
    stored = read_checkpoint(checkpoint)
    model, image_format = trained_classes(stored), trained_image_format(stored)
    use_image_format(config, image_format, domains)
    protocol = set_protocol(config, domains, protocol)
    ask_for_details(config)
    init_default_scope(config.default_scope)
    datasets = build_datasets(domains, model)
    require_same_classes(datasets)
    fill_in_classes(config, next(iter(datasets.values())), model)
    metadata = metadata_of(stored)
    if 'calibration' in metadata:
        require_calibrated_way(config, metadata, bool(ensemble))
    dropped = {
        name: drop_fitted_images(dataset, name, metadata.get(FITTED_IMAGES, ()))
        for name, dataset in datasets.items()
    }
    config.update(load_from=checkpoint, resume=False)
    add_hook(config, type='CheckpointGuard', testing=True)
    runner = TestRunner.from_cfg(config)

    loaders = check_for_scoring(config, datasets, image_format)
    loops = {name: _loop(runner, name, loader, len(datasets)) for name, loader in loaders.items()}
    runner._test_loop = next(iter(loops.values()))
    runner.call_hook('before_run')
    _load(runner, stored, ensemble)
    del stored
    results = heading_of(runner, checkpoint, protocol) | {'ensemble': list(ensemble)}
    prepare_for_inference(runner.model)
    score_coarsely(runner, runner.test_evaluator)
    for loop in loops.values():
        omit_meaningless_scores(runner, loop.evaluator)
    descriptions = {name: describe(dataset) for name, dataset in datasets.items()}
    for name, description in descriptions.items():
        if dropped[name]:
            description['left_out'] = {**description.get('left_out', {}), LEFT_OUT: dropped[name]}
        if 'calibration' in metadata and FITTED_IMAGES not in metadata:
            description['notes'] = [
                f'calibrated on {metadata["calibration"]["fitted_on"]} without a record of the '
                'images, which may be among these: calibrate again to keep them apart'
            ]
    done = finished_before(runner, results, descriptions)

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
            if isinstance(metric, StreamingMetric):
                metric.subset_of = subsets_by_path(datasets[name])
        metrics = loop.run()
        done[name] = entries_of(runner, name, {**descriptions[name], 'metrics': metrics})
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


def _loop(runner: Runner, name: str, loader: dict[str, Any], domains: int) -> Any:
    config = runner.cfg.copy().to_dict()
    if domains > 1:  # file names repeat between domains
        for metric in nodes(config['test_evaluator']):
            if metric.get('output_dir'):
                metric['output_dir'] = str(Path(metric['output_dir'], result_files.slug(name)))
    runner._test_dataloader, runner._test_evaluator = loader, config['test_evaluator']
    return runner.build_test_loop(config['test_cfg'])


def _load(runner: Runner, checkpoint: Checkpoint, ensemble: Sequence[str]) -> None:
    model = unwrapped(runner.model)
    if ensemble and not hasattr(model, 'ensemble_with'):
        raise InputError('--ensemble is for horizon models')
    others = []
    for file in ensemble:
        member = read_checkpoint(file)
        if 'calibration' in metadata_of(member):
            require_calibrated_way(runner.cfg, metadata_of(member), in_ensemble=True)
        _fill(runner, member)
        others.append(copy.deepcopy(model))
    _fill(runner, checkpoint)
    if others:
        model.ensemble_with(others)


def _fill(runner: Runner, checkpoint: Checkpoint) -> None:
    """``Runner.load_checkpoint``, for a checkpoint that has been read already."""
    runner.call_hook('after_load_checkpoint', checkpoint=checkpoint)
    unwrapped(runner.model).load_state_dict(weights_of(checkpoint), strict=False)
