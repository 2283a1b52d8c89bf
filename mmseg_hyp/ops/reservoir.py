"""A random sample of bounded size, from a stream of any length."""

import torch
from torch import Tensor


class Reservoir:
    """Every row that is offered has the same chance to be kept. The draws are seeded.

    Example:
        >>> sample = Reservoir(3)
        >>> for start in range(0, 100, 10):
        ...     sample.offer(torch.arange(start, start + 10))
        >>> len(sample.rows()[0]), sample.offered
        (3, 100)
    """

    def __init__(self, capacity: int) -> None:
        self.capacity, self.offered = capacity, 0
        self._random = torch.Generator().manual_seed(0)
        # Each row draws a key, and the lowest keys stay.
        self._parts: list[list[Tensor]] = []
        self._held, self._cut = 0, 1.0

    def offer(self, *columns: Tensor, where: Tensor | None = None) -> None:
        """The tensors have a row for each item. With a mask ``where``, only those are offered."""
        keys = torch.rand(len(columns[0]), generator=self._random, dtype=torch.float64)
        if where is not None:
            keys.masked_fill_(~where.cpu(), 1)
        self.offered += int((keys < 1).count_nonzero())
        chosen = (keys < self._cut).nonzero().squeeze(1)
        if len(chosen):
            self._parts.append([own[chosen.to(own.device)].cpu() for own in (keys, *columns)])
            self._held += len(chosen)
        if self._held > 1.5 * self.capacity:
            self.rows()

    def rows(self) -> list[Tensor]:
        """The sample of each column. It is an empty list if nothing was offered."""
        if not self._parts:
            return []
        if self._held > self.capacity:
            keys = torch.cat([part[0] for part in self._parts])
            self._cut = keys.kthvalue(self.capacity + 1).values.item()
            for part in self._parts:
                part[:] = [own[part[0] < self._cut] for own in part]
        self._parts = [[torch.cat(column) for column in zip(*self._parts, strict=True)]]
        self._held = len(self._parts[0][0])
        return self._parts[0][1:]
