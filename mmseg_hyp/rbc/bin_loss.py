"""The registered loss, for any head that predicts bins."""

from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_hyp import rbc
from mmseg_hyp.errors import InputError
from mmseg_hyp.rbc.distributions import check_hinge

_KINDS = ('w1', 'cramer', 'cross_entropy')


@MODELS.register_module()
class BinLoss(nn.Module):
    """One of the losses of :mod:`mmseg_hyp.rbc`, against a smoothed mixture of the labels.

    Args:
        kind: ``'w1'``, ``'cramer'`` or ``'cross_entropy'``; the last is NLL if ``sigma`` is 0.
        hinge: For ``'w1'``; 0 gives plain W1.
        sigma: The target's width in bins; 0 gives a Dirac.
        hinge_target: Hinge the target too, as the authors do on HLW.
    """

    def __init__(
        self, kind: str = 'w1', hinge: float = 0, sigma: float = 0, hinge_target: bool = False
    ) -> None:
        super().__init__()
        check_hinge(hinge)
        if kind not in _KINDS:
            raise InputError(f'the loss kind must be one of {", ".join(_KINDS)}, got {kind!r}')
        if hinge and kind != 'w1':
            raise InputError(f'only w1 has a hinge: set hinge=0 for {kind}')
        self.kind, self.hinge, self.sigma, self.hinge_target = kind, hinge, sigma, hinge_target

    def forward(self, logits: Tensor, indices: Tensor, normalisation: str) -> dict[str, Tensor]:
        """Average over the samples that have a label.

        Args:
            logits: (N, K).
            indices: (N, M): the bins of up to M labels, and -1 for none.
            normalisation: How the logits become probabilities.

        Returns:
            ``loss``, and with a hinge ``below_hinge``: the percentage of samples that have no bin
            above it, and so train on plain W1.
        """
        target = rbc.mixture_target(indices, logits.shape[1], self.sigma)
        logged = {}
        if self.kind == 'cross_entropy':
            costs = rbc.cross_entropy(rbc.log_normalise(logits, normalisation), target)
        elif self.kind == 'cramer':
            costs = rbc.crps(rbc.normalise(logits, normalisation), target)
        else:
            probs = rbc.normalise(logits, normalisation)
            target = rbc.apply_hinge(target, self.hinge if self.hinge_target else 0)
            costs = rbc.hinge_wasserstein(probs, target, self.hinge)
            if self.hinge:
                logged['below_hinge'] = 100 * rbc.below_hinge(probs, self.hinge).float().mean()
        labelled = (indices >= 0).any(1)
        return {'loss': (costs * labelled).sum() / labelled.sum().clamp_min(1), **logged}
