"""Checks on the shapes and values of the tensors that the public functions receive.

Shapes are always checked, because that costs nothing. Values are checked unless the caller passes
``validate_args=False``. A NaN prediction passes, so that a mixed-precision step that overflows can
be skipped as usual.
"""

import math

import torch
from torch import Tensor

from mmseg_hyp.errors import InputError

#: How far from 1 probabilities may sum. Rounding to bfloat16 changes a sum by up to 0.004.
_SUM_TOLERANCE = 0.01
#: The same for log-probabilities, where rounding to bfloat16 changes a sum by up to 0.032.
_LOG_SUM_TOLERANCE = 0.05
#: Logits are rejected as probabilities only if every sum is this close to 1, or within rounding.
_LOGIT_SUM_TOLERANCE = 1e-5
#: Fewer logits than this can sum to 1 by chance, so they are not checked.
_MIN_LOGITS = 3
_MIN_HALF_PRECISION_LOGITS = 16
#: The devices on which an assertion can be queued without waiting for its result.
_ASYNCHRONOUS_DEVICES = ('cuda', 'meta')


def can_check_values(tensor: Tensor) -> bool:
    """Return whether values can be checked without synchronising or changing a traced graph."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    if torch._C._are_functorch_transforms_active():
        return False
    return tensor.device.type in ('cpu', *_ASYNCHRONOUS_DEVICES)


def _raise_if(invalid: Tensor, message: str) -> None:
    """Raise at once on a CPU. On a GPU, queue an assertion that fails a later operation."""
    if invalid.device.type in _ASYNCHRONOUS_DEVICES:
        torch._assert_async(~invalid.any(), message)
    elif invalid.any():
        raise InputError(message)


def check_tensor(tensor: Tensor, name: str) -> None:
    """Require the argument called ``name`` to be a tensor."""
    if not isinstance(tensor, Tensor):
        raise InputError(
            f'{name} must be a tensor, got {type(tensor).__name__}: use torch.as_tensor({name})'
        )


def check_dim(tensor: Tensor, name: str, dim: int) -> None:
    """Require a tensor that has the dimension ``dim``."""
    check_tensor(tensor, name)
    if not -tensor.ndim <= dim < tensor.ndim:
        raise InputError(
            f'{name} has shape {tuple(tensor.shape)}, and so no dimension {dim}: set dim to the '
            'dimension of the bins'
        )


def _holds_one_sample(tensor: Tensor, dim: int) -> bool:
    return math.prod(tensor.shape) == tensor.shape[dim]


def check_target_shape(predicted: Tensor, target: Tensor, dim: int) -> None:
    """Require equal shapes, unless one side is a single distribution that all samples share."""
    check_tensor(target, 'target')
    if target.shape == predicted.shape:
        return
    bins_are_last = dim == -1 and min(target.ndim, predicted.ndim) == 1
    if (
        (target.ndim == predicted.ndim or bins_are_last)
        and target.shape[dim] == predicted.shape[dim]
        and (_holds_one_sample(target, dim) or _holds_one_sample(predicted, dim))
    ):
        return
    raise InputError(
        f'target must be a distribution over the {predicted.shape[dim]} bins for each sample, of '
        f'shape {tuple(predicted.shape)}, got {tuple(target.shape)}. Make it with dirac_target or '
        f'gaussian_target and dim={dim}, from one label for each sample: squeeze labels of shape '
        '(N, 1) to (N,)'
    )


def check_positions_shape(probs: Tensor, positions: Tensor, dim: int) -> None:
    """Require one position for each bin, which the samples may share."""
    check_tensor(positions, 'positions')
    bins = probs.shape[dim]
    if positions.shape == probs.shape or positions.shape == (bins,):
        return
    if positions.ndim == probs.ndim and positions.shape[dim] == bins == positions.numel():
        return
    raise InputError(
        f'positions must have shape ({bins},) or {tuple(probs.shape)}, got '
        f'{tuple(positions.shape)}: bin_centres(edges) gives one position for each bin'
    )


def one_per_sample(labels: Tensor, name: str, predicted: Tensor, dim: int) -> Tensor:
    """Return ``labels`` in a shape that pairs each label with one sample of ``predicted``.

    The labels may have a dimension of size 1 in place of the bins. A single label serves all
    samples, and a single distribution serves all labels.
    """
    check_tensor(labels, name)
    samples = predicted.movedim(dim, -1).shape[:-1]
    if labels.shape == samples or labels.ndim == 0 or predicted.ndim == 1:
        return labels
    if labels.ndim == predicted.ndim and labels.movedim(dim, -1).shape == (*samples, 1):
        return labels.squeeze(dim)
    raise InputError(
        f'{name} must hold one label for each sample, of shape {tuple(samples)}, got '
        f'{tuple(labels.shape)}: reshape it, or set dim to the dimension of the bins'
    )


def check_unit_range(probs: Tensor, name: str) -> None:
    """Require values from 0 to 1, whatever their sum."""
    if can_check_values(probs):
        _raise_if(
            (probs < 0) | (probs > 1 + _SUM_TOLERANCE),
            f'{name} must be probabilities, from 0 to 1: convert logits with normalise(logits), '
            'and log-probabilities with exp()',
        )


def check_probabilities(probs: Tensor, name: str, dim: int, allow_zeros: bool = False) -> None:
    """Require distributions along ``dim``. With ``allow_zeros``, a sample may be all zeros."""
    if not can_check_values(probs):
        return
    probs = probs.detach()
    totals = probs.sum(dim, dtype=torch.float32)
    wrong_total = (totals - 1).abs() > _SUM_TOLERANCE
    if allow_zeros:
        wrong_total &= totals != 0
    _raise_if(
        wrong_total | (probs.amin(dim) < 0),
        f'{name} must be probabilities that sum to 1 along dim={dim}: convert logits with '
        'normalise(logits), log-probabilities with exp(), and labels with dirac_target',
    )


def check_log_probabilities(log_probs: Tensor, dim: int) -> None:
    """Require the logarithms of distributions along ``dim``."""
    if can_check_values(log_probs):
        _raise_if(
            log_probs.detach().float().logsumexp(dim).abs() > _LOG_SUM_TOLERANCE,
            f'log_probs must be the logarithms of probabilities that sum to 1 along dim={dim}: '
            'convert logits with log_normalise(logits), and probabilities with log()',
        )


def check_logits(logits: Tensor, dim: int) -> None:
    """Raise an error if the logits of every sample already form a distribution."""
    if not can_check_values(logits) or not logits.is_floating_point():
        return
    rounding = torch.finfo(logits.dtype).eps
    min_count = _MIN_HALF_PRECISION_LOGITS if rounding > _LOGIT_SUM_TOLERANCE else _MIN_LOGITS
    if logits.numel() < min_count:
        return
    logits = logits.detach()
    if logits.is_cpu and logits.min().item() < 0:  # The usual case costs only this.
        return
    gaps = (logits.sum(dim, dtype=torch.float32) - 1).abs()
    _raise_if(
        (gaps.amax() <= max(rounding, _LOGIT_SUM_TOLERANCE)) & (logits.amin() >= 0),
        f'logits are already probabilities, which sum to 1 along dim={dim}: pass the scores from '
        'before the softmax. If these are logits, pass validate_args=False',
    )


def check_index_dtype(indices: Tensor) -> None:
    """Require a tensor of integers."""
    check_tensor(indices, 'indices')
    if indices.is_floating_point() or indices.dtype == torch.bool:
        raise InputError(
            f'indices must be integers, got {indices.dtype}: get them from '
            'bin_indices(values, edges)'
        )


def check_index_range(indices: Tensor, count: int) -> None:
    """Require indices of ``count`` bins, or -1 for a missing label."""
    if can_check_values(indices):
        indices = indices.long()
        _raise_if(
            (indices < -1) | (indices >= count),
            f'indices must be from 0 to {count - 1} for {count} bins, or -1 for no label: get '
            f'them from bin_indices(values, edges) with {count + 1} edges',
        )


def check_weights_shape(weights: Tensor, indices: Tensor, dim: int) -> None:
    """Require weights that broadcast to the labels, and that reach their dimension."""
    check_tensor(weights, 'weights')
    sizes = zip(reversed(weights.shape), reversed(indices.shape), strict=False)
    broadcasts = weights.ndim <= indices.ndim and all(size in (1, full) for size, full in sizes)
    reaches_labels = weights.ndim >= indices.ndim - dim % indices.ndim or weights.numel() == 1
    if not (broadcasts and reaches_labels):
        raise InputError(
            f'weights of shape {tuple(weights.shape)} do not match the labels along dim={dim}: '
            f'give them the shape of indices, {tuple(indices.shape)}'
        )


def check_weights(weights: Tensor) -> None:
    """Require weights that are not negative."""
    if can_check_values(weights):
        _raise_if(weights < 0, 'weights cannot be negative: give a label 0 to leave it out')


def check_edges_shape(edges: Tensor) -> None:
    """Require a one-dimensional tensor of at least two edges."""
    check_tensor(edges, 'edges')
    if edges.ndim != 1 or edges.shape[0] < 2:
        raise InputError(
            f'edges must have shape (K + 1,) for K bins, got {tuple(edges.shape)}: make them with '
            'uniform_edges or quantile_edges'
        )


def check_edges_rise(edges: Tensor) -> None:
    """Require strictly increasing edges."""
    if can_check_values(edges):
        _raise_if(
            ~(edges[1:] > edges[:-1]),
            'edges must rise, without repeats or NaN: reverse descending edges with '
            'edges.flip(0), together with the bins of any probabilities',
        )


def check_offsets(offsets: Tensor) -> None:
    """Require offsets that keep every bin's mass within the bin."""
    if can_check_values(offsets):
        _raise_if(
            offsets.detach().abs() > 0.5 + _SUM_TOLERANCE,
            'offsets are in bins, from -0.5 to 0.5: pass 0.5 * raw.tanh(), for example',
        )


def check_none_beyond(outside: Tensor) -> None:
    """Require that the mask of the labels beyond the bins is empty, also in compiled code."""
    message = "some values lie beyond the bins: widen the bins, or pass beyond='clamp' or 'ignore'"
    if can_check_values(outside):
        _raise_if(outside, message)
    elif not torch._C._are_functorch_transforms_active():
        torch._assert_async(~outside.any().cpu() if outside.is_mps else ~outside.any(), message)
