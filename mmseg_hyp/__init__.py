"""Dense prediction with trustworthy uncertainty, as a plugin for MMSegmentation.

Importing this package loads and patches nothing. ``import mmseg_hyp.plugin`` registers its parts.
"""

from importlib import import_module
from typing import Any

__version__ = '0.3.0'


def __getattr__(name: str) -> Any:
    # Imported on demand, so that the mathematics can be used without OpenMMLab.
    if name == 'Predictor':
        return import_module('mmseg_hyp.workflows.predictor').Predictor
    raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
