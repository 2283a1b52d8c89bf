"""Reservoir sampling: a random sample of bounded size from a stream of any length."""

import torch
from torch import Tensor


class Reservoir:
    """Keep a uniform random sample of the rows that are offered.

    Each row draws a random key from a seeded generator. The sample consists of the rows with the
    lowest keys, and is stored on the CPU.

    Args:
        capacity: The maximum number of rows in the sample.

    Example:
        >>> sample = Reservoir(3)
        >>> for start in range(0, 100, 10):
        ...     sample.offer(torch.arange(start, start + 10))
        >>> len(sample.rows()[0]), sample.offered
        (3, 100)
    """

    def __init__(self, capacity: int) -> None:
        self.capacity, self.offered = capacity, 0
        self._generator = torch.Generator().manual_seed(0)
        # Each part holds the keys of some rows, followed by their columns.
        self._parts: list[list[Tensor]] = []
        self._stored_rows, self._key_threshold = 0, 1.0

    def offer(self, *columns: Tensor, where: Tensor | None = None) -> None:
        """Offer a batch of rows to the sample.

        Args:
            *columns: Tensors of shape (N, ...), whose rows are sampled together.
            where: An optional boolean mask (N,) of the rows to offer.
        """
        keys = torch.rand(len(columns[0]), generator=self._generator, dtype=torch.float64)
        if where is not None:
            keys.masked_fill_(~where.cpu(), 1)
        self.offered += int((keys < 1).count_nonzero())
        chosen = (keys < self._key_threshold).nonzero().squeeze(1)
        if len(chosen):
            self._parts.append(
                [column[chosen.to(column.device)].cpu() for column in (keys, *columns)]
            )
            self._stored_rows += len(chosen)
        if self._stored_rows > 1.5 * self.capacity:
            self.rows()

    def rows(self) -> list[Tensor]:
        """Return the sampled rows of each column, or an empty list if nothing was offered."""
        if not self._parts:
            return []
        if self._stored_rows > self.capacity:
            keys = torch.cat([part[0] for part in self._parts])
            self._key_threshold = keys.kthvalue(self.capacity + 1).values.item()
            for part in self._parts:
                part[:] = [column[part[0] < self._key_threshold] for column in part]
        self._parts = [[torch.cat(column) for column in zip(*self._parts, strict=True)]]
        self._stored_rows = len(self._parts[0][0])
        return self._parts[0][1:]
