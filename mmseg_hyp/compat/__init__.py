"""The patches that the OpenMMLab stack needs to import, run and load checkpoints safely.

No patch changes a result that a stock part can compute. Each module gives the reason for its patch.
"""

import functools
import warnings
from importlib import import_module

# `python` and `ops` must come before the first import of mmseg.models.
_PATCHES = ('python', 'ops', 'packages', 'loading', 'distributed')


@functools.cache
def apply() -> None:
    """Apply the patches, once."""
    try:
        import_module('cv2')
    except ImportError as error:
        raise ImportError(
            f'OpenCV does not load ({error}). MMEngine installs a build that needs desktop '
            'libraries; on a server, swap it:\n'
            '    pip uninstall -y opencv-python && pip install opencv-python-headless'
        ) from None
    with warnings.catch_warnings():
        # MMEngine warns on import about torch functions that it uses.
        warnings.simplefilter('ignore', DeprecationWarning)
        warnings.simplefilter('ignore', FutureWarning)
        for name in _PATCHES:
            import_module(f'{__name__}.{name}').apply()
        for name in ('mmseg_hyp.ops.manifolds', 'mmseg.models'):
            import_module(name)
