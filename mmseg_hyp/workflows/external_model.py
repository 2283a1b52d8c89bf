"""A segmentation model from outside MMSegmentation, in the form that a test loop runs.

Shapes: N images of H x W pixels with C bands, and logits of h x w pixels for K classes or nodes.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from mmengine.structures import PixelData
from torch import Tensor, nn
from torch.nn import functional

from mmseg_hyp.checkpoints.reading import Checkpoint
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy, name_key
from mmseg_hyp.ops.resizing import Resize, Resized
from mmseg_hyp.tasks.segmentation.samples import get_prediction

#: The logit of a class that the model lacks. Its probability is 0, and it can still be resized.
_ABSENT_LOGIT = -1e4


@dataclass(frozen=True)
class ExternalModel:
    """A function from images to logits, and what has to be known to score it.

    Attributes:
        name: The model's name in reports.
        predict: Maps float RGB images (N, C, H, W), from 0 to 255, to logits (N, K, h, w) that it
            has checked. Its second argument is the tree, with the leaves in the logits' order.
        classes: The class of each logit. By default they are the first domain's.
        hssn: Whether there is a logit for every node of the tree.
        align_corners: The argument of that name for resizing the logits.
        size_divisor: The images are padded to multiples of this.
        device: Where ``predict`` takes its images.
        steps: Pipeline steps that replace a config's resizing, unless this is ``None``.
        checkpoint: The checkpoint without its weights, if this package exported the model.
    """

    name: str
    predict: Callable[[Tensor, Hierarchy], Tensor]
    classes: Sequence[str] | None = None
    hssn: bool = False
    align_corners: bool = False
    size_divisor: int = 1
    device: torch.device | str = 'cpu'
    steps: Sequence[Mapping[str, Any]] | None = None
    checkpoint: Checkpoint | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.size_divisor, int) or self.size_divisor < 1:
            raise InputError(
                f'the size divisor is a whole number of pixels, such as 32; got {self.size_divisor}'
            )


class ExternalSegmentor(nn.Module):
    """Predicts the samples of a test pipeline with an external model.

    The model is not a submodule, so a Runner neither moves it nor changes its mode.

    Args:
        model: The model.
        hierarchy: The tree, with its leaves in the order of the labels.
        outputs: The class of each of the model's logits.
        full_size: Whether to store full-size logits and labels too, as a stock segmentor does.
    """

    def __init__(
        self, model: ExternalModel, hierarchy: Hierarchy, outputs: Sequence[str], full_size: bool
    ) -> None:
        super().__init__()
        self.external, self.hierarchy, self.full_size = model, hierarchy, full_size
        if model.hssn:
            self.output_tree = hierarchy.restricted_to(outputs)
        else:
            self.output_tree = Hierarchy.flat(outputs)
        self.channels = _matching_channels(self.output_tree, hierarchy)

    def test_step(self, batch: Mapping[str, Any]) -> list[Any]:
        """Add the model's logits to each sample of a batch, and return the samples."""
        for image, sample in zip(batch['inputs'], batch['data_samples'], strict=True):
            if sample.get('flip'):
                raise InputError('the test pipeline flips the images: take RandomFlip out of it')
            try:
                sample.coarse_logits = self._logits(image, tuple(sample.ori_shape[:2]))
            except InputError as error:
                raise InputError(f'{self.external.name}, on {sample.img_path}: {error}') from None
            if self.external.hssn:
                sample.set_metainfo({'hierarchy': self.hierarchy})
            if self.full_size:
                logits = sample.coarse_logits.chunk(slice(0, sample.ori_shape[0]))
                sample.seg_logits = PixelData(data=logits[: self.hierarchy.sizes[0]])
                sample.pred_sem_seg = PixelData(data=get_prediction(sample.to_dict())[None])
        return batch['data_samples']

    def _logits(self, image: Tensor, label_size: tuple[int, ...]) -> Resized:
        """Predict one image (C, H, W) of the pipeline, and lazily resize the result."""
        model = self.external
        if len(image) == 3:
            image = image.flip(0)  # The pipeline gives BGR.
        bottom, right = (-length % model.size_divisor for length in image.shape[1:])
        images = image[None].to(model.device).float()
        images = functional.pad(images, (0, right, 0, bottom), mode='replicate')
        size = tuple(images.shape[2:])

        logits = model.predict(images, self.output_tree)
        _require_one_map(logits, images)
        values = logits[0].contiguous()
        if self.channels != list(range(len(values))):
            values = torch.cat([values, torch.full_like(values[:1], _ABSENT_LOGIT)])[self.channels]
        steps = (
            Resize(size, model.align_corners, (0, right, 0, bottom)),
            Resize(label_size, model.align_corners),
        )
        return Resized(values, steps)


def require_matching_classes(
    outputs: Sequence[str], classes: Sequence[str], unlabelled: Collection[str], domain: str
) -> None:
    """Refuse a model that has a class which a domain lacks, or lacks one that is labelled there."""
    known, predicted = set(map(name_key, classes)), set(map(name_key, outputs))
    labelled = [name for name in classes if name not in unlabelled]
    unknown = [name for name in outputs if name_key(name) not in known]
    missing = [name for name in labelled if name_key(name) not in predicted]
    problems = []
    if unknown:
        problems.append(f'{domain} has no class {", ".join(map(repr, unknown))}')
    if missing:
        problems.append(f'the model has no output for {", ".join(map(repr, missing))}')
    if problems:
        raise InputError(
            f"the model's classes do not match those of {domain}: {'; '.join(problems)}. Give "
            f'each output one of the names {", ".join(classes)}'
        )


def _matching_channels(output_tree: Hierarchy, hierarchy: Hierarchy) -> list[int]:
    """Return the model's channel for each node that is scored, or -1 if it has none."""

    def nodes(levels: Sequence[Sequence[str]]) -> list[tuple[int, str]]:
        return [(level, name_key(name)) for level, names in enumerate(levels) for name in names]

    channel_of = {node: channel for channel, node in enumerate(nodes(output_tree.levels))}
    return [channel_of.get(node, -1) for node in nodes(hierarchy.levels[: len(output_tree.levels)])]


def _require_one_map(logits: Tensor, images: Tensor) -> None:
    shapes = f'logits has the shape {tuple(logits.shape)} for images of {tuple(images.shape)}'
    if logits.ndim != 4 or len(logits) != len(images):
        raise InputError(f'{shapes}: return (N, K, h, w), with a map of logits for each image')
    if logits.shape[2] > images.shape[2] or logits.shape[3] > images.shape[3]:
        raise InputError(
            f'{shapes}: logits may be coarser than the images, but not finer. Crop any padding '
            "off them, or resize them to the images' size"
        )
