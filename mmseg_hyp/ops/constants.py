"""Constant tensors that are built, and copied to a device, only once."""

import functools
from collections.abc import Callable
from typing import Any, cast

import torch


def cached_constant[Builder: Callable[..., Any]](build: Builder) -> Builder:
    """Cache the tensors that a function builds from hashable arguments. Callers must not edit them.

    They also serve a training that follows a validation in inference mode. ``torch.compile`` traces
    the function instead, and keeps its result in the graph.
    """
    cached = functools.lru_cache(maxsize=64)(torch.inference_mode(False)(build))

    @functools.wraps(build)
    def get(*arguments: Any) -> Any:
        return build(*arguments) if torch.compiler.is_compiling() else cached(*arguments)

    return cast(Builder, get)
