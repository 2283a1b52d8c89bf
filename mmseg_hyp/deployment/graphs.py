"""Models as single graphs, from RGB values to probabilities, for any height and width.

Shapes: N images of H x W pixels, K classes or bins.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmseg_hyp import rbc
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.models.coarse import head_logits, last_head


def _normalised(preprocessor: Any, images: Tensor, arrives_as_bgr: bool) -> Tensor:
    swaps = getattr(preprocessor, 'channel_conversion', False)
    images = images.flip(1) if swaps != arrives_as_bgr else images
    if not preprocessor._enable_normalize:
        return images
    return (images - preprocessor.mean) / preprocessor.std


class SegmentationGraph(nn.Module):
    """Images (N, 3, H, W) to each level's probabilities (N, K, H, W)."""

    def __init__(self, model: Any, hierarchy: Hierarchy) -> None:
        super().__init__()
        self.model, self.classes = model, hierarchy.sizes[0]
        self.sums = [
            functional.one_hot(torch.tensor(parents)).T[..., None, None].float()
            for parents in hierarchy.parents
        ]
        for owner in list(model.modules()):
            for name, child in owner.named_children():
                if isinstance(child, nn.AdaptiveAvgPool2d) and isinstance(child.output_size, int):
                    setattr(owner, name, _AdaptivePool(child.output_size))

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        height, width = images.shape[2:]
        preprocessor, head = self.model.data_preprocessor, last_head(self.model)
        inputs = _normalised(preprocessor, images, arrives_as_bgr=True)
        if step := (preprocessor.test_cfg or {}).get('size_divisor'):
            right, bottom = ((side + step - 1) // step * step - side for side in (width, height))
            inputs = functional.pad(inputs, (0, right, 0, bottom), value=preprocessor.pad_val)
        logits = head_logits(self.model, inputs, [])[:, : self.classes]
        logits = functional.interpolate(
            logits, inputs.shape[2:], None, 'bilinear', head.align_corners
        )
        if head.out_channels == 1:
            logits = torch.cat([torch.zeros_like(logits), logits], 1)
        levels = [logits[:, :, :height, :width].softmax(1)]
        for weights in self.sums:
            levels.append(functional.conv2d(levels[-1], weights))
        return tuple(levels)


class _AdaptivePool(nn.Module):
    """ONNX's pooling needs a fixed window. Two matrices do the same at any size."""

    def __init__(self, cells: int) -> None:
        super().__init__()
        self.cells = cells

    def forward(self, features: Tensor) -> Tensor:
        if self.cells == 1:
            return features.mean((2, 3), keepdim=True)
        down, across = (self._means(length) for length in features.shape[2:])
        return down @ features @ across.T

    def _means(self, length: int) -> Tensor:
        cell, at = torch.arange(self.cells).unsqueeze(1), torch.arange(length)
        inside = ((at + 1) * self.cells > cell * length) & (at * self.cells < (cell + 1) * length)
        return inside.float() / inside.float().sum(1, keepdim=True)


class HorizonGraph(nn.Module):
    """Images (N, 3, H, W) to probabilities (N, 2, K), and to alpha and rho in pixels (N, 2)."""

    def __init__(self, model: Any, size: int) -> None:
        super().__init__()
        self.model, self.size = model, size

    def square(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The largest centred square, reduced by averaging; and its side in the image."""
        rows, columns = (torch.arange(length).float() for length in images.shape[2:])
        side = torch.minimum(rows[-1], columns[-1]) + 1
        step = side / self.size
        centres = ((torch.arange(self.size) - (self.size - 1) / 2) * step).unsqueeze(1)

        def weights(places: Tensor) -> Tensor:
            distances = (places - places[-1] / 2 - centres).abs()
            overlaps = ((step.clamp_min(1) + 1) / 2 - distances).clamp(0, 1)
            return overlaps / overlaps.sum(1, keepdim=True)

        return weights(rows) @ images @ weights(columns).T, side

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        square, side = self.square(images)
        head = self.model.head
        logits = self.model(_normalised(self.model.data_preprocessor, square, arrives_as_bgr=False))
        probs = rbc.normalise(logits, head.normalisation)
        alpha, rho = (rbc.decode(probs[:, at], head.edges[at], head.decoding) for at in range(2))
        return probs, torch.stack([alpha, rho * side], 1)
