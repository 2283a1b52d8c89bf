"""A checkpoint's description of its model, with which it can be used without its config.

A checkpoint may come from anyone. The description is plain data, and building a model from it
imports nothing.
"""

import copy
import dataclasses
import json
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any

from mmengine import ConfigDict
from mmseg.registry import MODELS

from mmseg_hyp.checkpoints.printed_config import PARSING_ERRORS, parse_printed_config
from mmseg_hyp.checkpoints.reading import Checkpoint, metadata_of
from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.task import get_task, task_of
from mmseg_hyp.utils.settings import (
    datasets_in,
    forget_pretrained,
    model_of,
    nested_dicts,
    type_name,
)

#: Settings that only training needs. Some of them name files, hosts or packages.
_TRAINING_ONLY = (
    '_scope_',
    'auxiliary_head',
    'checkpoint_path',
    'hierarchy',
    'init_cfg',
    'loss_decode',
    'sampler',
    'train_cfg',
)
#: Parts that are registered, but that import whatever their settings name.
_IMPORTING = ('VPD',)


@dataclass(frozen=True)
class ModelSpec:
    """Everything that prediction needs besides the weights.

    Attributes:
        task: The name of the model's task.
        model: The model's settings.
        steps: The steps of the test pipeline between loading and packing.
        branches: The branches of its ``Hierarchy``, if the model has classes.
        palette: A colour for each class.
        image_format: The settings of its ``ImageFormat``, if the training recorded them.
        training_data: The fields of a ``TrainingRecord``, if it was trained on an own folder. A
            stereo model has the identifiers of its training pairs here.
        unknown_classes: The classes that its training held out.
    """

    task: str
    model: dict[str, Any]
    steps: list[dict[str, Any]] = field(default_factory=list)
    branches: list[list[str]] = field(default_factory=list)
    palette: list[list[int]] = field(default_factory=list)
    image_format: dict[str, Any] | None = None
    training_data: dict[str, Any] | None = None
    unknown_classes: list[str] = field(default_factory=list)

    @classmethod
    def from_config(
        cls, config: Mapping[str, Any], dataset_meta: Mapping[str, Any], facts: Any = None
    ) -> 'ModelSpec':
        """Describe the model of a config.

        Args:
            config: The config, as plain dictionaries.
            dataset_meta: The ``metainfo`` of the model's dataset.
            facts: What the task found in the data, if it was inspected.
        """
        task, model = task_of(config), model_of(config)
        for part in nested_dicts(model):
            _drop_training_settings(part)
        steps = [
            step
            for dataset in datasets_in(config.get('test_dataloader'))[:1]
            for step in dataset['pipeline']
            if not type_name(step['type']).startswith(('Load', 'Pack'))
        ]
        spec = cls(task.name, model, steps, image_format=ImageFormat().to_settings())
        return task.describe_model(spec, config, dataset_meta, facts)

    @classmethod
    def stored_in(cls, checkpoint: Checkpoint) -> 'ModelSpec | None':
        """Return the description that this package stored in a checkpoint, if it did."""
        text = metadata_of(checkpoint).get('model_spec')
        return cls.from_json(text) if text else None

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> 'ModelSpec':
        """Return the stored description, or else make one from MMEngine's copy of the config."""
        meta = checkpoint.get('meta', {})
        try:
            if spec := cls.stored_in(checkpoint):
                return spec
            return cls.from_config(parse_printed_config(meta['cfg']), meta.get('dataset_meta', {}))
        except InputError:
            raise
        except PARSING_ERRORS:
            raise InputError(
                'the checkpoint does not describe its model: `calibrate CONFIG CHECKPOINT` writes '
                'one that does'
            ) from None

    @classmethod
    def from_json(cls, text: str) -> 'ModelSpec':
        return cls(**json.loads(text, object_hook=_restore_tuples))

    def to_json(self) -> str:
        return json.dumps(_mark_tuples(dataclasses.asdict(self)), default=type_name)

    @property
    def hierarchy(self) -> Hierarchy:
        if not self.branches:
            raise InputError(
                'the checkpoint does not name its classes: calibrate it with its config'
            )
        return Hierarchy.load(self.branches)

    def with_hierarchy(self, hierarchy: Hierarchy) -> 'ModelSpec':
        return dataclasses.replace(self, branches=[list(branch) for branch in hierarchy.branches])

    def safe_settings(self) -> ConfigDict:
        """Return the model's settings, provided that every type in them is registered already."""
        model = ConfigDict(copy.deepcopy(self.model))
        known = {*MODELS.module_dict, *MODELS.root.module_dict} - set(_IMPORTING)
        for part in nested_dicts(model):
            _drop_training_settings(part)
            for kind in (part[key] for key in ('type', 'base') if key in part):
                if not isinstance(kind, str) or kind not in known:
                    raise InputError(
                        f'the checkpoint asks for {kind!r}, which is not a registered part. If you '
                        'trust it, import the module that registers it, in Python or with --import'
                    )
        get_task(self.task).restore_settings(model, self)
        return model


def _drop_training_settings(part: MutableMapping[str, Any]) -> None:
    forget_pretrained(part)
    for key in _TRAINING_ONLY:
        part.pop(key, None)


def _mark_tuples(value: Any) -> Any:
    """JSON has no tuples, and many parts insist on them."""
    if isinstance(value, Mapping):
        return {key: _mark_tuples(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_mark_tuples(item) for item in value]
        return {'tuple': items} if isinstance(value, tuple) else items
    return value


def _restore_tuples(mapping: dict[str, Any]) -> Any:
    return tuple(mapping['tuple']) if mapping.keys() == {'tuple'} else mapping
