"""The declarations of the scores that stay out of the headline table."""

from mmseg_hyp.task import Score

_ERRORS = 'Likelihood, and finding errors'

UNCERTAINTY_SCORES = (
    Score('NLL', 'negative log-likelihood', 'nats', False, section=_ERRORS),
    Score('Brier', 'Brier score', 'percent', False, section=_ERRORS),
    Score('AUROC', 'area under the ROC curve of errors', 'percent', True, section=_ERRORS),
    Score('AUPR', 'average precision of errors', 'percent', True, section=_ERRORS),
    Score('FPR95', 'false positive rate at 95% of errors found', 'percent', False, section=_ERRORS),
    Score('AURC', 'area under the risk-coverage curve', 'percent', False, section=_ERRORS),
)
