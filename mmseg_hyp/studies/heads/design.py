"""What the study trains, and on which frames it tunes and tests."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

#: Chooses among the names of a split's frames.
Selection = Callable[[Sequence[str]], Sequence[str]]
#: A domain is for tuning and calibration, is like the training set, is shifted, or is too small
#: to decide anything.
Role = Literal['val', 'own', 'shift', 'extra']
VAL = 'val'
_SMOKE_SIDE = 64


@dataclass(frozen=True)
class Head:
    """One of the compared heads.

    Attributes:
        label: Its name in tables.
        settings: What wraps the backbone's stock head. Without them, that head stays as it is.
        shuffles_tree: Whether each seed trains on a non-semantic tree of its own.
        tuned_as: The head whose learning rate it takes, if it differs from that only in its tree.
    """

    label: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    shuffles_tree: bool = False
    tuned_as: str | None = None

    @property
    def is_hyperbolic(self) -> bool:
        return 'margin' in self.settings

    @property
    def is_hssn(self) -> bool:
        return self.settings.get('type') == 'HSSNHead'


_HSSN = {'type': 'HSSNHead', 'hierarchy': 'cityscapes', 'classes': 'cityscapes'}
HEADS = {
    'euclidean': Head('Euclidean'),
    'cosine': Head('Cosine', {'type': 'CosineHead'}),
    'hyperbolic': Head('Hyperbolic, margin 0.5', {'type': 'HyperbolicHead', 'margin': 0.5}),
    'paper': Head('Hyperbolic, margin 4e-3', {'type': 'HyperbolicHead', 'margin': 4e-3}),
    'off_cap': Head('Hyperbolic, off the cap', {'type': 'OffCapHead', 'margin': 4e-3}),
    'hssn': Head('HSSN', _HSSN),
    'shuffled': Head('HSSN, shuffled tree', _HSSN, shuffles_tree=True, tuned_as='hssn'),
}
#: This stands for the hyperbolic head that scored best in the tuning on the first backbone.
BEST_HYPERBOLIC = 'best_hyperbolic'


@dataclass(frozen=True)
class Backbone:
    """A backbone, and the runs on it.

    Attributes:
        label: Its name in tables.
        config: The config of its Euclidean model.
        heads: Keys of ``HEADS``, or ``BEST_HYPERBOLIC``.
        seeds: The number of trainings of each head.
        trials: The number of learning rates that each head tries.
        steps: The length of each training, also of a trial.
        options: Changes to the config, as for ``--cfg-options``.
    """

    label: str
    config: str
    heads: tuple[str, ...]
    seeds: int
    trials: int
    steps: int
    options: Mapping[str, Any]


@dataclass(frozen=True)
class Domain:
    """A set of frames that models are scored on.

    Attributes:
        name: Its name in tables.
        role: What its scores are used for.
        dataset: The dataset's name on the command line.
        splits: The splits that are joined. By default, the one that is usually reported.
        select: Chooses the frames.
        most: If there are more frames, this many are taken at equal distances.
        severity: If it is given, the frames take turns among all corruptions, at this severity.
        label_side: Labels with a longer short side are reduced to this, which saves time.
    """

    name: str
    role: Role
    dataset: str
    splits: tuple[str, ...] = ()
    select: Selection = list
    most: int | None = None
    severity: int | None = None
    label_side: int | None = None


@dataclass(frozen=True)
class Design:
    """A whole study.

    Attributes:
        dataset: The dataset whose ``train`` split the models learn from.
        select: Chooses the frames of that split.
        backbones: The backbones by name. Heads are tuned on the first before the others start.
        domains: The domains, of which the first is ``VAL``.
        smoke: Whether each training is a smoke run, and few frames are scored.
    """

    dataset: str
    select: Selection
    backbones: Mapping[str, Backbone]
    domains: tuple[Domain, ...]
    smoke: bool = False

    def with_backbones(self, **changes: Any) -> 'Design':
        """Return a design in which every backbone has these fields."""
        backbones = {name: replace(each, **changes) for name, each in self.backbones.items()}
        return replace(self, backbones=backbones)

    def as_smoke_run(self) -> 'Design':
        small = {'working_resolution': f'resize:{_SMOKE_SIDE}', 'train_dataloader.num_workers': 0}
        backbones = {
            name: replace(each, seeds=1, trials=1, options={**each.options, **small})
            for name, each in self.backbones.items()
        }
        domains = tuple(replace(each, most=2, label_side=_SMOKE_SIDE) for each in self.domains)
        return replace(self, backbones=backbones, domains=domains, smoke=True)


def _at_dusk(names: Sequence[str]) -> list[str]:
    return [name for name in names if name.startswith('0001TP')]


def _by_day(names: Sequence[str]) -> list[str]:
    return sorted(set(names) - set(_at_dusk(names)))


def _first_half(names: Sequence[str]) -> Sequence[str]:
    return names[: len(names) // 2]


def _second_half(names: Sequence[str]) -> Sequence[str]:
    return names[len(names) // 2 :]


_FROZEN = Backbone(
    'DINOv2',
    'camvid/flat_euc_dinov2.py',
    tuple(HEADS),
    seeds=5,
    trials=4,
    steps=300,
    options={'model.backbone.input_scale': 0.7, 'train_dataloader.batch_sampler.total': 4},
)
_FINE_TUNED = Backbone(
    'ResNet-18',
    'camvid/flat_euc_r18.py',
    ('euclidean', 'cosine', BEST_HYPERBOLIC),
    seeds=3,
    trials=3,
    steps=300,
    options={
        'working_resolution': 'resize:180',
        'model.backbone.frozen_stages': 2,
        'model.data_preprocessor.size': (128, 128),
        'train_dataloader.dataset.pipeline.2.crop_size': (128, 128),
    },
)
#: Its labels keep every third row and column of a CamVid frame.
_reduced = functools.partial(Domain, label_side=120)
_CAMVID = Design(
    'camvid',
    _by_day,
    {'dinov2': _FROZEN, 'resnet': _FINE_TUNED},
    (
        _reduced(VAL, 'val', 'camvid', ('val',), most=34),
        _reduced('day', 'own', 'camvid', ('test',), _by_day, most=57),
        _reduced('dusk', 'shift', 'camvid', ('train', 'test'), _at_dusk, most=62),
        _reduced('corrupted', 'shift', 'camvid', ('test',), _by_day, most=60, severity=3),
        _reduced('mapillary', 'extra', 'mapillary', most=60),
        _reduced('bdd100k', 'extra', 'bdd100k', most=60),
    ),
)

_ON_A_GPU = {
    'working_resolution': 'resize:512',
    'train_dataloader.batch_sampler.total': 8,
    'train_dataloader.num_workers': 4,
}
_LARGE_CROPS = {
    'model.data_preprocessor.size': (448, 448),
    'train_dataloader.dataset.pipeline.2.crop_size': (448, 448),
}
#: Cityscapes publishes no test labels, so one half of `val` tunes and the other half tests.
_CITYSCAPES = Design(
    'cityscapes',
    list,
    {
        'dinov2': replace(_FROZEN, steps=10000, options=_ON_A_GPU),
        'resnet': replace(_FINE_TUNED, steps=10000, trials=4, options=_ON_A_GPU | _LARGE_CROPS),
    },
    (
        Domain(VAL, 'val', 'cityscapes', select=_first_half),
        Domain('cityscapes', 'own', 'cityscapes', select=_second_half),
        Domain('corrupted', 'shift', 'cityscapes', select=_second_half, severity=3),
        *(
            Domain(name, 'shift', name)
            for name in ('mapillary', 'idd', 'acdc', 'bdd100k', 'wilddash')
        ),
    ),
)
DESIGNS = {design.dataset: design for design in (_CAMVID, _CITYSCAPES)}
