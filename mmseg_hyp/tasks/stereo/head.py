"""CDN's head: a score and an offset for each bin of each pixel, and their losses.

Shapes: N pairs, C channels, D x h x w cells of a cost volume, K bins, H x W pixels.
"""

from collections.abc import Sequence

import torch
from mmseg.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from mmseg_hyp import rbc
from mmseg_hyp.errors import InputError
from mmseg_hyp.ops.resizing import Resize, Resized, chunked_sum
from mmseg_hyp.rbc.distributions import NORMALISATIONS, check_hinge, check_normalisation, widened
from mmseg_hyp.tasks.stereo.distributions import DisparityDistributions, read_bins
from mmseg_hyp.tasks.stereo.layers import conv, conv_bn, rectified
from mmseg_hyp.tasks.stereo.losses import cdf_distance, neighbourhood_target

#: Scores and raw offsets, each (N, D, h, w).
Output = tuple[Tensor, Tensor]


@MODELS.register_module()
class DisparityHead(nn.Module):
    """Fits any cost volumes (N, C, D, h, w) whose depth spans 0 to ``max_disparity``.

    Args:
        in_channels: C.
        max_disparity: In pixels. Labels from this value up train nothing.
        bin_width: In pixels.
        output_weights: The loss weight of each volume. Each adds to the output of the one before,
            and the last predicts.
        normalisation: ``'softplus'`` or ``'softmax'``.
        loss: ``'w1'`` or ``'cramer'``, in pixels.
        hinge: For ``'w1'``; 0 gives plain W1.
        neighbourhood: The odd side k of the multimodal target; 1 gives the pixel's own disparity.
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
    ) -> None:
        super().__init__()
        check_normalisation(normalisation)
        check_hinge(hinge)
        if loss not in ('w1', 'cramer') or (hinge and loss != 'w1'):
            raise InputError(f'loss must be w1, or cramer with hinge=0; got {loss!r} and {hinge}')
        if neighbourhood < 1 or neighbourhood % 2 != 1:
            raise InputError(f'neighbourhood must be odd (5 in the paper), got {neighbourhood}')
        if not 0 < bin_width < max_disparity or max_disparity % bin_width:
            raise InputError(f'bins of {bin_width} px do not divide max_disparity={max_disparity}')
        self.max_disparity, self.bin_width = max_disparity, bin_width
        self.output_weights, self.normalisation = output_weights, normalisation
        self.squared, self.hinge, self.neighbourhood = loss == 'cramer', hinge, neighbourhood
        c = in_channels
        self.scores, self.offsets = (
            nn.ModuleList(
                nn.Sequential(*rectified(conv_bn(3, c, c)), conv(3, c, 1)) for _ in output_weights
            )
            for _ in range(2)
        )

    def forward(self, volumes: Sequence[Tensor]) -> list[Output]:
        outputs: list[Output] = []
        for volume, *branches in zip(volumes, self.scores, self.offsets, strict=True):
            scores, offsets = (widened(branch(volume).squeeze(1)) for branch in branches)
            if outputs:
                scores, offsets = scores + outputs[-1][0], offsets + outputs[-1][1]
            outputs.append((scores, offsets))
        return outputs

    def loss(
        self, outputs: Sequence[Output], disparities: Tensor, resize: Resize | None = None
    ) -> dict[str, Tensor]:
        """Each output's weighted mean over the valid pixels, which is 0 if there are none.

        Args:
            outputs: From ``forward``.
            disparities: (N, H, W), in pixels.
            resize: How the outputs reach H x W, if the images were padded.
        """
        resize = resize or Resize(disparities.shape[1:])
        valid = (disparities > 0) & (disparities < self.max_disparity)
        truth = disparities.where(valid, torch.nan) / self.bin_width
        simple = self.neighbourhood == 1 and not self.squared
        target = () if simple else neighbourhood_target(truth, self.neighbourhood)

        def cost(image: int, rows: slice, scores: Tensor, offsets: Tensor) -> Tensor:
            probs, positions = read_bins(scores, offsets, self.normalisation)
            if simple:
                costs = rbc.point_wasserstein(
                    probs, positions, truth[image, rows], self.hinge, validate_args=False
                )
                return costs.sum()
            values, weights = (part[image, rows] for part in target)
            probs = rbc.apply_hinge(probs, self.hinge, validate_args=False)
            costs = cdf_distance(probs, positions, values, weights, self.squared)
            return (costs * valid[image, rows]).sum()

        scale = self.bin_width / valid.count_nonzero().clamp_min(1)
        return {
            f'loss_{number}': weight * scale * chunked_sum(cost, self._in_bins(output), resize)
            for number, (weight, output) in enumerate(
                zip(self.output_weights, outputs, strict=True), 1
            )
        }

    def predict(self, outputs: Sequence[Output], resize: Resize) -> list[DisparityDistributions]:
        """One for each pair."""
        settings = (self.normalisation, self.bin_width)
        return [
            DisparityDistributions(
                Resized(scores, (resize,)), Resized(shifts, (resize,)), *settings
            )
            for scores, shifts in zip(*self._in_bins(outputs[-1]), strict=True)
        ]

    def _in_bins(self, output: Output) -> list[Tensor]:
        """Resize the depth alone, to (N, K, h, w) with the bins last in memory."""
        like = output[0]
        with torch.autocast(like.device.type, enabled=False):
            cells = torch.eye(like.shape[1], dtype=like.dtype, device=like.device).unsqueeze(0)
            bins = self.max_disparity // self.bin_width
            mixing = functional.interpolate(cells, bins, mode='linear').squeeze(0)
            return [(part.movedim(1, 3) @ mixing).movedim(3, 1) for part in output]

    def get_extra_state(self) -> Tensor:
        """Record what gives the scores their meaning, for ``CheckpointGuard`` to compare."""
        method = NORMALISATIONS.index(self.normalisation)
        return torch.tensor([method, self.max_disparity, self.bin_width])

    def set_extra_state(self, state: Tensor) -> None:
        """Keep the configured bins: a checkpoint may start a run with others."""
