"""The head of CDN (Continuous Disparity Network), and its losses.

Shapes: N pairs, C channels, D x h x w cells of a cost volume, K bins, H x W pixels.
"""

from collections.abc import Sequence
from typing import Any

import torch
from mmseg.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from mmseg_hyp import rbc
from mmseg_hyp.errors import InputError
from mmseg_hyp.ops.precision import without_autocast
from mmseg_hyp.ops.resizing import ChunkIndex, Resize, Resized, chunked_sum
from mmseg_hyp.rbc.distributions import NORMALISATIONS, at_least_float32
from mmseg_hyp.tasks.stereo.distributions import DisparityDistributions, to_shifts
from mmseg_hyp.tasks.stereo.layers import conv, conv_bn, with_relu
from mmseg_hyp.tasks.stereo.losses import at_pixels, draw_pixels, neighbourhood_target

#: The scores (logits) and the raw offsets, each of shape (N, D, h, w).
Output = tuple[Tensor, Tensor]


@MODELS.register_module()
class DisparityHead(nn.Module):
    """Predict a score and an offset for each disparity bin of each pixel.

    The head accepts any cost volumes (N, C, D, h, w) whose depth spans 0 to ``max_disparity``.

    Args:
        in_channels: The number of channels C.
        max_disparity: The end of the last bin, in pixels. Labels from this value up are ignored.
        bin_width: The width of a bin, in pixels.
        output_weights: The loss weight of each volume. The output of each volume is added to that
            of the previous one, and the last output is the prediction.
        normalisation: How scores become probabilities: ``'softplus'`` or ``'softmax'``.
        loss: ``'w1'`` or ``'cramer'``, which are measured in pixels, or ``'cross_entropy'``. That
            trains the score and the offset of the label's bin.
        hinge: The hinge of the ``'w1'`` loss, as a probability. 0 gives the plain W1 distance.
        neighbourhood: The odd side k of the window that forms a pixel's multimodal target. With 1,
            the target is the disparity of the pixel alone.
        sampled_pixels: The loss is computed on this many random valid pixels of each pair, which
            is much faster for a small network. By default it is computed on all.
    """

    def __init__(
        self,
        in_channels: int = 32,
        max_disparity: int = 192,
        bin_width: int = 2,
        output_weights: Sequence[float] = (0.5, 0.7, 1.0),
        normalisation: str = 'softplus',
        loss: str = 'w1',
        hinge: float = 0,
        neighbourhood: int = 1,
        sampled_pixels: int | None = None,
    ) -> None:
        super().__init__()
        if sampled_pixels is not None and sampled_pixels < 1:
            raise InputError(f'sampled_pixels must be positive or None, got {sampled_pixels}')
        if neighbourhood < 1 or neighbourhood % 2 != 1:
            raise InputError(f'neighbourhood must be odd (5 in the paper), got {neighbourhood}')
        if not 0 < bin_width < max_disparity or max_disparity % bin_width:
            raise InputError(f'bins of {bin_width} px do not divide max_disparity={max_disparity}')
        self.max_disparity, self.bin_width = max_disparity, bin_width
        self.output_weights, self.normalisation = output_weights, normalisation
        self.neighbourhood, self.sampled_pixels = neighbourhood, sampled_pixels
        self.bins = rbc.BinnedRegression(
            torch.arange(0.0, max_disparity + 1, bin_width),
            loss=loss,
            sigma=0,
            hinge=hinge,
            normalisation=normalisation,
            beyond='clamp',
            persistent=False,
            validate_args=False,
        )
        self.scores = nn.ModuleList(self._branch(in_channels) for _ in output_weights)
        self.offsets = nn.ModuleList(self._branch(in_channels) for _ in output_weights)

    def _branch(self, channels: int) -> nn.Sequential:
        """Build the layers that reduce a cost volume to one channel."""
        return nn.Sequential(*with_relu(conv_bn(3, channels, channels)), conv(3, channels, 1))

    def forward(self, volumes: Sequence[Tensor]) -> list[Output]:
        """Return the scores and raw offsets, each (N, D, h, w), of each volume (N, C, D, h, w)."""
        outputs: list[Output] = []
        for volume, score_branch, offset_branch in zip(
            volumes, self.scores, self.offsets, strict=True
        ):
            scores = at_least_float32(score_branch(volume).squeeze(1))
            offsets = at_least_float32(offset_branch(volume).squeeze(1))
            if outputs:
                previous_scores, previous_offsets = outputs[-1]
                scores, offsets = scores + previous_scores, offsets + previous_offsets
            outputs.append((scores, offsets))
        return outputs

    def loss(
        self, outputs: Sequence[Output], disparities: Tensor, resize: Resize | None = None
    ) -> dict[str, Tensor]:
        """Compute the weighted loss of each output, averaged over the valid pixels.

        Args:
            outputs: The result of ``forward``.
            disparities: The true disparities in pixels, of shape (N, H, W).
            resize: How to resize and crop the outputs to H x W, if the images were padded.

        Returns:
            The scalars ``loss_1``, ``loss_2`` and so on. They are 0 if no pixel is valid.
        """
        resize = resize or Resize(disparities.shape[1:])
        valid = (disparities > 0) & (disparities < self.max_disparity)
        truth = disparities.where(valid, torch.nan)
        pixels = None
        if self.sampled_pixels:
            pixels = draw_pixels(valid, self.sampled_pixels)
            outputs = [
                (at_pixels(scores, pixels, resize), at_pixels(offsets, pixels, resize))
                for scores, offsets in outputs
            ]
            valid = valid.flatten(1).gather(1, pixels).unsqueeze(1)
            resize = Resize(valid.shape[1:])
        values, weights = neighbourhood_target(truth, self.neighbourhood, pixels)

        def chunk_loss(index: ChunkIndex, scores: Tensor, offsets: Tensor) -> Tensor:
            losses = self.bins.loss(
                scores.movedim(1, 3),
                values[index],
                weights=weights[index] if self.neighbourhood > 1 else None,
                offsets=to_shifts(offsets.movedim(1, 3)),
                reduction='none',
            )
            return (losses * valid[index]).sum()

        unit = 1 if self.bins.objective.kind == 'cross_entropy' else self.bin_width
        scale = unit / valid.count_nonzero().clamp_min(1)
        losses = {}
        for number, (weight, output) in enumerate(
            zip(self.output_weights, outputs, strict=True), 1
        ):
            total = chunked_sum(chunk_loss, self._resize_to_bins(output), resize)
            losses[f'loss_{number}'] = weight * scale * total
        return losses

    def predict(self, outputs: Sequence[Output], resize: Resize) -> list[DisparityDistributions]:
        """Return the distributions of each pair, from the last output and at the resized size."""
        batch_scores, batch_offsets = self._resize_to_bins(outputs[-1])
        return [
            DisparityDistributions(
                Resized(scores, (resize,)),
                Resized(offsets, (resize,)),
                self.normalisation,
                self.bin_width,
            )
            for scores, offsets in zip(batch_scores, batch_offsets, strict=True)
        ]

    def predict_whole(self, outputs: Sequence[Output], resize: Resize) -> list[Tensor]:
        """Return the scores and raw offsets (N, K, H, W) that ``predict`` resizes on demand."""
        return [resize.whole(part) for part in self._resize_to_bins(outputs[-1])]

    def _resize_to_bins(self, output: Output) -> list[Tensor]:
        """Interpolate an output along its depth to (N, K, h, w), in channels-last layout."""
        scores, bins = output[0], self.bins.count
        if scores.shape[1] == bins:
            return [part.contiguous(memory_format=torch.channels_last) for part in output]
        with without_autocast(scores.device):
            identity = torch.eye(
                scores.shape[1], dtype=scores.dtype, device=scores.device
            ).unsqueeze(0)
            interpolation = functional.interpolate(identity, bins, mode='linear').squeeze(0)
            return [(part.movedim(1, 3) @ interpolation).movedim(3, 1) for part in output]

    def get_extra_state(self) -> Tensor:
        """Record the normalisation and the bins, for ``CheckpointGuard`` to compare."""
        method = NORMALISATIONS.index(self.normalisation)
        return torch.tensor([method, self.max_disparity, self.bin_width])

    def set_extra_state(self, state: Tensor) -> None:
        """Keep the configured bins, so that training can start from a checkpoint with others."""


@MODELS.register_module()
class ScaledHead(DisparityHead):
    """A ``DisparityHead`` for a neck that predicts the scores and the offsets itself.

    Each volume (N, 2, D, h, w) holds the scores and the raw offsets of one output, and may have its
    own size. The head only multiplies each by a learned factor, which can take a temperature.

    Args:
        **settings: Arguments of ``DisparityHead``, except ``in_channels``.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(in_channels=2, **settings)

    def _branch(self, channels: int) -> nn.Sequential:
        return nn.Sequential(_Factor())

    def forward(self, volumes: Sequence[Tensor]) -> list[Output]:
        branches = zip(map(at_least_float32, volumes), self.scores, self.offsets, strict=True)
        return [(scores(one[:, 0]), offsets(one[:, 1])) for one, scores, offsets in branches]


class _Factor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1))

    def forward(self, values: Tensor) -> Tensor:
        return self.weight * values
