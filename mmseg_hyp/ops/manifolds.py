"""Imports geoopt. Take it from here, because a plain import fails with a recent torch.

geoopt decorates its functions with ``torch.jit.script``, which torch 2.16 no longer has. They are
plain Python too, so the decorator is replaced, for the import only, by one that does nothing.
"""

import warnings
from importlib import import_module
from typing import Any

import torch


def _import_geoopt() -> Any:
    names = vars(torch.jit)
    is_missing = 'script' not in names
    names.setdefault('script', lambda function: function)
    try:
        with warnings.catch_warnings():
            # Where the decorator exists, each of its dozens of uses warns.
            warnings.simplefilter('ignore', DeprecationWarning)
            warnings.simplefilter('ignore', FutureWarning)
            return import_module('geoopt')
    finally:
        if is_missing:
            del names['script']


geoopt = _import_geoopt()
