"""A segmentation model's prediction from pixel values, in a form that can be exported.

A segmentation model is exported as two graphs that are then joined. ``SegmentationInput`` computes
image sizes from tensor values, and ``torch.export`` cannot carry such sizes through every backbone.

Shapes: N images of H x W pixels with C channels, which the test pipeline resizes to h x w, and K
classes.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.engine.inference import TrainedModel
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.backoff import back_off
from mmseg_hyp.hierarchy import Hierarchy, level_probabilities, path_scores
from mmseg_hyp.task import OnnxModel
from mmseg_hyp.tasks.segmentation.graph_resizing import apply_step, check_exportable
from mmseg_hyp.tasks.segmentation.graph_tiling import cut_tiles, join_tiles, to_working_size
from mmseg_hyp.tasks.segmentation.models.coarse import head_logits, last_head
from mmseg_hyp.tasks.segmentation.models.stock_heads import require_classifier
from mmseg_hyp.tasks.segmentation.prediction import node_names
from mmseg_hyp.tasks.segmentation.resolution import WorkingResolution, resolution_of

#: The name of an HSSN model's last output.
NODE_LOGITS = 'node_logits'


class SegmentationInput(nn.Module):
    """The start of a segmentation graph: everything that precedes the data preprocessor.

    Args:
        steps: The built steps of the test pipeline, between loading and packing.
        image_format: The range of the values that the model was trained on.
        resolution: The model's working resolution, if it has one.
    """

    def __init__(
        self, steps: Sequence[Any], image_format: ImageFormat, resolution: WorkingResolution | None
    ) -> None:
        super().__init__()
        for step in steps:
            check_exportable(step)
        self.steps, self.image_format, self.resolution = steps, image_format, resolution

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        """Map input images (N, C, H, W) to the pipeline's output (N, C, h, w).

        With a working resolution, the result is the tiles, and the images that they are cut from.
        """
        is_8_bit = not self.image_format.low
        if not is_8_bit:
            images = self.image_format.scale(images.movedim(1, 3)).movedim(3, 1)
        for step in self.steps:
            images = apply_step(step, images, is_8_bit)
        if self.resolution is None:
            return images
        images = to_working_size(images, self.resolution)
        return cut_tiles(images, self.resolution.tile), images


class SegmentationGraph(nn.Module):
    """The rest of a segmentation graph, from the data preprocessor to the scores of each level.

    Attributes:
        output_names: ``L0``, ``L1``, ... are the scores whose argmax is the label and whose maximum
            is its confidence. They are probabilities for a flat model. For HSSN they are path
            scores, and its probabilities follow as ``L0_probabilities``, ``L1_probabilities``, ...,
            and then ``node_logits``, from which ``test`` scores it. Last come ``labels`` and
            ``confidence`` (N, levels, H, W), and ``backoff`` (N, H, W) if there is a threshold.
    """

    def __init__(self, model: Any, hierarchy: Hierarchy, threshold: float | None) -> None:
        super().__init__()
        require_classifier(last_head(model), 'be exported')
        if (model.test_cfg or {}).get('mode', 'whole') != 'whole':
            raise InputError(
                'this model predicts with sliding windows, which cannot be exported. To predict on '
                'whole images instead, run `calibrate CONFIG CHECKPOINT --cfg-options '
                'model.test_cfg.mode=whole`, and export the checkpoint that it writes'
            )
        self.model, self.threshold, self.resolution = model, threshold, resolution_of(model)
        # The preprocessor's own padding would fix the image's size in the graph.
        self.padding = model.data_preprocessor.test_cfg or {}
        model.data_preprocessor.test_cfg = None
        self.num_classes = hierarchy.sizes[0]
        self.output_names = [f'L{level}' for level in range(len(hierarchy.levels))]

        # Both kinds of score are linear in a softmax, so one-hot inputs give their matrices.
        self.parent_sums = level_probabilities(torch.eye(self.num_classes), hierarchy)[1:]
        self.path_sums: list[Tensor] = []
        if hasattr(last_head(model), 'hierarchy'):
            self.path_sums = path_scores(torch.eye(sum(hierarchy.sizes)).log(), hierarchy)
            self.output_names += [f'{name}_probabilities' for name in self.output_names]
            self.output_names.append(NODE_LOGITS)
        self.output_names += ['labels', 'confidence']
        if threshold is not None:
            self.output_names.append('backoff')

        for owner in list(model.modules()):
            for name, child in owner.named_children():
                if isinstance(child, nn.AdaptiveAvgPool2d) and isinstance(child.output_size, int):
                    setattr(owner, name, _AdaptivePool(child.output_size))

    def forward(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        """Score the results of ``SegmentationInput`` at the size of the last argument's images."""
        head, resized, images = last_head(self.model), arguments[0], arguments[-1]
        inputs = self._pad(self._normalise(resized))
        logits = head_logits(self.model, inputs, [])
        logits = _resize(logits, inputs.shape[2:], head.align_corners)
        logits = logits[:, :, : resized.shape[2], : resized.shape[3]]
        if self.resolution:
            logits = join_tiles(logits, arguments[1], self.resolution.tile)
        logits = _resize(logits, images.shape[2:], head.align_corners)
        if head.out_channels == 1:  # the softmax of (0, x) is (1 - sigmoid(x), sigmoid(x))
            logits = torch.cat([torch.zeros_like(logits), logits], 1)

        leaves = logits[:, : self.num_classes].softmax(1)
        probabilities = [leaves, *_mix_channels(leaves, self.parent_sums)]
        scores, outputs = probabilities, [*probabilities]
        if self.path_sums:
            scores = _mix_channels(logits.softmax(1), self.path_sums)
            outputs = [*scores, *probabilities, logits]
        outputs.append(torch.stack([level.argmax(1).int() for level in scores], 1))
        outputs.append(torch.stack([level.amax(1) for level in scores], 1))
        if self.threshold is not None:
            levels = [level.transpose(0, 1) for level in probabilities]
            outputs.append(back_off(levels, self.threshold).int())
        return tuple(outputs)

    def _normalise(self, images: Tensor) -> Tensor:
        """Run the model's own data preprocessor, which takes a list, on the batch as one image."""
        count, bands, height, width = images.shape
        if bands == 3:
            images = images.flip(1)  # The pipeline gives BGR.
        stacked = images.transpose(0, 1).reshape(bands, count * height, width)
        normalised = self.model.data_preprocessor({'inputs': [stacked]})['inputs'][0]
        return normalised.reshape(bands, count, height, width).transpose(0, 1)

    def _pad(self, inputs: Tensor) -> Tensor:
        """Pad on the right and at the bottom, as the data preprocessor does at test time."""
        preprocessor, settings = self.model.data_preprocessor, self.padding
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
        cell, pixel = torch.arange(self.cells).unsqueeze(1), torch.arange(length)
        reaches_cell = (pixel + 1) * self.cells > cell * length
        inside = reaches_cell & (pixel * self.cells < (cell + 1) * length)
        return inside.float() / inside.float().sum(1, keepdim=True)


def onnx_model(model: TrainedModel) -> OnnxModel:
    tree = model.hierarchy
    resolution = resolution_of(model.model)
    resizing = SegmentationInput(model.steps, model.image_format, resolution)
    graph = SegmentationGraph(model.model, tree, model.threshold)
    levels = graph.output_names[: len(tree.levels)]
    metadata = {
        'names': dict(zip(levels, tree.levels, strict=True)),
        'parents': dict(zip(levels, tree.parents, strict=False)),
        'node_names': node_names(tree),
        'working_resolution': resolution.to_settings() if resolution else None,
        'palette': model.spec.palette,
        'image_format': model.image_format.to_settings(),
        'resize': [],  # These would be the steps that are left to the caller.
    }
    return OnnxModel(graph, graph.output_names, metadata, resizing)
