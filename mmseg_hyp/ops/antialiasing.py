"""Resizing a large image with antialiasing, without holding it in floating point.

Shapes: C bands of H x W pixels, which are resized to h x w.
"""

from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.ops.chunks import chunk_length, slices


class Bands(Protocol):
    """A tensor (C, H, W), or something that makes the part ``[:, rows, columns]`` on demand."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Any, /) -> Tensor: ...


def resize_smoothly(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize images (N, C, H, W) with a triangular filter that widens as they are reduced."""
    return functional.interpolate(images, size, mode='bilinear', antialias=True)


def resize_in_chunks(image: Bands, size: tuple[int, int]) -> Tensor:
    """Give :func:`resize_smoothly` of one image in float32, (C, h, w)."""
    bands, height, width = image.shape
    narrow = []
    for rows in slices(height, chunk_length(bands * width, torch.device('cpu'))):
        chunk = image[:, rows, :].float()[None]
        narrow.append(resize_smoothly(chunk, (chunk.shape[2], size[1])))
    return resize_smoothly(torch.cat(narrow, 2), size)[0]
