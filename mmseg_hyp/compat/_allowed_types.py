"""What a checkpoint may hold besides tensors. None of these types can run code from the file."""

import argparse
import datetime
import pathlib
import pickle
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

import numpy as np
from mmengine.logging import HistoryBuffer, MessageHub

_STATISTICS = ('min', 'max', 'mean', 'current')
#: torch fills only the standard mappings, so these subclasses of dict load as ``OrderedDict``.
_MAPPINGS = (
    'addict.addict.Dict',
    'mmcv.utils.config.ConfigDict',
    'mmengine.config.config.ConfigDict',
    'yacs.config.CfgNode',
)
_CONFIGS = ('mmcv.utils.config.Config', 'mmengine.config.config.Config')
#: Python 3.13 stores paths under the second name.
_PATH_MODULES = ('pathlib', 'pathlib._local')


def allowed_globals() -> list[Any]:
    """List the allowed types for ``torch.serialization.safe_globals``.

    A pair gives the object that is used in place of a name in the file.
    """
    return [
        *(bool, bytes, dict, float, frozenset, int, list, range, slice, str, tuple),
        *(argparse.Namespace, datetime.date, datetime.datetime, datetime.timedelta),
        HistoryBuffer,
        MessageHub,  # Early versions of MMEngine stored the object instead of its state.
        (_history_statistic, 'builtins.getattr'),
        (_plain_dict, 'collections.defaultdict'),
        (_plain_list, 'collections.deque'),
        (str, 'torch.torch_version.TorchVersion'),
        *((OrderedDict, name) for name in _MAPPINGS),
        *((_ConfigValues, name) for name in _CONFIGS),
        *(
            (_path_text, f'{module}.{name}')
            for module in _PATH_MODULES
            for name in ('PosixPath', 'WindowsPath')
        ),
        *_numpy_globals(),
    ]


def _numpy_globals() -> list[Any]:
    rebuilders = {
        '_reconstruct': np.empty(0).__reduce__()[0],
        'scalar': np.float64(0).__reduce__()[0],
    }
    return [
        np.ndarray,
        np.dtype,
        *{type(np.dtype(code)) for code in '?bhilqBHILQefdSU'},
        # numpy 2 renamed the module, and checkpoints with both names are in use.
        *(
            (function, f'numpy.{core}.multiarray.{name}')
            for name, function in rebuilders.items()
            for core in ('core', '_core')
        ),
    ]


class _ConfigValues(dict):
    """The values of a stored ``Config``, whose other state differs between versions."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.update(state[0])

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the values as a plain mapping."""
        return OrderedDict, (list(self.items()),)


def _history_statistic(owner: Any, name: str) -> Any:
    """Replace ``getattr``, through which pickle stores a ``HistoryBuffer``'s methods."""
    if owner is not HistoryBuffer or name not in _STATISTICS:
        raise pickle.UnpicklingError(f'GLOBAL getattr({name!r})')
    return getattr(owner, name)


def _plain_dict(default_factory: Any = None) -> dict[Any, Any]:
    return {}


def _plain_list(items: Iterable[Any] = (), max_length: int | None = None) -> list[Any]:
    return list(items)


def _path_text(*parts: str) -> str:
    return str(pathlib.PurePath(*parts))
