"""What a checkpoint says about its model, so that it can be used without its config.

A checkpoint may come from anyone. Its spec is data, and building from it imports nothing.
"""

import ast
import copy
import dataclasses
import json
import logging
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine import ConfigDict
from mmseg.registry import MODELS

from mmseg_hyp.checkpoints.reading import Checkpoint, classes_of, metadata_of
from mmseg_hyp.data.folders.classes import TrainedClasses
from mmseg_hyp.data.folders.history import TrainingRecord
from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy, HierarchySource
from mmseg_hyp.hierarchy.colours import distinct_colours
from mmseg_hyp.tasks.horizon.model import read_edges
from mmseg_hyp.tasks.segmentation.datasets.loading import loads_plain_image, step_name
from mmseg_hyp.utils.settings import (
    datasets_in,
    forget_pretrained,
    model_of,
    nodes,
    task_of,
    type_name,
)

OTHER_TREE = (
    'no back-off, because its threshold was fitted under another hierarchy: calibrate with this one'
)
#: Settings that only training needs. Some name files, hosts or packages.
_TRAINING_ONLY = (
    '_scope_',
    'auxiliary_head',
    'checkpoint_path',
    'init_cfg',
    'loss_decode',
    'sampler',
    'train_cfg',
)
#: Registered, but they import what their settings name.
_IMPORTING = ('VPD',)
_NOT_ON_PIXELS = ('LoadAnnotations', 'LoadDepthAnnotation', 'LoadImageFromNDArray', 'Pack')
_READ = (
    'model',
    'data_preprocessor',
    'train_dataloader',
    'test_dataloader',
    'val_evaluator',
    'test_evaluator',
)


@dataclass(frozen=True)
class ModelSpec:
    """A model's settings, and its test pipeline's steps between loading and packing.

    ``branches`` are its ``Hierarchy``'s, and ``palette`` has a colour for each class. Both are
    empty unless it segments. ``image_format`` holds the settings of an ``ImageFormat``, and
    ``training_data`` those of a ``TrainingRecord``, if the training knew them.
    """

    model: dict[str, Any]
    steps: list[dict[str, Any]]
    branches: list[list[str]]
    palette: list[list[int]]
    image_format: dict[str, Any] | None = None
    training_data: dict[str, Any] | None = None

    @classmethod
    def of(cls, config: Mapping[str, Any], dataset_meta: Mapping[str, Any]) -> 'ModelSpec':
        """Describe the model of a config, reading in the files that it names."""
        model = model_of(config)
        metrics = nodes([config.get('test_evaluator'), config.get('val_evaluator')])
        trees = [part['hierarchy'] for part in (*nodes(model), *metrics) if part.get('hierarchy')]
        for part in nodes(model):
            _strip(part)
            for key in ('alpha', 'rho') if part.get('type') == 'HorizonHead' else ():
                if isinstance(part[key], str) and part[key] != 'quantiles':
                    part[key] = read_edges(part[key])
        steps = [
            step
            for dataset in datasets_in(config.get('test_dataloader'))[:1]
            for step in dataset['pipeline']
            if not (loads_plain_image(step) or step_name(step).startswith(_NOT_ON_PIXELS))
        ]
        if task_of(model) != 'segmentation' or not (classes := dataset_meta.get('classes')):
            return cls(model, steps, [], [])
        tree = _first_fitting(trees, classes)
        palette = dataset_meta.get('palette') or distinct_colours(len(classes))
        return cls(model, steps, [*map(list, tree.branches)], [[*map(int, own)] for own in palette])

    @classmethod
    def stored(cls, metadata: Mapping[str, Any]) -> 'ModelSpec | None':
        return (
            cls(**json.loads(text, object_hook=_with_tuples))
            if (text := metadata.get('card'))
            else None
        )

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> 'ModelSpec':
        """A checkpoint's spec. Without one, MMEngine's copy of the config is read, never run."""
        meta = checkpoint.get('meta', {})
        try:
            if spec := cls.stored(metadata_of(checkpoint)):
                return spec
            return cls.of(_literal_settings(meta['cfg']), meta.get('dataset_meta', {}))
        except InputError:
            raise
        except (LookupError, ValueError, TypeError, SyntaxError, AttributeError):
            raise InputError(
                'the checkpoint does not describe its model: `calibrate CONFIG CHECKPOINT` writes '
                'one that does'
            ) from None

    def to_json(self) -> str:
        return json.dumps(_tagged(dataclasses.asdict(self)), default=type_name)

    @property
    def task(self) -> str:
        return task_of(self.model)

    @property
    def hierarchy(self) -> Hierarchy:
        if not self.branches:
            raise InputError(
                'the checkpoint does not name its classes: calibrate it with its config'
            )
        return Hierarchy(tuple(tuple(map(str, branch)) for branch in self.branches))

    def safe_settings(self) -> ConfigDict:
        """The model's settings, if every type in them is registered already."""
        model = ConfigDict(copy.deepcopy(self.model))
        known = {*MODELS.module_dict, *MODELS.root.module_dict} - {*_IMPORTING}
        for part in nodes(model):
            _strip(part)
            for kind in (part[key] for key in ('type', 'base') if key in part):
                if not isinstance(kind, str) or kind not in known:
                    raise InputError(
                        f'the checkpoint asks for {kind!r}, which is not a registered part. If you '
                        'trust it, import the module that registers it, and use Predictor'
                    )
            if part.get('type') == 'HSSNHead':
                part.update(hierarchy=self.hierarchy, classes=self.hierarchy.classes)
            if part.get('type') == 'HorizonHead' and any(
                isinstance(part[key], str) and part[key] != 'quantiles' for key in ('alpha', 'rho')
            ):
                raise InputError(
                    'the checkpoint names a file for its bins, where it should hold them'
                )
        return model


def trained_image_format(checkpoint: Checkpoint) -> ImageFormat:
    """The images that a checkpoint's model takes. Format 1 did not record them."""
    spec = ModelSpec.stored(metadata_of(checkpoint))
    return ImageFormat.from_settings(spec.image_format if spec else None)


def calibration_under(metadata: Mapping[str, Any], tree: Hierarchy | None) -> dict[str, Any] | None:
    """The part of a checkpoint's calibration that holds under a tree.

    The temperature is fitted on the classes, so it holds under any. The threshold does not.
    """
    calibration, spec = metadata.get('calibration'), ModelSpec.stored(metadata)
    if not calibration or 'threshold' not in calibration:
        return calibration
    if spec and tree and spec.hierarchy.ancestors == tree.ancestors:
        return calibration
    return {
        key: value for key, value in calibration.items() if key not in ('threshold', 'accuracy')
    }


def trained_classes(checkpoint: Checkpoint) -> TrainedClasses | None:
    """A checkpoint's classes and its training folder, as far as it tells them."""
    meta, spec = checkpoint.get('meta', {}), ModelSpec.stored(metadata_of(checkpoint))
    if spec and spec.branches:
        tree = spec.hierarchy
    elif classes := classes_of(checkpoint):
        tree = Hierarchy.guess(classes)
    else:
        return None
    if spec and spec.training_data:
        return TrainedClasses(tree, TrainingRecord(**spec.training_data))
    return TrainedClasses(tree, _record_from_config(meta.get('cfg', ''), tree.classes))


def _record_from_config(text: str, classes: Sequence[str]) -> TrainingRecord | None:
    """Format 1 recorded no folder. Its ids counted the classes, unless it had a table of them."""
    try:
        dataset = datasets_in(_literal_settings(text)['train_dataloader'])[0]
    except (LookupError, ValueError, TypeError, SyntaxError):
        return None
    if dataset.get('type') != 'Folder':
        return None
    root = str(Path(dataset['data_root']).expanduser().resolve())
    return TrainingRecord(root, [*map(list, enumerate(classes))], classes, is_incomplete=True)


def _first_fitting(trees: Sequence[HierarchySource], classes: Sequence[str]) -> Hierarchy:
    """A config may keep its base's tree in an evaluator that the run does not use."""
    for tree in trees:
        try:
            return Hierarchy.load(tree).for_classes(classes)
        except (InputError, FileNotFoundError) as error:
            logging.getLogger(__name__).warning(f'A tree of the config is passed over: {error}')
    return Hierarchy.guess(classes)


def _strip(part: MutableMapping[str, Any]) -> None:
    forget_pretrained(part)
    for key in (*_TRAINING_ONLY, 'hierarchy'):
        part.pop(key, None)


def _tagged(value: Any) -> Any:
    """JSON has no tuples, and many parts insist on them."""
    if isinstance(value, Mapping):
        return {key: _tagged(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        items = list(map(_tagged, value))
        return {'tuple': items} if isinstance(value, tuple) else items
    return value


def _with_tuples(mapping: dict[str, Any]) -> Any:
    return tuple(mapping['tuple']) if mapping.keys() == {'tuple'} else mapping


def _literal_settings(text: str) -> dict[str, Any]:
    """Some keys of a config that MMEngine printed: assignments of literals and ``dict(...)``."""

    class Calls(ast.NodeTransformer):
        def visit_Call(self, call: ast.Call) -> ast.AST:
            if getattr(call.func, 'id', '') != 'dict' or call.args:
                return call
            values = [self.visit(keyword.value) for keyword in call.keywords]
            return ast.Dict([ast.Constant(keyword.arg) for keyword in call.keywords], values)

    lines: Any = ast.parse(text).body
    return {
        name: ast.literal_eval(Calls().visit(line.value))
        for line in lines
        if isinstance(line, ast.Assign) and (name := getattr(line.targets[0], 'id', '')) in _READ
    }
