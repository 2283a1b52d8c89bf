"""Prediction sets: the values that hold the truth with a stated probability.

A set is a boolean mask over the bins, with the shape of the probabilities. It has the bins whose
density reaches a share of the most probable bin's, so a distribution with two modes gives two
intervals, and a flat one gives the whole range. The density of a bin is its probability divided by
its width. For that, and for sizes, an open end bin counts as wide as its neighbour.
:mod:`mmseg_hyp.rbc.set_fitting` fits that share, the threshold, on held-out labels.

In every function, ``edges`` are the bin edges (K + 1,), ``dim`` is the dimension of the bins, and
``validate_args`` says whether to check the tensors' values. With ``circular``, the first and the
last edge are the same value, as for angles.

Example:
    >>> edges = torch.arange(6.0)
    >>> members = prediction_set(torch.tensor([0.1, 0.5, 0.03, 0.35, 0.02]), edges, 0.1)
    >>> set_intervals(members, edges)
    (tensor([0., 3.]), tensor([2., 4.]))
    >>> set_size(members, edges), set_covers(members, torch.tensor(2.5), edges)
    (tensor(3.), tensor(False))
"""

import torch
from torch import Tensor

from mmseg_hyp.errors import InputError
from mmseg_hyp.rbc import validation
from mmseg_hyp.rbc.bins import bin_indices
from mmseg_hyp.rbc.distributions import at_least_float32

#: A sum of probabilities that is this close to the mass that was asked for has reached it.
_ROUNDING = 1e-6


def bin_widths(edges: Tensor) -> Tensor:
    """Return the widths (K,) of the bins. An open end bin counts as wide as its neighbour."""
    validation.check_edges_shape(edges)
    edges = at_least_float32(edges)
    widths = edges[1:] - edges[:-1]
    if len(widths) > 1:
        widths = widths.where(widths.isfinite(), torch.cat([widths[1:2], widths[:-1]]))
    return widths.where(widths.isfinite(), 1)


def relative_densities(
    probs: Tensor, edges: Tensor, dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """Return the largest threshold at which each bin is in its sample's :func:`prediction_set`.

    That is its density divided by the most probable bin's. For that bin itself, it is infinite.
    """
    probs, widths = _bins_last_with_widths(probs, edges, dim, validate_args)
    top, densities = probs.argmax(-1, keepdim=True), probs / widths
    return (densities / densities.gather(-1, top)).scatter(-1, top, torch.inf).movedim(-1, dim)


def prediction_set(
    probs: Tensor, edges: Tensor, threshold: float, dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """Select the most probable bin, and those that have ``threshold`` times its density or more.

    So no set is empty, and each holds the mode that :func:`decode` gives.

    Args:
        probs: Probabilities over K bins.
        edges: The bin edges, (K + 1,).
        threshold: A ratio of densities, as :func:`fit_set_threshold` finds it.
        dim: The dimension of the bins.
        validate_args: Whether to check the tensors' values.

    Returns:
        A boolean mask with the shape of ``probs``.
    """
    if not threshold >= 0:
        raise InputError(
            f'the threshold is a ratio of densities, which is 0 or more; got {threshold}'
        )
    return relative_densities(probs, edges, dim, validate_args=validate_args) >= threshold


def highest_density_set(
    probs: Tensor, edges: Tensor, mass: float = 0.9, dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """Select the densest bins of each sample, until their probabilities add up to ``mass``.

    This needs no labels, but holds the truth that often only if the probabilities are calibrated.

    Returns:
        A boolean mask with the shape of ``probs``.
    """
    if not 0 < mass <= 1:
        raise InputError(f'mass is a probability above 0 and up to 1, such as 0.9; got {mass}')
    probs, widths = _bins_last_with_widths(probs, edges, dim, validate_args)
    order = (probs / widths).argsort(dim=-1, descending=True, stable=True)
    ranked = probs.gather(-1, order)
    is_needed = ranked.cumsum(-1) - ranked < mass * (1 - _ROUNDING)
    return torch.zeros_like(is_needed).scatter(-1, order, is_needed).movedim(-1, dim)


def covering_threshold(
    probs: Tensor,
    values: Tensor,
    edges: Tensor,
    dim: int = -1,
    *,
    circular: bool = False,
    validate_args: bool = True,
) -> Tensor:
    """Find the largest threshold at which each sample's :func:`prediction_set` holds its label.

    Returns:
        One value per sample: the :func:`relative_densities` of the label's bin. It is -1 for a
        label beyond the bins, which no set holds, and NaN for a non-finite label.
    """
    validation.check_dim(probs, 'probs', dim)
    values = validation.one_per_sample(values, 'values', probs, dim)
    densities = relative_densities(probs, edges, dim, validate_args=validate_args).movedim(dim, -1)
    bins, is_inside = _locate(values, edges.to(probs.device), circular)
    return _pick(densities, bins).where(is_inside, -1).where(values.isfinite(), torch.nan)


def set_covers(
    members: Tensor, values: Tensor, edges: Tensor, dim: int = -1, *, circular: bool = False
) -> Tensor:
    """Tell whether each set holds its label. None holds NaN, or a value beyond the bins."""
    last, edges = _members_last(members, edges, dim)
    values = validation.one_per_sample(values, 'values', members, dim)
    bins, is_inside = _locate(values, edges, circular)
    return _pick(last, bins) & is_inside


def set_size(members: Tensor, edges: Tensor, dim: int = -1) -> Tensor:
    """Add up the widths of each set's bins, in the units of the edges."""
    members, edges = _members_last(members, edges, dim)
    return (members * bin_widths(edges)).sum(-1)


def set_bounds(members: Tensor, edges: Tensor, dim: int = -1) -> tuple[Tensor, Tensor]:
    """Return the lowest and the highest value of each set. An open end bin gives an infinite one.

    For circular bins, use :func:`set_intervals` with ``count=1``.
    """
    members, edges = _members_last(members, edges, dim)
    lower = torch.where(members, edges[:-1], torch.inf).amin(-1)
    return lower, torch.where(members, edges[1:], -torch.inf).amax(-1)


def interval_count(members: Tensor, dim: int = -1, *, circular: bool = False) -> Tensor:
    """Count the separate intervals of each set."""
    _check_members(members, dim)
    return _ends(members.movedim(dim, -1), circular)[0].sum(-1)


def set_intervals(
    members: Tensor,
    edges: Tensor,
    count: int | None = None,
    dim: int = -1,
    *,
    circular: bool = False,
) -> tuple[Tensor, Tensor]:
    """Convert each set to intervals, in ascending order.

    Args:
        members: The sets, as a boolean mask over K bins.
        edges: The bin edges, (K + 1,).
        count: The number of intervals to return. In a set that has more, the narrowest gaps are
            filled, so no value is lost. By default, as many as the set with the most has.
        dim: The dimension of the bins.
        circular: Whether the last bin touches the first. An interval across that seam ends above
            the last edge: from 350 to 370 degrees, for example.

    Returns:
        The lower and the upper ends, each with ``count`` entries along ``dim``. If a set has fewer
        intervals, the remaining entries are NaN.
    """
    members, edges = _members_last(members, edges, dim)
    if count is not None and count < 1:
        raise InputError(f'count must be at least 1 interval, got {count}')
    period = _period(edges) if circular else torch.inf
    starts, stops = _ends(members, circular)
    counts = starts.sum(-1, keepdim=True)
    most = max(int(counts.max()) if counts.numel() else 0, count or 1)
    lower = _packed(edges[:-1], starts, most)
    upper = _packed(edges[1:], stops, most)
    if circular:  # An interval across the seam has the last start and the first stop.
        upper = _turned(upper, members[..., :1] & ~starts[..., :1], counts, period)
    if count is not None and count < most:
        lower, upper = _fill_gaps(lower, upper, counts, count, period)
    return lower.movedim(-1, dim), upper.movedim(-1, dim)


def _ends(members: Tensor, circular: bool) -> tuple[Tensor, Tensor]:
    """Mark the first and the last bin of each interval."""
    joined = members[..., :1] & members[..., -1:] & ~members.all(-1, keepdim=True) & circular
    before = torch.cat([joined, members[..., :-1]], -1)
    after = torch.cat([members[..., 1:], joined], -1)
    return members & ~before, members & ~after


def _packed(values: Tensor, chosen: Tensor, length: int) -> Tensor:
    """Move the chosen values to the front of the last dimension, and pad with NaN to ``length``."""
    places = (chosen.cumsum(-1) - 1).masked_fill(~chosen, length)
    packed = values.new_full((*chosen.shape[:-1], length + 1), torch.nan)
    return packed.scatter(-1, places, values.expand_as(chosen))[..., :length]


def _turned(values: Tensor, where: Tensor, counts: Tensor, period: Tensor | float) -> Tensor:
    """Move the first of ``counts`` values behind the others, and one period on."""
    is_last = torch.arange(values.shape[-1], device=values.device) == counts - 1
    following = torch.cat([values[..., 1:], torch.full_like(values[..., :1], torch.nan)], -1)
    return torch.where(where, torch.where(is_last, values[..., :1] + period, following), values)


def _fill_gaps(
    lower: Tensor, upper: Tensor, counts: Tensor, count: int, period: Tensor | float
) -> tuple[Tensor, Tensor]:
    """Join intervals until ``count`` are left. A line is a circle with an infinite period."""
    places = torch.arange(lower.shape[-1], device=lower.device)
    exists, is_last = places < counts, places == counts - 1
    gaps = _turned(lower, torch.ones_like(is_last), counts, period) - upper
    gaps = gaps.masked_fill(gaps.isnan(), torch.inf).masked_fill(~exists, -1)
    widest = gaps.argsort(dim=-1, descending=True, stable=True)[..., :count]
    stops = torch.zeros_like(exists).scatter(-1, widest, True) & exists
    ends_last = (stops & is_last).any(-1, keepdim=True)
    starts = torch.cat([ends_last, stops[..., :-1]], -1) & exists
    upper = _turned(_packed(upper, stops, count), ~ends_last, counts.clamp_max(count), period)
    return _packed(lower, starts, count), upper


def _period(edges: Tensor) -> Tensor:
    period = edges[-1] - edges[0]
    if not period.isfinite():
        raise InputError('circular bins cannot have open ends: give finite edges')
    return period


def _locate(values: Tensor, edges: Tensor, circular: bool) -> tuple[Tensor, Tensor]:
    """Return the nearest bin of each value, and whether the value lies within the bins."""
    is_inside = values.isfinite()
    if circular:
        values = edges[0] + (values - edges[0]) % _period(edges)
    else:
        is_inside = is_inside & (values >= edges[0]) & (values <= edges[-1])
    return bin_indices(values, edges, validate_args=False).clamp_min(0), is_inside


def _pick(per_bin: Tensor, bins: Tensor) -> Tensor:
    samples = torch.broadcast_shapes(per_bin.shape[:-1], bins.shape)
    return per_bin.expand(*samples, -1).gather(-1, bins.expand(samples).unsqueeze(-1)).squeeze(-1)


def _check_edge_count(bins: int, edges: Tensor) -> None:
    validation.check_edges_shape(edges)
    if edges.shape != (bins + 1,):
        raise InputError(f'{bins} bins need {bins + 1} edges, got {tuple(edges.shape)}')


def _bins_last_with_widths(
    probs: Tensor, edges: Tensor, dim: int, validate_args: bool
) -> tuple[Tensor, Tensor]:
    validation.check_dim(probs, 'probs', dim)
    _check_edge_count(probs.shape[dim], edges)
    if validate_args:
        validation.check_probabilities(probs, 'probs', dim)
        validation.check_edges_rise(edges)
    probs = at_least_float32(probs.detach()).movedim(dim, -1)
    return probs, bin_widths(edges).to(probs)


def _check_members(members: Tensor, dim: int) -> None:
    validation.check_dim(members, 'members', dim)
    if members.dtype != torch.bool:
        raise InputError(
            f'members must be a boolean mask over the bins, got {members.dtype}: get it from '
            'prediction_set or highest_density_set'
        )


def _members_last(members: Tensor, edges: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    _check_members(members, dim)
    _check_edge_count(members.shape[dim], edges)
    return members.movedim(dim, -1), at_least_float32(edges).to(members.device)
