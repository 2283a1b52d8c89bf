"""Testing one model on several domains, and saving the results as each domain finishes."""

import copy
import dataclasses
from pathlib import Path
from typing import Any

from mmengine import dist

from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.checkpoints.reading import Checkpoint, metadata_of, read_checkpoint
from mmseg_hyp.checkpoints.work_dirs import find_checkpoint
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.config.options import Options
from mmseg_hyp.engine.datasets import subsets_by_path
from mmseg_hyp.engine.inference import TrainedModel, load_module
from mmseg_hyp.errors import InputError
from mmseg_hyp.ops.precision import without_tf32
from mmseg_hyp.reporting import results as result_files
from mmseg_hyp.reporting.report import PAGE, write_report
from mmseg_hyp.reporting.report_pictures import PictureFolder
from mmseg_hyp.reporting.summary import terminal_summary
from mmseg_hyp.task import DataUse, Entry
from mmseg_hyp.utils.settings import model_of, nested_dicts
from mmseg_hyp.workflows.experiment import describe_experiment
from mmseg_hyp.workflows.held_out import drop_fitted_images
from mmseg_hyp.workflows.pictures import PictureHook
from mmseg_hyp.workflows.preparation import Preparation, prepare
from mmseg_hyp.workflows.provenance import describe_dataset, describe_test, finished_domains
from mmseg_hyp.workflows.resampling import Resampling
from mmseg_hyp.workflows.scoring import TestRunner, prepare_scoring


def test(options: Options) -> None:
    """Score each domain, and write ``results.json`` and its report into the work directory.

    An interrupted test with the same weights, settings and files goes on with the domains that
    are left. A finished test that is started again runs again.
    """
    source = load_config(options.config, options.cfg_options)
    checkpoint_file = find_checkpoint(options.checkpoint)
    checkpoint = read_checkpoint(checkpoint_file)
    preparation = prepare(source, options, DataUse(checkpoint=checkpoint))
    model = _load_model(preparation, checkpoint, options)
    heading = describe_test(preparation.config, options, model, checkpoint_file)
    if not options.ensemble:
        heading.update(describe_experiment(preparation.config, checkpoint, checkpoint_file))
    del checkpoint
    score_domains(TestRunner(preparation.config, model.model), preparation, model, options, heading)
    print_summary(preparation.config.work_dir)


def score_domains(
    runner: TestRunner,
    preparation: Preparation,
    model: TrainedModel,
    options: Options,
    heading: dict[str, Any],
) -> None:
    """Score a loaded model on each domain, and save the results below ``heading`` after each."""
    datasets, entries = {}, {}
    for name, dataset in preparation.datasets.items():
        left_out = drop_fitted_images(dataset, name, model.metadata)
        datasets[name], entries[name] = dataset, describe_dataset(dataset, left_out)
        for corruption in options.corruptions:
            if (variant := f'{name}+{corruption}') in preparation.datasets:
                raise InputError(f'{variant} names a corruption of {name}: rename that domain')
            datasets[variant] = preparation.task.corrupted(dataset, corruption)
            fields = {'of': name, **dataclasses.asdict(corruption)}
            entries[variant] = {**entries[name], 'corruption': fields}
    preparation = dataclasses.replace(preparation, datasets=datasets)

    loops = {name: _build_loop(runner, preparation, name) for name in preparation.datasets}
    pictures = PictureHook(preparation.task, options)
    runner.register_hook(pictures)
    metrics = [metric for loop in loops.values() for metric in loop.evaluator.metrics]
    prepare_scoring(runner, preparation.task, metrics)
    runner.select_loop(next(iter(loops.values())))
    runner.call_hook('before_run')

    finished = finished_domains(Path(runner.work_dir), heading, entries)
    for name, loop in loops.items():
        if name in finished:
            runner.logger.info(f'{name}: kept from the earlier run in {runner.work_dir}')
            continue
        runner.logger.info(
            f'{name}: {entries[name]["images"]} images, {heading["protocol"]} protocol'
        )
        pictures.subfolder = result_files.slug(name) if len(loops) > 1 else ''
        finished[name] = _score_domain(runner, loop, model, name, entries[name])
        if dist.is_main_process():
            _save(runner, model, heading, finished, list(loops))
            # Drawing the page after each of many corruptions would take quadratic time.
            if 'corruption' not in entries[name] or len(finished) == len(loops):
                write_report(result_files.load_runs([runner.work_dir]), Path(runner.work_dir))
    runner.call_hook('after_run')


def print_summary(work_dir: str) -> None:
    """Print the scores that a test has saved, on the main rank."""
    if dist.is_main_process():
        print(terminal_summary(result_files.load_runs([work_dir])))
        print(f'Report: {Path(work_dir, PAGE)}')


def _load_model(preparation: Preparation, checkpoint: Checkpoint, options: Options) -> TrainedModel:
    spec, classes = preparation.model_spec(), preparation.dataset_meta.get('classes')

    def load(member: Checkpoint) -> TrainedModel:
        if 'calibration' in metadata_of(member):
            _require_calibrated_way(ModelSpec.stored_in(member), spec, options)
        return TrainedModel(
            load_module(model_of(preparation.config), member, classes), member, spec
        )

    model = load(checkpoint)
    if options.ensemble:
        others = [load(read_checkpoint(file)).model for file in options.ensemble]
        preparation.task.combine_models(model.model, others)
    return model


def _require_calibrated_way(fitted: ModelSpec | None, tested: ModelSpec, options: Options) -> None:
    """Refuse to test a calibrated model in another way of predicting than its fit had."""
    advice = 'Test the checkpoint from before the calibration'
    if options.tta:
        way = 'with --tta'
    elif options.ensemble:
        way = 'in an ensemble'
    elif fitted and _way_of_predicting(fitted) != _way_of_predicting(tested):
        way = 'with another test pipeline, working resolution or model.test_cfg'
        advice = 'Calibrate with the config and the options of the test'
    else:
        return
    raise InputError(
        f"the checkpoint's temperature was not fitted for predicting {way}, and does not hold "
        f'there. {advice}'
    )


def _way_of_predicting(spec: ModelSpec) -> tuple[Any, ...]:
    spec = ModelSpec.from_json(spec.to_json())  # Types that are classes become names.
    padding = (spec.model.get('data_preprocessor') or {}).get('test_cfg')
    return spec.steps, spec.model.get('test_cfg') or {'mode': 'whole'}, padding


def _build_loop(runner: TestRunner, preparation: Preparation, name: str) -> Any:
    evaluator = copy.deepcopy(preparation.config.test_evaluator)
    if len(preparation.datasets) > 1:  # File names repeat between domains.
        for metric in nested_dicts(evaluator):
            if metric.get('output_dir'):
                metric['output_dir'] = str(Path(metric['output_dir'], result_files.slug(name)))
    return runner.build_domain_loop(preparation.scoring_loader(name), evaluator)


def _score_domain(
    runner: TestRunner, loop: Any, model: TrainedModel, name: str, description: Entry
) -> dict[str, Entry]:
    """Run one domain, and return its entry and one for each of its subsets."""
    dataset, metrics = loop.dataloader.dataset, loop.evaluator.metrics
    for metric in metrics:
        if hasattr(metric, 'subset_of'):
            metric.subset_of = subsets_by_path(dataset)
    resampling = Resampling(dataset, metrics)
    runner.select_loop(loop)
    with without_tf32():
        entry = {**description, 'metrics': loop.run()}
    if not dist.is_main_process():
        return {name: entry}

    folder = Path(runner.log_dir, 'pictures', result_files.slug(name))
    pictures = PictureFolder(folder, Path(runner.work_dir))
    fields, subsets = model.task.describe_results(metrics, dataset, model, pictures)
    fields['left_out'] = {**entry.get('left_out', {}), **fields.get('left_out', {})}
    fields['notes'] = [*entry.get('notes', ()), *fields.get('notes', ())]
    entries = {name: {**entry, **resampling.describe(entry['metrics']), **fields}}
    for subset, subset_entry in subsets.items():
        intervals = resampling.describe(subset_entry['metrics'], subset)
        entries[f'{name}/{subset}'] = {'part_of': name, **subset_entry, **intervals}
    return entries


def _save(
    runner: TestRunner,
    model: TrainedModel,
    heading: dict[str, Any],
    finished: dict[str, dict[str, Entry]],
    names: list[str],
) -> None:
    domains = {key: entry for name in names for key, entry in finished.get(name, {}).items()}
    results = {
        **heading,
        'scores': result_files.describe_scores(model.task.scores, domains),
        'domains': domains,
        'pending': [name for name in names if name not in finished],
    }
    # The next test replaces the file in the work directory, but not the one beside its log.
    for folder in (runner.log_dir, runner.work_dir):
        result_files.save(results, Path(folder))
