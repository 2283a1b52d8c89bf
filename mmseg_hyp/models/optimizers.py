"""One optimiser that takes Riemannian steps on a manifold, and Euclidean steps elsewhere."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from mmseg_hyp.errors import InputError
from mmseg_hyp.ops.manifolds import geoopt

_RIEMANNIAN = {
    'RiemannianSGD': geoopt.optim.RiemannianSGD,
    'RiemannianAdam': geoopt.optim.RiemannianAdam,
}
#: The default learning rate of the offsets, relative to the main one. It is the paper's.
_OFFSET_LR_FACTOR = 0.01
#: The same for the normals under Adam. It is high because their length sets the logits' range.
_NORMAL_LR_FACTOR = 50


class CombinedOptimizer(Optimizer):
    """Combines optimisers, so that one scheduler, loss scaler or checkpoint covers them all."""

    def __init__(self, optimizers: Sequence[Optimizer]) -> None:
        self.optimizers = list(optimizers)
        super().__init__(self._groups(), {})
        self.defaults = self.optimizers[0].defaults

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def step(self, closure: Any = None) -> Any:
        loss = self.optimizers[0].step(closure)
        for optimizer in self.optimizers[1:]:
            optimizer.step()
        return loss

    def state_dict(self) -> dict[str, Any]:
        return {'optimizers': [optimizer.state_dict() for optimizer in self.optimizers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        states = state_dict.get('optimizers', ())
        if len(states) != len(self.optimizers):
            raise InputError(
                'the checkpoint was trained with other optimisers: start from it with load_from, '
                'without --resume'
            )
        for optimizer, state in zip(self.optimizers, states, strict=True):
            optimizer.load_state_dict(state)
        self.param_groups = self._groups()  # Loading creates new group dictionaries.


def with_gyroplane_optimizers(
    main: Optimizer,
    model: nn.Module,
    offsets: Mapping[str, Any] | None = None,
    normals: Mapping[str, Any] | Literal[False] | None = None,
) -> Optimizer:
    """Move a model's gyroplanes from ``main`` to optimisers of their own, and combine them all.

    The result is one ``torch.optim.Optimizer``. Give it, and not ``main``, to a scheduler.

    Args:
        main: The optimiser of the whole model. It is returned as it is if there is no gyroplane.
        model: The model.
        offsets: Settings of a ``RiemannianSGD`` or ``RiemannianAdam``. By default, the one that
            resembles ``main``, at a hundredth of its learning rate.
        normals: Settings whose ``type`` is an optimiser class, or its name in ``torch.optim``.
            With ``False``, the normals stay in ``main``.
            By default they stay, unless ``main`` is a kind of Adam. They then get Adam at 50 times
            its learning rate.

    Example:
        >>> from mmseg_hyp import GyroplaneClassifier
        >>> model = nn.Sequential(nn.Conv2d(3, 8, 3), GyroplaneClassifier(8, 19))
        >>> optimizer = with_gyroplane_optimizers(torch.optim.AdamW(model.parameters()), model)
    """
    if not isinstance(main, Optimizer) or not isinstance(model, nn.Module):
        raise InputError(
            'with_gyroplane_optimizers takes an optimiser and then the model, got '
            f'{type(main).__name__} and {type(model).__name__}'
        )
    if isinstance(main, CombinedOptimizer):
        raise InputError('this optimiser has been through with_gyroplane_optimizers already')
    classifiers = [
        module
        for module in model.modules()
        if isinstance(getattr(module, 'offsets', None), geoopt.ManifoldParameter)
    ]
    if not classifiers:
        if offsets or normals:
            raise InputError('offsets or normals is set, but no head is hyperbolic')
        return main

    for key, given in (('offsets', offsets), ('normals', normals)):
        if given and not isinstance(given, Mapping):
            raise InputError(f"{key} takes an optimiser's settings, got {given!r}")
    settings = dict(offsets or _default_offset_settings(main))
    kind = settings.pop('type', None)
    if kind not in _RIEMANNIAN:
        raise InputError(f'offsets needs type {" or ".join(_RIEMANNIAN)}, got {kind!r}')
    points: list[Any] = [classifier.offsets for classifier in classifiers]
    for point in points:
        point.manifold.to(point.device)  # It is not a submodule, so it has not moved yet.
    optimizers = [main, _RIEMANNIAN[kind](points, **settings)]
    _remove_parameters(main, points)
    if normals is None and 'betas' in main.defaults:
        normals = {'type': 'Adam', 'lr': _NORMAL_LR_FACTOR * main.defaults['lr']}
    if normals:
        vectors: list[Any] = [classifier.normals for classifier in classifiers]
        settings = dict(normals)
        kind = settings.pop('type', None)
        kind = getattr(torch.optim, kind, kind) if isinstance(kind, str) else kind
        if not callable(kind):
            raise InputError(f'normals needs the type of an optimiser, such as Adam; got {kind!r}')
        optimizers.append(kind(vectors, **settings))
        _remove_parameters(main, vectors)
    return CombinedOptimizer(optimizers)


def _default_offset_settings(main: Optimizer) -> dict[str, Any]:
    lr = _OFFSET_LR_FACTOR * main.defaults['lr']
    if 'betas' in main.defaults:
        return {'type': 'RiemannianAdam', 'lr': lr}
    return {'type': 'RiemannianSGD', 'lr': lr, 'momentum': main.defaults.get('momentum', 0)}


def _remove_parameters(optimizer: Optimizer, parameters: Sequence[Tensor]) -> None:
    removed = set(parameters)
    for group in optimizer.param_groups:
        group['params'] = [parameter for parameter in group['params'] if parameter not in removed]
    optimizer.param_groups = [group for group in optimizer.param_groups if group['params']]
