"""Every pixel's distribution over disparities, made a band of rows at a time.

Shapes: K bins, h x w coarse pixels, H x W final ones.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from mmseg_hyp import rbc
from mmseg_hyp.errors import InputError
from mmseg_hyp.ops.resizing import Resized
from mmseg_hyp.rbc.distributions import UNCERTAINTIES


def read_bins(scores: Tensor, offsets: Tensor, normalisation: str) -> tuple[Tensor, Tensor]:
    """From scores and raw offsets (K, ...) to probabilities and positions in bins, (..., K)."""
    middles = torch.arange(len(scores), device=scores.device) + 0.5
    shifts = torch.nn.functional.hardtanh(offsets.movedim(0, -1).tanh(), -2 / 3, 2 / 3)
    probs = rbc.normalise(scores.movedim(0, -1), normalisation, validate_args=False)
    return probs, middles.add(shifts, alpha=0.75)


@dataclass(frozen=True)
class DisparityDistributions:
    """One pair's prediction. ``scores`` and ``offsets`` are (K, H, W), before any nonlinearity."""

    scores: Resized
    offsets: Resized
    normalisation: str
    bin_width: float

    def chunk(self, rows: slice) -> tuple[Tensor, Tensor]:
        """Probabilities, and their disparities in pixels: each (rows, W, K)."""
        bands = (self.scores.chunk(rows), self.offsets.chunk(rows))
        probs, positions = read_bins(*bands, self.normalisation)
        return probs, positions * self.bin_width

    def at(self, x: int, y: int) -> tuple[Tensor, Tensor]:
        """The probabilities and disparities, each (K,), of the pixel in column x and row y."""
        _, height, width = self.scores.shape
        if not (0 <= x < width and 0 <= y < height):
            raise InputError(f'the pixel {x},{y} is outside the image, which is {width}x{height}')
        probs, positions = self.chunk(slice(y, y + 1))
        return probs[0, x], positions[0, x]

    @torch.no_grad()
    def maps(self) -> dict[str, Tensor]:
        """``disparity``, which is the mode plus its offset, and each uncertainty: all (H, W)."""
        bands = []
        for rows in self.scores.row_slices():
            probs, positions = self.chunk(rows)
            mode = positions.gather(2, probs.argmax(2, keepdim=True)).squeeze(2)
            measures = [measure(probs, validate_args=False) for measure in UNCERTAINTIES.values()]
            bands.append(torch.stack([mode, *measures]))
        maps = torch.cat(bands, 1)
        if not maps.isfinite().all():
            raise InputError('the model gave NaN or infinite scores')
        return dict(zip(['disparity', *UNCERTAINTIES], maps, strict=True))
