"""Keeping a computation in float32, whatever mixed precision or TF32 is set around it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context in which operations on ``device`` keep the dtype of their inputs."""
    return nullcontext() if device.type == 'meta' else torch.autocast(device.type, enabled=False)


@contextmanager
def without_tf32() -> Iterator[None]:
    """Compute float32 convolutions and matrix products with all their bits.

    Since the Ampere generation, cuDNN by default rounds the inputs of a convolution to TF32, which
    has the 10-bit mantissa of float16. Many training scripts allow the same for matrix products.
    """
    backends: Any = torch.backends
    with ExitStack() as restore:

        def change(owner: Any, name: str, value: object) -> None:
            restore.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        try:
            convolutions, products = backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()
        except RuntimeError:  # torch refuses these once a program has set `fp32_precision`.
            for owner in (backends.cudnn.conv, backends.cuda.matmul):
                change(owner, 'fp32_precision', 'ieee')
        else:
            if convolutions:
                change(backends.cudnn, 'allow_tf32', False)
            if products != 'highest':
                restore.callback(torch.set_float32_matmul_precision, products)
                torch.set_float32_matmul_precision('highest')
        yield
