"""What a training records about its pairs, so that no test scores them unnoticed."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mmseg.registry import DATASETS

from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.checkpoints.reading import Checkpoint
from mmseg_hyp.engine.datasets import members
from mmseg_hyp.task import DataUse
from mmseg_hyp.tasks.stereo.datasets import StereoDataset
from mmseg_hyp.utils.settings import datasets_in, type_name


@dataclass(frozen=True)
class DataFacts:
    """What was found in the data.

    Attributes:
        trained_on: The identifiers of the pairs that the model is or was trained on.
    """

    trained_on: Sequence[str] = ()


def dataset_settings(datasets: Mapping[str, Any], use: DataUse) -> Mapping[str, Any]:
    """Tell the datasets that are to be scored which pairs the model was trained on."""
    trained_on = () if use.is_training else _recorded_pairs(use.checkpoint)
    for dataset in datasets_in(datasets) if trained_on else ():
        kind = DATASETS.module_dict.get(type_name(dataset.get('type')))
        if isinstance(kind, type) and issubclass(kind, StereoDataset):
            dataset['trained_on'] = trained_on
    return datasets


def inspect_data(config: Mapping[str, Any], datasets: Mapping[str, Any], use: DataUse) -> DataFacts:
    """Identify the training pairs, with those of the model that a training continues."""
    keeps_weights = not use.is_new_model or config.get('load_from')
    trained_on = set(_recorded_pairs(use.checkpoint) if keeps_weights else ())
    for member in members(datasets['train']) if use.is_training else ():
        if isinstance(member, StereoDataset):
            trained_on |= member.identify_pairs()
    return DataFacts(sorted(trained_on))


def describe_model(spec: ModelSpec, facts: DataFacts | None) -> ModelSpec:
    if not (facts and facts.trained_on):
        return spec
    return dataclasses.replace(spec, training_data={'pairs': list(facts.trained_on)})


def _recorded_pairs(checkpoint: Checkpoint | None) -> Sequence[str]:
    spec = ModelSpec.stored_in(checkpoint or {})
    return (spec.training_data or {}).get('pairs', ()) if spec else ()
