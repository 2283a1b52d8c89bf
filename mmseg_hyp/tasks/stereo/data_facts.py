"""Checking the data of a stereo command, and recording which pairs a model is trained on."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import DATASETS

from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.checkpoints.reading import Checkpoint
from mmseg_hyp.engine.datasets import members, refuse_data
from mmseg_hyp.errors import InputError
from mmseg_hyp.task import DataUse
from mmseg_hyp.tasks.stereo.checks import Findings, inspect
from mmseg_hyp.tasks.stereo.datasets import StereoDataset
from mmseg_hyp.utils.settings import datasets_in, type_name

_LOGGER = logging.getLogger(__name__)
#: That of a head whose config does not set it.
_DEFAULT_MAX_DISPARITY = 192
_WARNINGS_SHOWN = 5


@dataclass(frozen=True)
class DataFacts:
    """What was found in the data.

    Attributes:
        trained_on: The identifiers of the pairs that the model is or was trained on.
        remarks: What the log of a training says about its data.
    """

    trained_on: Sequence[str] = ()
    remarks: Sequence[str] = ()


class RemarksHook(Hook):
    """Writes what the check of the data found into the log of a training."""

    def __init__(self, facts: DataFacts) -> None:
        self.remarks = facts.remarks

    def before_train(self, runner: Runner) -> None:
        for remark in self.remarks:
            runner.logger.info(remark)


def dataset_settings(datasets: Mapping[str, Any], use: DataUse) -> Mapping[str, Any]:
    """Tell the datasets that are to be scored which pairs the model was trained on."""
    trained_on = () if use.is_training else _recorded_pairs(use.checkpoint)
    for dataset in datasets_in(datasets) if trained_on else ():
        kind = DATASETS.module_dict.get(type_name(dataset.get('type')))
        if isinstance(kind, type) and issubclass(kind, StereoDataset):
            dataset['trained_on'] = trained_on
    return datasets


def inspect_data(config: Mapping[str, Any], datasets: Mapping[str, Any], use: DataUse) -> DataFacts:
    """Check the datasets, and identify the training pairs with those of a model that goes on."""
    inspected = [
        (name, member, inspect(member))
        for name, dataset in datasets.items()
        for member in members(dataset)
        if isinstance(member, StereoDataset)
    ]
    refuse_data([problem for *_, findings in inspected for problem in findings.problems])

    keeps_weights = not use.is_new_model or config.get('load_from')
    trained_on, remarks = set(_recorded_pairs(use.checkpoint) if keeps_weights else ()), []
    for name, member, findings in inspected:
        if member.trained_pairs and not use.runs_metrics:
            raise InputError(
                f'the model was trained on {member.trained_pairs} of the {len(member)} pairs of '
                f'{name}, so a calibration on them would promise too much: use held-out pairs'
            )
        warnings = findings.warnings[:_WARNINGS_SHOWN]
        if more := len(findings.warnings) - len(warnings):
            warnings.append(f'{more} more pairs are in doubt, which check_dataset lists')
        member.notes.extend(warnings)
        for warning in warnings:
            _LOGGER.warning(warning)
        if use.is_training:
            remarks.append(_check_range(config, name, member, findings))
        if use.is_training and name == 'train':
            trained_on |= member.identify_pairs()
    return DataFacts(sorted(trained_on), remarks)


def _check_range(
    config: Mapping[str, Any], phase: str, dataset: StereoDataset, findings: Findings
) -> str:
    """Say how many labels are beyond the model's range, and refuse to train if most are."""
    name = f'{type(dataset).__name__} {dataset.split}'
    if not findings.known:
        raise InputError(f'{name} in {dataset.root} has no known disparity')
    limit = config['model'].get('head', {}).get('max_disparity', _DEFAULT_MAX_DISPARITY)
    beyond = findings.beyond(limit)
    if findings.pairs < len(dataset):
        name += f', in a sample of {findings.pairs} pairs'
    if not beyond:
        return f"{name}: the disparities reach {findings.largest:.1f} px, of the model's {limit}."
    share = beyond / findings.known
    found = (
        f'{name}: {beyond:,} of {findings.known:,} disparities ({100 * share:.3g}%) are '
        f"beyond the model's range of {limit} px, up to {findings.largest:.1f} px."
    )
    if phase != 'train':
        return f'{found} They count as errors.'
    setting = f'model.head.max_disparity={findings.range_for(0.99 if share > 0.01 else 1)}'
    if share > 0.5:
        raise InputError(
            f'{found} Most labels could not be learned: set {setting}, or use smaller images'
        )
    return f'{found} Such labels are not trained on. For a wider range, set {setting}.'


def describe_model(spec: ModelSpec, facts: DataFacts | None) -> ModelSpec:
    if not (facts and facts.trained_on):
        return spec
    return dataclasses.replace(spec, training_data={'pairs': list(facts.trained_on)})


def _recorded_pairs(checkpoint: Checkpoint | None) -> Sequence[str]:
    spec = ModelSpec.stored_in(checkpoint or {})
    return (spec.training_data or {}).get('pairs', ()) if spec else ()
