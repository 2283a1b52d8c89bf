"""The scores that several tasks share."""

from mmseg_hyp.task import Score

SPARSIFICATION_SCORES = (
    Score('AUSE', 'sparsification error by entropy', 'percent', False),
    Score('AUSE_variance', 'sparsification error by variance', 'percent', False),
    Score('AUSE_max', 'sparsification error by the largest probability', 'percent', False),
)


def set_scores(unit: str) -> tuple[Score, ...]:
    """Declare the scores of prediction sets whose size is measured in ``unit``."""
    section = 'Prediction sets'
    return (
        Score('coverage', 'labels that their set holds', 'percent', None, section=section),
        Score('set_size', 'mean size of a set', unit, False, section=section),
        Score('multimodal', 'sets of several intervals', 'percent', None, section=section),
    )
