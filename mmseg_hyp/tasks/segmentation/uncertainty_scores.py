"""The declarations of the scores that stay out of the headline table."""

from mmseg_hyp.task import Score

_ERRORS = 'Likelihood, and finding errors'
_UNKNOWN = 'Finding unknown objects'

UNCERTAINTY_SCORES = (
    Score('NLL', 'negative log-likelihood', 'nats', False, section=_ERRORS),
    Score('Brier', 'Brier score', 'percent', False, section=_ERRORS),
    Score('AUROC', 'area under the ROC curve of errors', 'percent', True, section=_ERRORS),
    Score('AUPR', 'average precision of errors', 'percent', True, section=_ERRORS),
    Score('FPR95', 'false positive rate at 95% of errors found', 'percent', False, section=_ERRORS),
    Score('AURC', 'area under the risk-coverage curve', 'percent', False, section=_ERRORS),
    Score('AUROC_unknown', 'AUROC of unknown objects', 'percent', True, section=_UNKNOWN),
    Score('AP_unknown', 'average precision of unknown objects', 'percent', True, section=_UNKNOWN),
    Score('FPR95_unknown', 'FPR95 of unknown objects', 'percent', False, section=_UNKNOWN),
)
