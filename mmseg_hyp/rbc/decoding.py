"""Convert distributions over bins back to values."""

import torch
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.errors import InputError
from mmseg_hyp.rbc.bins import bin_centres
from mmseg_hyp.rbc.distributions import at_least_float32
from mmseg_hyp.rbc.validation import (
    check_dim,
    check_edges_shape,
    check_probabilities,
    check_unit_range,
)

DECODINGS = ('mode', 'mean', 'refined')


def check_decoding(method: str) -> None:
    """Raise an error if ``method`` is not one of ``DECODINGS``."""
    if method not in DECODINGS:
        raise InputError(f'decoding must be one of {", ".join(DECODINGS)}, got {method!r}')


def decode(
    probs: Tensor, edges: Tensor, method: str = 'mode', dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """Convert each distribution to a single value.

    Args:
        probs: Probabilities over K bins.
        edges: The bin edges, (K + 1,).
        method: ``'mode'`` takes the centre of the most probable bin, or of the first in a tie.
            ``'mean'`` takes the expected centre, which can fall between two modes. ``'refined'``
            moves the mode to the peak of a Gaussian fitted to its bin and the two neighbours,
            unless the mode is in an end bin.
        dim: The dimension of the bins.
        validate_args: Whether to check the tensors' values.

    Returns:
        One value per sample, in the units of the edges.
    """
    check_decoding(method)
    check_dim(probs, 'probs', dim)
    # The mode depends only on the order of the bins, and its refinement only on their ratios.
    if validate_args and method == 'mean':
        check_probabilities(probs, 'probs', dim)
    elif validate_args and method == 'refined':
        check_unit_range(probs, 'probs')
    probs, centres = _bins_last_with_centres(probs, edges, dim, validate_args)
    if method == 'mean':
        return (probs * centres).sum(-1)
    peak = probs.argmax(-1, keepdim=True)
    if method == 'mode':
        return centres[peak.squeeze(-1)]

    last = len(centres) - 1
    neighbours = (peak + torch.arange(-1, 2, device=peak.device)).clamp(0, last)
    shift = (peak.squeeze(-1) % last != 0) * peak_shift(probs.gather(-1, neighbours))
    left, centre, right = centres[neighbours].unbind(-1)
    return centre + shift * torch.where(shift > 0, right - centre, centre - left)


def peak_shift(probs: Tensor) -> Tensor:
    """Return how many bins the peak of a Gaussian lies past the middle of three bins (..., 3)."""
    # A Gaussian is a parabola in log space. Its vertex lies within half a bin of the mode.
    before, top, after = probs.clamp_min(torch.finfo(probs.dtype).tiny).log().unbind(-1)
    concavity = (top - before) + (top - after)
    return (concavity > 0) * (after - before) / (2 * concavity.where(concavity > 0, 1))


def top_modes(
    probs: Tensor, edges: Tensor, count: int = 2, dim: int = -1, *, validate_args: bool = True
) -> tuple[Tensor, Tensor]:
    """Find the modes of each distribution that have the most probability mass.

    A mode spans the bins from one local minimum to the next, and the bin of a minimum belongs to
    the mode before it. The value of a mode is the centre of its most probable bin.

    Args:
        probs: Probabilities over K bins.
        edges: The bin edges, (K + 1,).
        count: The number of modes to return.
        dim: The dimension of the bins.
        validate_args: Whether to check the tensors' values.

    Returns:
        The values and the masses, each with ``count`` entries along ``dim`` in order of decreasing
        mass. If a sample has fewer modes, the remaining values are NaN and their masses are 0.

    Example:
        >>> top_modes(torch.tensor([0.1, 0.5, 0.05, 0.35]), torch.arange(5.0), 3)
        (tensor([1.5000, 3.5000,    nan]), tensor([0.6500, 0.3500, 0.0000]))
    """
    check_dim(probs, 'probs', dim)
    if validate_args:
        check_probabilities(probs, 'probs', dim, allow_zeros=True)
    probs, centres = _bins_last_with_centres(probs, edges, dim, validate_args)
    if not 0 < count <= len(centres):
        raise InputError(f'count must be from 1 to the {len(centres)} bins, got {count}')
    bins = torch.arange(len(centres), device=probs.device)
    slopes = probs.diff(prepend=probs[..., :1]).sign()
    # A plateau keeps the last non-zero slope. A new mode starts where the slope turns from -1 to 1.
    slopes = slopes.gather(-1, (bins * (slopes != 0)).cummax(-1).values)
    mode_indices = functional.pad(slopes.diff() == 2, (1, 0)).cumsum(-1)

    masses = torch.zeros_like(probs).scatter_add(-1, mode_indices, probs)
    heights = torch.zeros_like(probs).scatter_reduce(-1, mode_indices, probs, 'amax')
    peak_bins = bins.where(probs == heights.gather(-1, mode_indices), bins[-1])
    peaks = torch.zeros_like(mode_indices).scatter_reduce(
        -1, mode_indices, peak_bins, 'amin', include_self=False
    )
    masses, order = masses.sort(descending=True, stable=True)
    masses, order = masses[..., :count], order[..., :count]
    values = centres[peaks.gather(-1, order)].masked_fill(masses == 0, torch.nan)
    return values.movedim(-1, dim), masses.movedim(-1, dim)


def _bins_last_with_centres(
    probs: Tensor, edges: Tensor, dim: int, validate_args: bool
) -> tuple[Tensor, Tensor]:
    """Return the probabilities with their bins in the last dimension, and the bin centres."""
    check_edges_shape(edges)
    if edges.shape != (probs.shape[dim] + 1,):
        raise InputError(
            f'{probs.shape[dim]} bins need {probs.shape[dim] + 1} edges, got {tuple(edges.shape)}'
        )
    probs = at_least_float32(probs).movedim(dim, -1)
    return probs, bin_centres(edges.to(probs), validate_args=validate_args)
