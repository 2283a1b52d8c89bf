"""A registered loss for any head that predicts a distribution over bins.

Shapes: N samples, K bins, M labels per sample.
"""

from typing import Any

import torch
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_hyp.errors import InputError
from mmseg_hyp.rbc import BinnedRegression
from mmseg_hyp.rbc.objective import Objective
from mmseg_hyp.rbc.validation import check_index_dtype, check_index_range, check_tensor


@MODELS.register_module()
class BinLoss(nn.Module):
    """The loss of a ``BinnedRegression`` for configs, with the paper's target on the true bins.

    Args:
        kind: ``'w1'``, ``'cramer'`` or ``'cross_entropy'``. The cross-entropy is the negative
            log-likelihood if ``sigma`` is 0.
        hinge: The hinge of the ``'w1'`` loss, as a probability. 0 gives the plain W1 distance.
        sigma: The width of the target, in bins. 0 gives a Dirac target.
        hinge_target: Whether to apply the hinge to the target too, as the authors do on HLW.
        validate_args: Whether to check the values of the logits and the indices.
    """

    def __init__(
        self,
        kind: str = 'w1',
        hinge: float = 0,
        sigma: float = 0,
        hinge_target: bool = False,
        validate_args: bool = True,
    ) -> None:
        super().__init__()
        self.objective = Objective(kind, sigma, hinge, hinge_target)
        self.validate_args = validate_args

    def regression(self, edges: Tensor, normalisation: str, **settings: Any) -> BinnedRegression:
        """Return a ``BinnedRegression`` with this loss, which adds nothing to a state dict."""
        return BinnedRegression(
            edges,
            loss=self.objective.kind,
            sigma=self.objective.sigma,
            snap=True,
            hinge=self.objective.hinge,
            hinge_target=self.objective.hinge_target,
            normalisation=normalisation,
            persistent=False,
            **{'beyond': 'clamp', 'validate_args': self.validate_args, **settings},
        )

    def forward(self, logits: Tensor, indices: Tensor, normalisation: str) -> dict[str, Tensor]:
        """Average the loss over the samples that have a label.

        Args:
            logits: The logits, of shape (N, K).
            indices: The bin of each label, of shape (N, M), with -1 for a missing label. The shape
                (N,) gives each sample one label.
            normalisation: How the logits become probabilities: ``'softplus'`` or ``'softmax'``.

        Returns:
            A dict with the scalar ``loss``. With a hinge it also has ``below_hinge``, the
            percentage of samples that have no bin above the hinge and therefore train on the plain
            W1 distance.
        """
        check_tensor(logits, 'logits')
        check_index_dtype(indices)
        if logits.ndim != 2 or indices.ndim not in (1, 2) or indices.shape[0] != logits.shape[0]:
            raise InputError(
                'logits must have shape (N, K), and indices (N,) or (N, M); got '
                f'{tuple(logits.shape)} and {tuple(indices.shape)}: flatten the samples into N'
            )
        if indices.ndim == 1:
            indices = indices.unsqueeze(1)
        count = logits.shape[1]
        if self.validate_args:
            check_index_range(indices, count)
        bins = self.regression(torch.arange(count + 1.0, device=logits.device), normalisation)
        losses = {'loss': bins.loss(logits, indices + 0.5, weights=indices >= 0)}
        if self.objective.hinge:
            losses['below_hinge'] = 100 * bins.below_hinge(logits).float().mean()
        return losses
