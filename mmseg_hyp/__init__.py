"""Dense prediction with trustworthy uncertainty, in plain PyTorch and in MMSegmentation.

Importing this package loads and patches nothing. ``import mmseg_hyp.plugin`` registers its parts.
"""

import random
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmseg_hyp.data.corruptions import corrupt
    from mmseg_hyp.evaluation.calibrator import Calibrator
    from mmseg_hyp.evaluation.metric import HierarchyScores
    from mmseg_hyp.evaluation.regression import AUSE, CRPS
    from mmseg_hyp.hierarchy import Hierarchy
    from mmseg_hyp.models.classifier import GyroplaneClassifier
    from mmseg_hyp.models.cosine import CosineClassifier
    from mmseg_hyp.models.losses import GroupCrossEntropy, HSSNLoss
    from mmseg_hyp.models.optimizers import with_gyroplane_optimizers
    from mmseg_hyp.rbc.regression import BinnedRegression
    from mmseg_hyp.workflows.evaluate import evaluate
    from mmseg_hyp.workflows.predictor import Predictor

__version__ = '0.3.0'
__all__ = [
    'AUSE',
    'CRPS',
    'BinnedRegression',
    'Calibrator',
    'CosineClassifier',
    'GroupCrossEntropy',
    'GyroplaneClassifier',
    'HSSNLoss',
    'Hierarchy',
    'HierarchyScores',
    'Predictor',
    'corrupt',
    'evaluate',
    'with_gyroplane_optimizers',
]

#: Each name is imported when it is first used. Only the last two need OpenMMLab.
_MODULES = {
    'AUSE': 'evaluation.regression',
    'CRPS': 'evaluation.regression',
    'BinnedRegression': 'rbc.regression',
    'Calibrator': 'evaluation.calibrator',
    'CosineClassifier': 'models.cosine',
    'GroupCrossEntropy': 'models.losses',
    'GyroplaneClassifier': 'models.classifier',
    'HSSNLoss': 'models.losses',
    'Hierarchy': 'hierarchy',
    'HierarchyScores': 'evaluation.metric',
    'corrupt': 'data.corruptions',
    'with_gyroplane_optimizers': 'models.optimizers',
    'Predictor': 'workflows.predictor',
    'evaluate': 'workflows.evaluate',
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    # MMEngine imports rich, which draws random numbers. That must not change a seeded training.
    state = random.getstate()
    module = import_module(f'{__name__}.{_MODULES[name]}')
    random.setstate(state)
    return getattr(module, name)
