"""The scores that several tasks share."""

from mmseg_hyp.task import Score

SPARSIFICATION_SCORES = (
    Score('AUSE', 'sparsification error by entropy', 'percent', False),
    Score('AUSE_variance', 'sparsification error by variance', 'percent', False),
    Score('AUSE_max', 'sparsification error by the largest probability', 'percent', False),
)
