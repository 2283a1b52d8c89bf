"""Define K bins by K + 1 increasing edges. Bin k holds the values from edge k to below edge k + 1.

An open end bin has an infinite outer edge. The edges are a plain tensor, so register them as a
buffer to store them in checkpoints.
"""

import math

import numpy as np
import torch
from torch import Tensor

from mmseg_hyp.errors import InputError
from mmseg_hyp.rbc.validation import check_edges_rise, check_edges_shape, check_tensor

#: The bin index of a value that is NaN or infinite. It adds no mass to a target.
NO_BIN = -1


def uniform_edges(low: float, high: float, count: int, open_ends: bool = False) -> Tensor:
    """Divide a range into bins of equal width.

    Args:
        low: The lower end of the range.
        high: The upper end of the range.
        count: The number of bins, K.
        open_ends: Whether the first and last bins extend to infinity.

    Returns:
        The float32 edges, (K + 1,).
    """
    _check_count(count)
    if not -math.inf < low < high < math.inf:
        raise InputError(
            f'edges must rise, so low must be below high and both finite; got {low} and {high}. '
            'For end bins that reach to infinity, pass open_ends=True'
        )
    if (high - low) / count < torch.finfo().eps * max(abs(low), abs(high)):
        raise InputError(
            f'float32 cannot tell {count} bins from {low} to {high} apart: subtract {low} from the '
            'values'
        )
    return _finalise_edges(torch.linspace(low, high, count + 1, dtype=torch.float64), open_ends)


def quantile_edges(values: Tensor, count: int, open_ends: bool = True) -> Tensor:
    """Create bins that hold equal shares of the values, as far as ties allow.

    The cumulative distribution is interpolated between distinct values, so the edges always
    increase.

    Args:
        values: Example values, of any shape. Non-finite ones are ignored.
        count: The number of bins, K.
        open_ends: Whether the first and last bins extend to infinity.

    Returns:
        The float32 edges, (K + 1,).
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
    # Edges that differ only slightly can become equal in float32, so separate them.
    for index in range(1, len(edges)):
        edges[index] = max(edges[index], np.nextafter(edges[index - 1], np.float32('inf')))
    return _finalise_edges(torch.from_numpy(edges), open_ends).to(values.device)


def _check_count(count: int) -> None:
    if count < 2 or count % 1:
        raise InputError(f'count must be a whole number of at least 2 bins, got {count}')


def _finalise_edges(edges: Tensor, open_ends: bool) -> Tensor:
    if open_ends:
        edges[0], edges[-1] = -math.inf, math.inf
    return checked_edges(edges.float())


def checked_edges(edges: Tensor) -> Tensor:
    """Return ``edges``, or raise an error unless they increase and define at least two bins."""
    if edges.ndim != 1 or len(edges) < 3:
        raise InputError(f'at least 2 bins, and so 3 edges, are needed; got {edges.numel()} edges')
    if not (rising := edges.diff() > 0).all():
        index = int(rising.logical_not().nonzero()[0])
        raise InputError(
            f'bin edges must rise, but edges {index} and {index + 1} are {edges[index]:g} and '
            f'{edges[index + 1]:g}'
        )
    return edges


def bin_indices(values: Tensor, edges: Tensor, *, validate_args: bool = True) -> Tensor:
    """Find the bin of each value.

    Args:
        values: Values of any shape, in the units of the edges.
        edges: The bin edges, (K + 1,).
        validate_args: Whether to check that the edges increase.

    Returns:
        Indices with the shape of ``values``. A value beyond a closed end gets the end bin, and a
        non-finite value gets -1.
    """
    check_tensor(values, 'values')
    check_edges_shape(edges)
    if validate_args:
        check_edges_rise(edges)
    indices = torch.bucketize(values.contiguous(), edges[1:-1], right=True)
    return indices.masked_fill(~values.isfinite(), NO_BIN)


def bin_centres(edges: Tensor, *, validate_args: bool = True) -> Tensor:
    """Return the centres (K,) of the bins. An open bin uses its finite edge as its centre.

    Example:
        >>> bin_centres(uniform_edges(0, 8, 4, open_ends=True))
        tensor([2., 3., 5., 6.])
    """
    check_edges_shape(edges)
    if validate_args:
        check_edges_rise(edges)
    left, right = edges[:-1], edges[1:]
    return (left.where(left.isfinite(), right) + right.where(right.isfinite(), left)) / 2
