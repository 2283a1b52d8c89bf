"""A histogram of pixels that is fast to fill, and never waits for the device."""

import torch
from torch import Tensor

from mmseg_hyp.ops.constants import cached_constant

_CPU_COPIES = 8
_GPU_COPIES = 128


class Histogram:
    """Sums of weights by cell, in several copies that consecutive pixels use in turn.

    Neighbouring pixels mostly share their cell, and additions to one place wait for each other.
    """

    def __init__(self, rows: int, columns: int, device: torch.device) -> None:
        copies = _CPU_COPIES if device.type == 'cpu' else _GPU_COPIES
        self.table = torch.zeros(rows, columns, copies, dtype=torch.float64, device=device)

    def add(self, cells: Tensor, weights: Tensor | None = None) -> None:
        """Add the weights, or else ones, at the int32 cells ``row * columns + column``."""
        table, copies = self.table.view(-1), self.table.shape[2]
        places = _copy_indices(len(cells), copies, cells.device).add(cells, alpha=copies)
        # bincount is faster unless the table is large, but it would wait for a GPU.
        if weights is None and cells.is_cpu and 2 * len(table) < len(cells):
            table.add_(torch.bincount(places, minlength=len(table)))
            return
        weights = table.new_ones(()).expand_as(cells) if weights is None else weights.double()
        table.scatter_add_(0, places.long(), weights)

    def totals(self, rows: int) -> Tensor:
        """Return the first rows, flattened and summed over the copies."""
        return self.table[:rows].sum(2).flatten()


def _copy_indices(length: int, copies: int, device: torch.device) -> Tensor:
    return _repeated_range(1 << length.bit_length(), copies, device)[:length]


@cached_constant
def _repeated_range(length: int, period: int, device: torch.device) -> Tensor:
    return torch.arange(length, dtype=torch.int32, device=device) % period
