"""``import mmseg.models`` needs mmcv's compiled ops, which mmcv-lite lacks and few models call.

Each op is replaced by a stub that fails when it is called. A fake ``mmcv._ext`` module would make
MMEngine believe that mmcv is complete. If the compiled ops are installed, nothing is patched.
"""

from collections.abc import Callable, Iterable
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from mmcv.utils import ext_loader

#: MMEngine calls these for the header of every log.
_VERSION_OPS = ('get_compiler_version', 'get_compiling_cuda_version')


def apply() -> None:
    if find_spec('mmcv._ext') is None:
        ext_loader.load_ext = _load_stubs


def _load_stubs(name: str, funcs: Iterable[str]) -> SimpleNamespace:
    return SimpleNamespace(**{op: _stub(op) for op in funcs})


def _stub(op: str) -> Callable[..., str]:
    def call(*args: Any, **kwargs: Any) -> str:
        if op in _VERSION_OPS:
            return 'n/a (mmcv-lite)'
        raise RuntimeError(
            f'this model calls the compiled op {op!r}, which mmcv-lite lacks: install a full '
            'mmcv below 2.2, or choose a model without it'
        )

    return call
