"""Fitting a config's pipelines and model to the images, and to what scoring needs."""

from collections.abc import Mapping, MutableMapping, Sequence
from statistics import fmean
from typing import Any

from mmengine import Config

from mmseg_hyp.data.checking import Findings
from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.segmentation.checks import require_image_format, validate_datasets
from mmseg_hyp.tasks.segmentation.datasets.loading import loads_plain_image, step_name
from mmseg_hyp.tasks.segmentation.datasets.paired import PairedDataset
from mmseg_hyp.utils.settings import nodes, task_of

#: A segmentor undoes these in its prediction, so they must not be applied to the label.
_UNDONE = ('Resize', 'ResizeShortestEdge', 'ResizeToMultiple', 'RandomResize', 'RandomFlip')
#: Images of different sizes on which a pipeline is tried, at most.
_TRIED_SIZES = 8


def reads_plain_images(settings: Any) -> bool:
    """Whether the pipelines in ``settings`` leave the decoding of images to this package."""
    return any(map(loads_plain_image, nodes(settings)))


def use_image_format(config: Config, image_format: ImageFormat, *datasets: Any) -> None:
    """Have the model, every pipeline of the config, and those of ``datasets`` take this format."""
    steps = list(nodes([list(config.values()), datasets]))
    if image_format.is_8_bit_rgb and not any(step_name(step) == 'LoadImage' for step in steps):
        return
    for step in steps:
        if loads_plain_image(step):
            to_float32 = step.get('to_float32', False)
            step.clear()
            step.update(
                type='LoadImage', image_format=image_format.to_settings(), to_float32=to_float32
            )
        elif step_name(step) == 'PhotoMetricDistortion':  # it would cut the values to 8 bits
            step['type'] = 'ColourDistortion'

    for part in nodes([config.model, config.get('data_preprocessor')]):
        backbone = part.get('backbone')
        if (
            isinstance(backbone, MutableMapping)
            and backbone.get('in_channels', 3) != image_format.bands
        ):
            backbone['in_channels'] = image_format.bands
        if part.get('mean') is not None and part.get('std') is not None:
            for key in ('mean', 'std'):
                part[key] = _for_bands(part[key], image_format.bands)


def _for_bands(values: Sequence[float], bands: int) -> list[float]:
    """Bands past those that a config knows get the mean of their values."""
    return [*values[:bands], *[fmean(values)] * (bands - len(values))]


def with_whole_labels(pipeline: Sequence[Any]) -> list[Any]:
    """Load the label after any resizing, since predictions are scored at the image's own size."""
    steps, names = list(pipeline), [step_name(step) for step in pipeline]
    if 'LoadAnnotations' in names:
        position = end = names.index('LoadAnnotations')
        while end + 1 < len(names) and names[end + 1] in _UNDONE:
            end += 1
        steps.insert(end, steps.pop(position))
    return steps


def require_whole_labels(dataset: Any, findings: Findings) -> None:
    """Refuse a pipeline for scoring that gives labels of another size than their images."""
    indices = list(findings.shapes.values()) if isinstance(dataset, PairedDataset) else [0]
    for index in indices[:_TRIED_SIZES]:
        samples = dataset[index]['data_samples']
        sample = samples[0] if isinstance(samples, list) else samples
        if 'gt_sem_seg' in sample and sample.gt_sem_seg.shape != tuple(sample.ori_shape[:2]):
            (height, width), (rows, columns) = sample.ori_shape[:2], sample.gt_sem_seg.shape
            raise InputError(
                f'the validation or test pipeline turns the label of a {width}x{height} image '
                f'into one of {columns}x{rows}, but predictions are scored at the size of the '
                'image: take out the step that crops or pads it'
            )


def check_for_scoring(
    config: Config, datasets: Mapping[str, Any], image_format: ImageFormat
) -> dict[str, dict[str, Any]]:
    """Check the datasets that a trained model is to run on, and return each one's data loader."""
    findings = validate_datasets(list(datasets.values()))
    if reads_plain_images(config.test_dataloader):
        require_image_format(findings, image_format)
    loaders = {}
    for (name, dataset), found in zip(datasets.items(), findings, strict=True):
        # Workers that outlived their dataset would pile up.
        loaders[name] = {**config.test_dataloader, 'dataset': dataset, 'persistent_workers': False}
        if task_of(config.model) == 'segmentation':
            require_whole_labels(dataset, found)
            loaders[name] = with_batches_that_stack(loaders[name], found)
    return loaders


def with_batches_that_stack(loader: Mapping[str, Any], findings: Findings) -> dict[str, Any]:
    """A segmentor stacks the images of a batch, so images of mixed sizes are taken one by one."""
    return dict(loader) if len(findings.shapes) == 1 else {**loader, 'batch_size': 1}
