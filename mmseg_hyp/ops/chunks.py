"""How much work is done at once on each device.

On a CPU, a chunk has to fit in a cache. On a GPU, every operation costs a kernel launch, so a chunk
is as large as the memory allows, and is usually the whole batch.
"""

import functools
import itertools
from collections.abc import Iterator

import torch

#: The number of values in a chunk on a CPU.
_CPU_CHUNK = 1 << 20
#: A loss keeps up to 32 float32 temporaries for each value, and may take a quarter of the memory.
_GPU_BYTES_PER_VALUE = 4 * 32 * 4
#: The memory that is assumed for devices that do not tell. The meta device stands for a large GPU.
_META_BYTES, _OTHER_BYTES = 80 << 30, 8 << 30


def chunk_length(values_each: int, device: torch.device) -> int:
    """Return how many items fit in one chunk on ``device``, if each has ``values_each`` values."""
    values = _CPU_CHUNK if device.type == 'cpu' else _memory(device) // _GPU_BYTES_PER_VALUE
    return max(1, values // max(values_each, 1))


@functools.cache
def _memory(device: torch.device) -> int:
    if device.type == 'cuda':
        return torch.cuda.get_device_properties(device).total_memory
    return _META_BYTES if device.type == 'meta' else _OTHER_BYTES


def slices(length: int, step: int) -> Iterator[slice]:
    """Split ``range(length)`` into slices of ``step`` items. The last one can be shorter."""
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def batch_chunks(
    images: int, rows: int, values_per_row: int, device: torch.device
) -> Iterator[tuple[slice, slice]]:
    """Split a batch into chunks, each of which is several whole images or some rows of one.

    Example:
        >>> list(batch_chunks(2, 3, 10, torch.device('cpu')))
        [(slice(0, 2, None), slice(0, 3, None))]
    """
    image_slices = slices(images, chunk_length(rows * values_per_row, device))
    return itertools.product(image_slices, slices(rows, chunk_length(values_per_row, device)))
