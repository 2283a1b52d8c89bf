"""From a distribution over bins back to values."""

import torch
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.errors import InputError
from mmseg_hyp.rbc.bins import bin_centres
from mmseg_hyp.rbc.distributions import widened
from mmseg_hyp.rbc.validation import (
    check_dim,
    check_edges_shape,
    check_probabilities,
    check_unit_range,
)

DECODINGS = ('mode', 'mean', 'refined')


def check_decoding(method: str) -> None:
    if method not in DECODINGS:
        raise InputError(f'decoding must be one of {", ".join(DECODINGS)}, got {method!r}')


def decode(
    probs: Tensor, edges: Tensor, method: str = 'mode', dim: int = -1, *, validate_args: bool = True
) -> Tensor:
    """Return one value for each sample.

    Args:
        probs: Probabilities over K bins.
        edges: (K + 1,).
        method: ``'mode'`` is the centre of the most probable bin, the first in a tie. ``'mean'``
            is the expected centre, which falls between two modes. ``'refined'`` moves the mode to
            the top of a Gaussian through its bin and the two beside it; in an end bin it stays.
        dim: The dimension of the bins.
        validate_args: Whether to check the tensors' values.
    """
    check_decoding(method)
    check_dim(probs, 'probs', dim)
    # The mode depends only on the order of the bins, and its refinement only on their ratios.
    if validate_args and method == 'mean':
        check_probabilities(probs, 'probs', dim)
    elif validate_args and method == 'refined':
        check_unit_range(probs, 'probs')
    probs, centres = _prepared(probs, edges, dim, validate_args)
    if method == 'mean':
        return (probs * centres).sum(-1)
    peak = probs.argmax(-1, keepdim=True)
    if method == 'mode':
        return centres[peak.squeeze(-1)]

    last = len(centres) - 1
    around = (peak + torch.arange(-1, 2, device=peak.device)).clamp(0, last)
    tiny = torch.finfo(probs.dtype).tiny
    before, top, after = probs.gather(-1, around).clamp_min(tiny).log().unbind(-1)
    bend = (top - before) + (top - after)
    inner = (peak.squeeze(-1) % last != 0) & (bend > 0)
    shift = inner * (after - before) / (2 * bend.where(inner, 1))  # within half a bin
    left, centre, right = centres[around].unbind(-1)
    return centre + shift * torch.where(shift > 0, right - centre, centre - left)


def top_modes(
    probs: Tensor, edges: Tensor, count: int = 2, dim: int = -1, *, validate_args: bool = True
) -> tuple[Tensor, Tensor]:
    """Return the values and masses of the ``count`` heaviest modes, along ``dim``.

    A mode is a hill, from one valley to the next; a valley's bin goes to the hill before it. Its
    value is the centre of its highest bin. Where there are fewer, the rest are NaN with mass 0.

    Example:
        >>> top_modes(torch.tensor([0.1, 0.5, 0.05, 0.35]), torch.arange(5.0), 3)
        (tensor([1.5000, 3.5000,    nan]), tensor([0.6500, 0.3500, 0.0000]))
    """
    check_dim(probs, 'probs', dim)
    if validate_args:
        check_probabilities(probs, 'probs', dim, allow_zeros=True)
    probs, centres = _prepared(probs, edges, dim, validate_args)
    if not 0 < count <= len(centres):
        raise InputError(f'count must be from 1 to the {len(centres)} bins, got {count}')
    bins = torch.arange(len(centres), device=probs.device)
    slopes = probs.diff(prepend=probs[..., :1]).sign()
    slopes = slopes.gather(-1, (bins * (slopes != 0)).cummax(-1).values)  # a plateau carries on
    hills = functional.pad(slopes.diff() == 2, (1, 0)).cumsum(-1)

    masses = torch.zeros_like(probs).scatter_add(-1, hills, probs)
    heights = torch.zeros_like(probs).scatter_reduce(-1, hills, probs, 'amax')
    summits = bins.where(probs == heights.gather(-1, hills), bins[-1])
    peaks = torch.zeros_like(hills).scatter_reduce(-1, hills, summits, 'amin', include_self=False)
    masses, order = (part[..., :count] for part in masses.sort(descending=True, stable=True))
    values = centres[peaks.gather(-1, order)].masked_fill(masses == 0, torch.nan)
    return values.movedim(-1, dim), masses.movedim(-1, dim)


def _prepared(probs: Tensor, edges: Tensor, dim: int, validate_args: bool) -> tuple[Tensor, Tensor]:
    check_edges_shape(edges)
    if edges.shape != (probs.shape[dim] + 1,):
        raise InputError(
            f'{probs.shape[dim]} bins need {probs.shape[dim] + 1} edges, got {tuple(edges.shape)}'
        )
    probs = widened(probs).movedim(dim, -1)
    return probs, bin_centres(edges.to(probs), validate_args=validate_args)
