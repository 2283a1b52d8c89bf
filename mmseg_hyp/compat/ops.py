"""``import mmseg.models`` needs mmcv's compiled ops, which mmcv-lite lacks and few models call.

The ops become stand-ins that fail when called. A fake ``mmcv._ext`` module would not do: MMEngine
would take it for a full mmcv. A real full mmcv is left alone.
"""

from collections.abc import Callable, Iterable
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from mmcv.utils import ext_loader

#: Called for every log's header.
_VERSION_OPS = ('get_compiler_version', 'get_compiling_cuda_version')


def apply() -> None:
    if find_spec('mmcv._ext') is None:
        ext_loader.load_ext = _load_stand_ins


def _load_stand_ins(name: str, funcs: Iterable[str]) -> SimpleNamespace:
    return SimpleNamespace(**{op: _stand_in(op) for op in funcs})


def _stand_in(op: str) -> Callable[..., str]:
    def call(*args: Any, **kwargs: Any) -> str:
        if op in _VERSION_OPS:
            return 'n/a (mmcv-lite)'
        raise RuntimeError(
            f'this model calls the compiled op {op!r}, which mmcv-lite lacks: install a full '
            'mmcv below 2.2, or choose a model without it'
        )

    return call
