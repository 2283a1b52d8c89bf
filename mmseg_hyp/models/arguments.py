"""Reading and checking the arguments of the classes for plain PyTorch.

Shapes: N images, K classes, V nodes of all levels.
"""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy, HierarchySource
from mmseg_hyp.hierarchy.group_labels import (
    GroupLabels,
    check_label_values,
    named_groups,
    unknown_labels,
)
from mmseg_hyp.hierarchy.tree import preset_classes

#: The number of pixels from which probabilities are told from logits.
_SAMPLED_PIXELS = 64
#: How far from 1 the sum of probabilities may be after rounding to 16 or to 8 bits.
_SUM_TOLERANCE = 0.04
#: The proportions of a smaller map of logits are mostly due to rounding.
_SMALLEST_CLEAR_SIDE = 8


def load_hierarchy(source: HierarchySource, classes: Sequence[str] | None = None) -> Hierarchy:
    """Load a tree with its leaves in label order. A preset takes the order of its dataset."""
    tree = Hierarchy.load(source)
    if classes is not None and (isinstance(classes, str) or not isinstance(classes, Iterable)):
        raise InputError(f'classes takes a list of names in label order, got {classes!r}')
    if classes is None and isinstance(source, str | os.PathLike):
        classes = preset_classes(str(source))
    return tree if classes is None else tree.restricted_to(list(classes))


def _sample(scores: Tensor) -> Tensor:
    pixels = scores.detach()[0].reshape(scores.shape[1], -1) if scores.ndim > 2 else scores.T
    return pixels[:, :: max(pixels.shape[1] // _SAMPLED_PIXELS, 1)].float()


def are_probabilities(scores: Tensor) -> bool:
    """Tell from a sample of pixels whether ``scores`` (N, K, ...) have been through a softmax."""
    sample = _sample(scores)
    return bool(((sample >= 0).all(0) & ((sample.sum(0) - 1).abs() < _SUM_TOLERANCE)).all())


def warn_of_sigmoid(scores: Tensor) -> None:
    """Warn if ``scores`` (N, K, ...) spread from 0 to 1. An untrained model's logits can too."""
    sample = _sample(scores)
    low, high = sample.aminmax()
    if sample.shape[1] >= _SAMPLED_PIXELS and 0 <= low < 0.5 < high <= 1:
        warnings.warn(
            'all logits lie between 0 and 1. If they come from a sigmoid, pass the scores from '
            'before it, or every result that depends on probabilities will be wrong',
            stacklevel=2,
        )


class ValueChecks:
    """Decides which batches have their values checked at once, since that waits for a GPU.

    Most mistakes show in the first batch, so on a GPU that is the only one.
    """

    def __init__(self) -> None:
        self._is_first = True

    def are_due(self, logits: Tensor) -> bool:
        """Return whether to check the batch that has these logits."""
        _require_tensor('logits', logits)
        if torch.compiler.is_compiling() or logits.is_meta:
            return False
        is_first, self._is_first = self._is_first, False
        return is_first or logits.is_cpu


@dataclass(frozen=True)
class BatchFormat:
    """What the channels of the logits and the values of the labels mean.

    Attributes:
        hierarchy: The tree, with its leaves in label order.
        per_node: Whether there is a logit for every node, as in HSSN.
        ignore_index: The label of ignored pixels.
        groups: The labels that stand for groups.
    """

    hierarchy: Hierarchy
    per_node: bool
    ignore_index: int
    groups: GroupLabels

    @classmethod
    def from_arguments(
        cls,
        hierarchy: HierarchySource,
        classes: Sequence[str] | None,
        per_node: bool,
        ignore_index: int,
        group_labels: Mapping[int, str] | None,
    ) -> 'BatchFormat':
        """Resolve the constructor arguments that those classes share."""
        tree = load_hierarchy(hierarchy, classes)
        if not isinstance(ignore_index, int):
            raise InputError(f'ignore_index must be a whole number, got {ignore_index!r}')
        return cls(
            tree, per_node, ignore_index, named_groups(tree, group_labels or {}, ignore_index)
        )

    def check_logits(self, logits: Tensor, check_values: bool = True) -> None:
        """Raise an error unless ``logits`` are (N, K, ...), or (N, V, ...) for HSSN."""
        _require_tensor('logits', logits)
        if not logits.is_floating_point():
            raise InputError(
                f'logits has the dtype {logits.dtype}: pass the scores of all classes as the '
                'first argument, and not their argmax or the labels'
            )
        classes, nodes = self.hierarchy.sizes[0], sum(self.hierarchy.sizes)
        channels, shape = nodes if self.per_node else classes, tuple(logits.shape)
        if shape[1:2] != (channels,):
            what = 'node of the hierarchy' if self.per_node else 'class of the hierarchy'
            raise InputError(
                f'logits has the shape {shape}, but needs (N, {channels}, ...), with a channel for '
                f'each {what}: {self._channel_advice(shape, channels)}'
            )
        if not (check_values and logits.numel()):
            return
        if are_probabilities(logits):
            raise InputError(
                'logits holds probabilities, which sum to 1 over the classes: pass the scores '
                'from before the softmax, or probabilities.clamp_min(1e-30).log()'
            )
        warn_of_sigmoid(logits)

    def _channel_advice(self, shape: tuple[int, ...], channels: int) -> str:
        if shape[:1] == (channels,):
            return 'add a batch dimension with logits[None]'
        if shape[1:2] == (sum(self.hierarchy.sizes),):
            return 'for a model that was trained with HSSNLoss, pass hssn=True'
        if shape[-1:] == (channels,):
            return 'move the classes with logits.movedim(-1, 1)'
        if shape[1:2] == (1,) and channels == 2:
            return 'for a binary model, pass torch.cat([torch.zeros_like(logits), logits], 1)'
        return f"name the model's classes with classes=[...], or give it {channels} outputs"

    def check_label_values(self, labels: Tensor) -> None:
        """Raise an error for a label that is no class, no group and not ignored."""
        advice = 'change it in labels, or give it a meaning with ignore_index or group_labels'
        check_label_values(labels, self.hierarchy.sizes[0], self.ignore_index, self.groups, advice)

    def assert_label_values(self, labels: Tensor) -> None:
        """Queue the same check on the device, where it fails a later operation."""
        unknown = unknown_labels(labels, self.hierarchy.sizes[0], self.ignore_index, self.groups)
        torch._assert_async(
            ~unknown.any(), 'labels has a value that is neither a class nor ignored'
        )

    def as_images(
        self, logits: Tensor, labels: Tensor, align_corners: bool, check_values: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Check a batch of any rank, and return its logits (N, C, h, w) and labels (N, H, W)."""
        self.check_logits(logits, check_values)
        labels = _checked_labels(labels, logits)
        if check_values:
            self.check_label_values(labels)
        if logits.ndim == 2:  # The whole batch becomes one row of pixels.
            return logits.T[None, :, None], labels[None, None]
        if logits.ndim == 3:
            return logits.unsqueeze(2), labels.unsqueeze(1)
        if logits.ndim > 4:
            logits = resize_logits(logits, labels.shape[1:], align_corners)
        return logits.flatten(2, -2), labels.flatten(1, -2)


def resize_logits(logits: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """Resize logits (N, C, ...) linearly along one to three trailing dimensions."""
    if tuple(size) == logits.shape[2:]:
        return logits
    modes = {1: 'linear', 2: 'bilinear', 3: 'trilinear'}
    if len(size) != logits.ndim - 2 or len(size) not in modes:
        raise InputError(
            f'logits of shape {tuple(logits.shape)} cannot be resized to {tuple(size)}'
        )
    return functional.interpolate(logits, tuple(size), None, modes[len(size)], align_corners)


def _require_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        advice = 'pass its .logits' if hasattr(value, 'logits') else 'convert it to a torch.Tensor'
        raise InputError(f'{name} is of type {type(value).__name__}: {advice}')


def _checked_labels(labels: Tensor, logits: Tensor) -> Tensor:
    """Return labels (N, ...) that are no coarser than the logits, on the logits' device."""
    _require_tensor('labels', labels)
    if labels.is_floating_point():
        raise InputError(
            f'labels has the dtype {labels.dtype}: pass class indices, such as labels.long(), or '
            'labels.argmax(1) if they are one-hot. If ToTensor divided them by 255, load the masks '
            'without it'
        )
    if labels.ndim == logits.ndim and labels.shape[1] == 1:
        labels = labels.squeeze(1)
    shapes = f'labels has the shape {tuple(labels.shape)}, but logits has {tuple(logits.shape)}'
    if labels.ndim != logits.ndim - 1 or len(labels) != len(logits):
        raise InputError(
            f'{shapes}: pass one class index for each pixel, as (N, H, W) for logits (N, K, h, w)'
        )
    if any(size < coarse for size, coarse in zip(labels.shape[1:], logits.shape[2:], strict=True)):
        raise InputError(
            f'{shapes}: logits may be coarser than the labels, but not finer. Check the order of '
            'height and width, and crop any padding off the logits'
        )
    if logits.ndim == 4 and _is_transposed(labels.shape[1:], logits.shape[2:]):
        raise InputError(f'{shapes}: height and width seem to be swapped. Use labels.mT')
    return labels.to(logits.device, torch.long)


def _is_transposed(size: Sequence[int], coarse: Sequence[int]) -> bool:
    """Tell whether a clearly oblong map has the proportions of the other one turned on its side."""
    if min(coarse) < _SMALLEST_CLEAR_SIDE:
        return False
    aspect, coarse_aspect = size[0] / size[1], coarse[0] / coarse[1]
    return not 0.8 < aspect < 1.25 and 0.95 < aspect * coarse_aspect < 1.05
