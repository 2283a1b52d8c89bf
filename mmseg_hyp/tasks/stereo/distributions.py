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
from mmseg_hyp.rbc.summaries import ranked_probability_score
from mmseg_hyp.tasks.stereo.pixel_sets import PixelSets


def to_shifts(offsets: Tensor) -> Tensor:
    """Convert raw offsets to distances from the bins' centres, from -0.5 to 0.5 bins."""
    return 0.75 * torch.nn.functional.hardtanh(offsets.tanh(), -2 / 3, 2 / 3)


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
    probs = rbc.normalise(scores.movedim(-3, -1), normalisation, validate_args=False)
    return probs, centres + to_shifts(offsets.movedim(-3, -1))


@dataclass(frozen=True)
class DisparityDistributions:
    """The predicted distributions of one stereo pair.

    Attributes:
        scores: The logits, of shape (K, H, W), which are resized on demand.
        offsets: The offsets before any nonlinearity, in the same form.
        normalisation: ``'softplus'`` or ``'softmax'``.
        bin_width: The width of a bin, in pixels.
        threshold: The share of the top bin's probability that puts a bin into the prediction set,
            if the model is calibrated.
    """

    scores: Resized
    offsets: Resized
    normalisation: str
    bin_width: float
    threshold: float | None = None

    @property
    def max_disparity(self) -> float:
        """The end of the last bin, in pixels."""
        return self.scores.shape[0] * self.bin_width

    @property
    def edges(self) -> Tensor:
        """The edges of the bins in pixels, (K + 1,)."""
        coarse = self.scores.coarse
        return torch.arange(len(coarse) + 1, device=coarse.device) * float(self.bin_width)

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

    def intervals_at(self, x: int, y: int) -> Tensor | None:
        """Return the ends (intervals, 2) of one pixel's prediction set, if there is a threshold."""
        if self.threshold is None:
            return None
        probs, edges = self.at(x, y)[0], self.edges
        members = rbc.prediction_set(probs, edges, self.threshold, validate_args=False)
        return torch.stack(rbc.set_intervals(members, edges), 1)

    def maps(self) -> dict[str, Tensor]:
        """Compute the disparity map and the uncertainty maps.

        Returns:
            Maps of shape (H, W): one for each uncertainty measure, and ``disparity``, which is the
            most probable bin plus its offset, in pixels. With a threshold, there are also those of
            ``PixelSets.maps``.
        """
        return self.maps_and_sets()[0]

    @torch.no_grad()
    def maps_and_sets(
        self, truth: Tensor | None = None
    ) -> tuple[dict[str, Tensor], PixelSets | None]:
        """Compute :meth:`maps` and, with a threshold, the prediction sets, in one pass.

        With the true disparities (H, W), there is also a map ``crps``, in pixels.
        """
        chunks, parts, crps, edges = [], [], [], self.edges
        for rows in self.scores.row_slices():
            probs, positions = self.chunk(rows)
            mode = positions.gather(2, probs.argmax(2, keepdim=True)).squeeze(2)
            measures = [measure(probs, validate_args=False) for measure in UNCERTAINTIES.values()]
            chunks.append(torch.stack([mode, *measures]))
            if truth is not None:
                crps.append(ranked_probability_score(probs, positions, truth[rows].unsqueeze(2)))
            if self.threshold is not None:
                members = rbc.prediction_set(probs, edges, self.threshold, validate_args=False)
                parts.append(PixelSets.of(members, self.bin_width))
        stack = torch.cat(chunks, 1)
        if not stack.isfinite().all():
            raise InputError('the model gave NaN or infinite scores')
        maps = dict(zip(['disparity', *UNCERTAINTIES], stack, strict=True))
        if crps:
            maps['crps'] = torch.cat(crps)
        if not parts:
            return maps, None
        sets = PixelSets.stacked(parts)
        return maps | sets.maps(), sets
