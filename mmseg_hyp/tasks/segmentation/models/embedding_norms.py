"""The norm of each pixel's embedding, which is the input of a head's classifier.

For a hyperbolic head, this is the norm before the map into the ball. After that map, nearly every
embedding lies at the cap, where all norms are equal.
"""

from typing import Any

import torch
from torch import Tensor, nn

from mmseg_hyp.tasks.segmentation.models.stock_heads import last_head


class _NormRecorder:
    """A hook that keeps the norms (N, 1, h, w) of a classifier's latest input."""

    latest: Tensor | None = None

    def __call__(self, classifier: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self.latest = torch.linalg.vector_norm(inputs[0].float(), dim=1, keepdim=True)


def record_norms(segmentor: Any) -> None:
    """Make the coarse predictions of a segmentor carry ``coarse_norms`` too."""
    if not hasattr(segmentor, 'norm_recorder'):
        segmentor.norm_recorder = _NormRecorder()
        last_head(segmentor).conv_seg.register_forward_pre_hook(segmentor.norm_recorder)


def latest_norms(segmentor: Any) -> Tensor | None:
    """Return the norms (N, 1, h, w) of the batch that was just run, if they are recorded."""
    recorder = getattr(segmentor, 'norm_recorder', None)
    return recorder.latest if recorder else None
