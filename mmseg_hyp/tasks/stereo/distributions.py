"""The distribution over disparities of every pixel, computed in chunks of rows to save memory.

Shapes: K bins, H x W pixels.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from mmseg_hyp import rbc
from mmseg_hyp.errors import InputError
from mmseg_hyp.ops.resizing import Resized
from mmseg_hyp.rbc.distributions import UNCERTAINTIES


def to_distribution(scores: Tensor, offsets: Tensor, normalisation: str) -> tuple[Tensor, Tensor]:
    """Convert the raw outputs of the head to a distribution.

    Args:
        scores: The logits of the bins, of shape (..., K, H, W).
        offsets: The raw offsets, of the same shape.
        normalisation: ``'softplus'`` or ``'softmax'``.

    Returns:
        The probabilities and their positions, each of shape (..., H, W, K). Positions are
        measured in bins, and that of bin k lies between k and k + 1.
    """
    centres = torch.arange(scores.shape[-3], device=scores.device) + 0.5
    shifts = torch.nn.functional.hardtanh(offsets.movedim(-3, -1).tanh(), -2 / 3, 2 / 3)
    probs = rbc.normalise(scores.movedim(-3, -1), normalisation, validate_args=False)
    return probs, centres.add(shifts, alpha=0.75)


@dataclass(frozen=True)
class DisparityDistributions:
    """The predicted distributions of one stereo pair.

    Attributes:
        scores: The logits, of shape (K, H, W), which are resized on demand.
        offsets: The offsets before any nonlinearity, in the same form.
        normalisation: ``'softplus'`` or ``'softmax'``.
        bin_width: The width of a bin, in pixels.
    """

    scores: Resized
    offsets: Resized
    normalisation: str
    bin_width: float

    def chunk(self, rows: slice) -> tuple[Tensor, Tensor]:
        """Return the probabilities and disparities in pixels of some rows, each (rows, W, K)."""
        scores, offsets = self.scores.chunk(rows), self.offsets.chunk(rows)
        probs, positions = to_distribution(scores, offsets, self.normalisation)
        return probs, positions * self.bin_width

    def at(self, x: int, y: int) -> tuple[Tensor, Tensor]:
        """Return the probabilities (K,) and disparities (K,) of the pixel in column x and row y."""
        _, height, width = self.scores.shape
        if not (0 <= x < width and 0 <= y < height):
            raise InputError(f'the pixel {x},{y} is outside the image, which is {width}x{height}')
        probs, positions = self.chunk(slice(y, y + 1))
        return probs[0, x], positions[0, x]

    @torch.no_grad()
    def maps(self) -> dict[str, Tensor]:
        """Compute the disparity map and the uncertainty maps.

        Returns:
            Maps of shape (H, W): one for each uncertainty measure, and ``disparity``, which is the
            most probable bin plus its offset, in pixels.
        """
        chunks = []
        for rows in self.scores.row_slices():
            probs, positions = self.chunk(rows)
            mode = positions.gather(2, probs.argmax(2, keepdim=True)).squeeze(2)
            measures = [measure(probs, validate_args=False) for measure in UNCERTAINTIES.values()]
            chunks.append(torch.stack([mode, *measures]))
        maps = torch.cat(chunks, 1)
        if not maps.isfinite().all():
            raise InputError('the model gave NaN or infinite scores')
        return dict(zip(['disparity', *UNCERTAINTIES], maps, strict=True))
