"""A registered loss for any head that predicts a distribution over bins.

Shapes: N samples, K bins, M labels per sample.
"""

from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_hyp import rbc
from mmseg_hyp.errors import InputError
from mmseg_hyp.rbc.distributions import check_hinge
from mmseg_hyp.rbc.validation import check_index_dtype, check_tensor

_KINDS = ('w1', 'cramer', 'cross_entropy')


@MODELS.register_module()
class BinLoss(nn.Module):
    """Compute a loss of :mod:`mmseg_hyp.rbc` against a smoothed mixture of the labels.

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
        check_hinge(hinge)
        if kind not in _KINDS:
            raise InputError(f'the loss kind must be one of {", ".join(_KINDS)}, got {kind!r}')
        if hinge and kind != 'w1':
            raise InputError(f'only w1 has a hinge: set hinge=0 for {kind}')
        self.kind, self.hinge, self.sigma, self.hinge_target = kind, hinge, sigma, hinge_target
        self.validate_args = validate_args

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
        validate = self.validate_args
        target = rbc.mixture_target(indices, logits.shape[1], self.sigma, validate_args=validate)
        logged = {}
        if self.kind == 'cross_entropy':
            log_probs = rbc.log_normalise(logits, normalisation, validate_args=validate)
            losses = rbc.cross_entropy(log_probs, target, validate_args=False)
        elif self.kind == 'cramer':
            probs = rbc.normalise(logits, normalisation, validate_args=validate)
            losses = rbc.crps(probs, target, validate_args=False)
        else:
            probs = rbc.normalise(logits, normalisation, validate_args=validate)
            if self.hinge_target:
                target = rbc.apply_hinge(target, self.hinge, validate_args=False)
            losses = rbc.hinge_wasserstein(probs, target, self.hinge, validate_args=False)
            if self.hinge:
                below = rbc.below_hinge(probs, self.hinge, validate_args=False)
                logged['below_hinge'] = 100 * below.float().mean()
        labelled = (indices >= 0).any(1)
        return {'loss': losses.sum() / labelled.sum().clamp_min(1), **logged}
