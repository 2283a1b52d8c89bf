"""Accuracy and calibration on every level of a hierarchy."""

from typing import TYPE_CHECKING, Any

from mmseg_hyp.evaluation.scores import score_levels
from mmseg_hyp.evaluation.statistics import Counter, LevelStatistics

if TYPE_CHECKING:
    from mmseg_hyp.evaluation.metric import HierarchyMetric

__all__ = ['Counter', 'HierarchyMetric', 'LevelStatistics', 'score_levels']


def __getattr__(name: str) -> Any:
    # Imported on demand, so that the mathematics can be used without OpenMMLab.
    if name == 'HierarchyMetric':
        from mmseg_hyp.evaluation.metric import HierarchyMetric

        return HierarchyMetric
    raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
