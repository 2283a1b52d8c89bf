"""Fitting segmentation pipelines to the images, and to what scoring needs."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.structures import PixelData
from mmseg.datasets.transforms import PackSegInputs

from mmseg_hyp.data.checking import Findings
from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.engine.datasets import members
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.segmentation.datasets.loading import LoadImage, loads_plain_image, step_name
from mmseg_hyp.tasks.segmentation.datasets.paired import PairedDataset
from mmseg_hyp.utils.settings import datasets_in, nested_dicts

#: A segmentor undoes these in its prediction, so they must not be applied to the label.
_UNDONE = ('Resize', 'ResizeShortestEdge', 'ResizeToMultiple', 'RandomResize', 'RandomFlip')
_NOT_ON_PIXELS = ('LoadAnnotations', 'LoadDepthAnnotation', 'LoadImageFromNDArray', 'Pack')
#: Images of different sizes on which a pipeline is tried, at most.
_TRIED_SIZES = 8


def use_own_reader(settings: Any, image_format: ImageFormat | None = None) -> None:
    """Have the pipelines in nested settings read images of any depth and number of bands."""
    for step in nested_dicts(settings):
        if loads_plain_image(step):
            to_float32 = step.get('to_float32', False)
            step.clear()
            step.update(type='LoadImage', to_float32=to_float32)
            if image_format:
                step['image_format'] = image_format.to_settings()
        elif step_name(step) == 'PhotoMetricDistortion':  # It would cut the values to 8 bits.
            step['type'] = 'ColourDistortion'


def image_readers(dataset: Any) -> list[LoadImage]:
    """Return the steps of a built dataset that decode images, unless it has its own decoder."""
    pipelines = [getattr(member, 'pipeline', None) for member in members(dataset)]
    steps = [step for pipeline in pipelines for step in getattr(pipeline, 'transforms', ())]
    return [step for step in steps if isinstance(step, LoadImage)]


def keep_labels_small(dataset: Any) -> None:
    """Have a built dataset pack its labels in their own 8 bits, and not in 64."""
    for member in members(dataset):
        steps = getattr(getattr(member, 'pipeline', None), 'transforms', [])
        if steps and type(steps[-1]) is PackSegInputs:
            steps[-1] = functools.partial(_pack_small_labels, steps[-1])


def _pack_small_labels(pack: PackSegInputs, results: dict[str, Any]) -> dict[str, Any]:
    labels = results.pop('gt_seg_map', None)
    packed = pack(results)
    if labels is not None:
        packed['data_samples'].gt_sem_seg = PixelData(data=torch.from_numpy(labels[None].copy()))
    return packed


def steps_on_pixels(config: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the test pipeline's steps that make a prediction differ from one on the file."""
    return [
        step
        for dataset in datasets_in(config.get('test_dataloader'))[:1]
        for step in dataset['pipeline']
        if not (loads_plain_image(step) or step_name(step).startswith(_NOT_ON_PIXELS))
    ]


def with_whole_labels(pipeline: Sequence[Any]) -> list[Any]:
    """Load the label after any resizing, since predictions are scored at the image's own size."""
    steps, names = list(pipeline), [step_name(step) for step in pipeline]
    if 'LoadAnnotations' in names:
        position = end = names.index('LoadAnnotations')
        while end + 1 < len(names) and names[end + 1] in _UNDONE:
            end += 1
        steps.insert(end, steps.pop(position))
    return steps


def require_whole_labels(dataset: Any, findings: Findings, needs_labels: bool) -> None:
    """Refuse a pipeline for scoring whose predictions would not line up with the labels.

    Args:
        dataset: The dataset, with its pipeline.
        findings: The result of its check, which tells the sizes of its images.
        needs_labels: Whether to refuse a pipeline that loads no label, too.
    """
    indices = list(findings.shapes.values()) if isinstance(dataset, PairedDataset) else [0]
    for index in indices[:_TRIED_SIZES]:
        samples = dataset[index]['data_samples']
        sample = samples[0] if isinstance(samples, list) else samples
        if needs_labels and 'gt_sem_seg' not in sample:
            raise InputError('the validation pipeline loads no labels: add LoadAnnotations to it')
        if 'gt_sem_seg' in sample and sample.gt_sem_seg.shape != tuple(sample.ori_shape[:2]):
            (height, width), (rows, columns) = sample.ori_shape[:2], sample.gt_sem_seg.shape
            raise InputError(
                f'the validation or test pipeline turns the label of a {width}x{height} image '
                f'into one of {columns}x{rows}, but predictions are scored at the size of the '
                'image: take out the step that crops or pads it'
            )
        _refuse_padding_and_cropping(next(members(dataset)), index)


def _refuse_padding_and_cropping(dataset: Any, index: int) -> None:
    """A segmentor would stretch its prediction for the changed image over the whole label."""
    steps = getattr(getattr(dataset, 'pipeline', None), 'transforms', ())
    names = [type(step).__name__ for step in steps]
    positions = [position for position, name in enumerate(names) if re.search('Pad|Crop', name)]
    if not positions:
        return
    results = dataset.get_data_info(index)
    for position, step in enumerate(steps[: positions[-1] + 1]):
        size_before = results['img'].shape[:2] if 'img' in results else None
        results = step(results)
        if position in positions and results['img'].shape[:2] != size_before:
            raise InputError(
                f'{names[position]} in the validation or test pipeline changes the size of an '
                'image, so its prediction would not line up with the label: take that step out. '
                'To pad, set model.data_preprocessor.test_cfg, such as dict(size_divisor=32)'
            )
