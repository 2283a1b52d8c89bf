"""K bins, given by K + 1 rising edges. Bin k holds edge k <= value < edge k + 1.

An open end has an infinite outer edge. Edges are a plain tensor: keep them in a buffer, and
checkpoints store them.
"""

import math

import numpy as np
import torch
from torch import Tensor

from mmseg_hyp.errors import InputError
from mmseg_hyp.rbc.validation import check_edges_rise, check_edges_shape, check_tensor

#: The index of a value that is NaN or infinite. Targets give it no mass.
NO_BIN = -1


def uniform_edges(low: float, high: float, count: int, open_ends: bool = False) -> Tensor:
    """Divide a range equally. With ``open_ends``, the two end bins reach to infinity."""
    _check_count(count)
    if not -math.inf < low < high < math.inf:
        raise InputError(
            f'edges must rise, so low must be below high and both finite; got {low} and {high}. '
            'For end bins that reach to infinity, pass open_ends=True'
        )
    return _finish(torch.linspace(low, high, count + 1, dtype=torch.float64), open_ends)


def quantile_edges(values: Tensor, count: int, open_ends: bool = True) -> Tensor:
    """Make bins that hold equal shares of the finite ``values``, as far as ties allow.

    The cumulative distribution is interpolated between distinct values, so edges always rise.
    """
    check_tensor(values, 'values')
    _check_count(count)
    finite = values[values.isfinite()].detach().double().cpu().numpy()
    distinct, repeats = np.unique(finite, return_counts=True)
    if len(distinct) < 2:
        raise InputError(f'quantile bins need 2 distinct finite values, got {len(distinct)}')
    ranks = repeats.cumsum() - repeats / 2
    edges = np.interp(np.linspace(ranks[0], ranks[-1], count + 1), ranks, distinct)
    edges = edges.astype(np.float32)
    for at in range(1, len(edges)):  # values that differ only by rounding can still tie
        edges[at] = max(edges[at], np.nextafter(edges[at - 1], np.float32('inf')))
    return _finish(torch.from_numpy(edges), open_ends).to(values.device)


def _check_count(count: int) -> None:
    if count < 2:
        raise InputError(f'count must be at least 2 bins, got {count}')


def _finish(edges: Tensor, open_ends: bool) -> Tensor:
    if open_ends:
        edges[0], edges[-1] = -math.inf, math.inf
    return checked_edges(edges.float())


def checked_edges(edges: Tensor) -> Tensor:
    """Return ``edges`` if they make at least two bins."""
    if edges.ndim != 1 or len(edges) < 3:
        raise InputError(f'at least 2 bins, and so 3 edges, are needed; got {edges.numel()} edges')
    if not (rising := edges.diff() > 0).all():
        at = int(rising.logical_not().nonzero()[0])
        raise InputError(
            f'bin edges must rise, but edges {at} and {at + 1} are {edges[at]:g} and '
            f'{edges[at + 1]:g}'
        )
    return edges


def bin_indices(values: Tensor, edges: Tensor, *, validate_args: bool = True) -> Tensor:
    """Each value's bin. A value beyond a closed end gets the end bin; a non-finite one gets -1."""
    check_tensor(values, 'values')
    check_edges_shape(edges)
    if validate_args:
        check_edges_rise(edges)
    indices = torch.bucketize(values.contiguous(), edges[1:-1], right=True)
    return indices.masked_fill(~values.isfinite(), NO_BIN)


def bin_centres(edges: Tensor, *, validate_args: bool = True) -> Tensor:
    """The value that each bin stands for: its midpoint, or its finite edge if it is open.

    Example:
        >>> bin_centres(uniform_edges(0, 8, 4, open_ends=True))
        tensor([2., 3., 5., 6.])
    """
    check_edges_shape(edges)
    if validate_args:
        check_edges_rise(edges)
    left, right = edges[:-1], edges[1:]
    return (left.where(left.isfinite(), right) + right.where(right.isfinite(), left)) / 2
