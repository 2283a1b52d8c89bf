"""Modules that compute ``Predictor``'s results from pixel values, in a form that can be exported.

A segmentation model is exported as two graphs that are then joined. ``SegmentationInput`` computes
image sizes from tensor values, and ``torch.export`` cannot carry such sizes through every backbone.

Shapes: N images of H x W pixels with C channels, which the test pipeline resizes to h x w, and K
classes or bins.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmseg_hyp import rbc
from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy, level_probabilities, path_scores
from mmseg_hyp.tasks.horizon.centre_square import centre_square
from mmseg_hyp.tasks.segmentation.graph_resizing import apply_step, check_exportable
from mmseg_hyp.tasks.segmentation.models.coarse import head_logits, last_head
from mmseg_hyp.tasks.segmentation.models.stock_heads import require_classifier


def _normalise(preprocessor: Any, images: Tensor, expects_bgr: bool) -> Tensor:
    """Normalise RGB images as ``preprocessor`` does. ``expects_bgr`` describes its usual input."""
    if images.shape[1] == 3 and getattr(preprocessor, 'channel_conversion', False) != expects_bgr:
        images = images.flip(1)
    if not preprocessor._enable_normalize:
        return images
    return (images - preprocessor.mean) / preprocessor.std


class SegmentationInput(nn.Module):
    """The start of a segmentation graph: everything that precedes the data preprocessor.

    Args:
        steps: The built steps of the test pipeline, between loading and packing.
        image_format: The range of the values that the model was trained on.
    """

    def __init__(self, steps: Sequence[Any], image_format: ImageFormat) -> None:
        super().__init__()
        for step in steps:
            check_exportable(step)
        self.steps, self.is_8_bit = steps, not image_format.low
        ends = (image_format.low, image_format.high, *image_format.limits)
        self.low, self.high, self.floor, self.ceiling = (
            torch.tensor(values, dtype=torch.float32).view(-1, 1, 1) for values in ends
        )

    def forward(self, images: Tensor) -> Tensor:
        """Map input images (N, C, H, W) to the pipeline's output (N, C, h, w)."""
        if not self.is_8_bit:  # as in `ImageFormat.convert`
            images = torch.where(images.isnan(), self.low, images).clamp(self.floor, self.ceiling)
            images = (images - self.low) * (255 / (self.high - self.low))
        for step in self.steps:
            images = apply_step(step, images, self.is_8_bit)
        return images


class SegmentationGraph(nn.Module):
    """The rest of a segmentation graph, from the data preprocessor to the scores of each level.

    Attributes:
        output_names: ``L0``, ``L1``, ... are the scores whose argmax is the label and whose maximum
            is its confidence. They are probabilities for a flat model. For HSSN they are path
            scores, and its probabilities follow as ``L0_probabilities``, ``L1_probabilities``, ...
    """

    def __init__(self, model: Any, hierarchy: Hierarchy) -> None:
        super().__init__()
        require_classifier(last_head(model), 'be exported')
        if (model.test_cfg or {}).get('mode', 'whole') != 'whole':
            raise InputError(
                'this model predicts with sliding windows, which cannot be exported. To predict on '
                'whole images instead, run `calibrate CONFIG CHECKPOINT --cfg-options '
                'model.test_cfg.mode=whole`, and export the checkpoint that it writes'
            )
        self.model = model
        self.num_classes = hierarchy.sizes[0]
        self.output_names = [f'L{level}' for level in range(len(hierarchy.levels))]

        # Both kinds of score are linear in a softmax, so one-hot inputs give their matrices.
        self.parent_sums = level_probabilities(torch.eye(self.num_classes), hierarchy)[1:]
        self.path_sums: list[Tensor] = []
        if hasattr(last_head(model), 'hierarchy'):
            self.path_sums = path_scores(torch.eye(sum(hierarchy.sizes)).log(), hierarchy)
            self.output_names += [f'{name}_probabilities' for name in self.output_names]

        for owner in list(model.modules()):
            for name, child in owner.named_children():
                if isinstance(child, nn.AdaptiveAvgPool2d) and isinstance(child.output_size, int):
                    setattr(owner, name, _AdaptivePool(child.output_size))

    def forward(self, resized: Tensor, images: Tensor) -> tuple[Tensor, ...]:
        """Score ``resized`` (N, C, h, w) at the size of ``images``. Outputs are (N, K, H, W)."""
        head = last_head(self.model)
        inputs = self._pad(_normalise(self.model.data_preprocessor, resized, expects_bgr=True))
        logits = head_logits(self.model, inputs, [])
        logits = _resize(logits, inputs.shape[2:], head.align_corners)
        logits = logits[:, :, : resized.shape[2], : resized.shape[3]]
        logits = _resize(logits, images.shape[2:], head.align_corners)
        if head.out_channels == 1:  # the softmax of (0, x) is (1 - sigmoid(x), sigmoid(x))
            logits = torch.cat([torch.zeros_like(logits), logits], 1)

        leaves = logits[:, : self.num_classes].softmax(1)
        probabilities = [leaves, *_mix_channels(leaves, self.parent_sums)]
        if self.path_sums:
            return (*_mix_channels(logits.softmax(1), self.path_sums), *probabilities)
        return tuple(probabilities)

    def _pad(self, inputs: Tensor) -> Tensor:
        """Pad on the right and at the bottom, as the data preprocessor does at test time."""
        preprocessor = self.model.data_preprocessor
        settings = preprocessor.test_cfg or {}
        height, width = inputs.shape[2:]
        if size := settings.get('size'):
            bottom = torch.sym_max(size[-2], height) - height
            right = torch.sym_max(size[-1], width) - width
        elif divisor := settings.get('size_divisor'):
            bottom = (height + divisor - 1) // divisor * divisor - height
            right = (width + divisor - 1) // divisor * divisor - width
        else:
            return inputs
        return functional.pad(inputs, (0, right, 0, bottom), value=preprocessor.pad_val)


def _resize(logits: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    return functional.interpolate(logits, size, mode='bilinear', align_corners=align_corners)


def _mix_channels(values: Tensor, matrices: Sequence[Tensor]) -> list[Tensor]:
    return [functional.conv2d(values, matrix[..., None, None]) for matrix in matrices]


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
    """Images (N, C, H, W) to probabilities (N, 2, K), and to alpha and rho in pixels (N, 2).

    Args:
        model: A ``HorizonEstimator``.
        size: The side of the square that the model sees.
    """

    output_names = ('probabilities', 'line')

    def __init__(self, model: Any, size: int) -> None:
        super().__init__()
        self.model, self.size = model, size

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        head = self.model.head
        square = centre_square(images.round(), self.size)
        logits = self.model(_normalise(self.model.data_preprocessor, square, expects_bgr=False))
        probs = rbc.normalise(logits, head.normalisation)
        alpha, rho = (rbc.decode(probs[:, at], head.edges[at], head.decoding) for at in range(2))
        short_side = torch.sym_min(images.shape[2], images.shape[3])
        return probs, torch.stack([alpha, rho * short_side], 1)
