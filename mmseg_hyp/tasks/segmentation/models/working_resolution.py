"""Having a segmentor predict at its working resolution, and in tiles if the image is large.

This happens before the data preprocessor, which would make several float32 copies of the image.
"""

import functools
import logging
from collections.abc import Mapping
from typing import Any

from mmseg.structures import SegDataSample
from torch import Tensor
from tqdm import tqdm

from mmseg_hyp.ops.antialiasing import Bands, resize_in_chunks
from mmseg_hyp.ops.chunks import chunk_length, slices
from mmseg_hyp.ops.resizing import Resize
from mmseg_hyp.ops.tiling import Stitched, TileStore, Tiling
from mmseg_hyp.tasks.segmentation.models.coarse import (
    head_logits,
    is_coarse,
    padding_of,
    set_coarse_logits,
)
from mmseg_hyp.tasks.segmentation.models.embedding_norms import latest_norms
from mmseg_hyp.tasks.segmentation.models.stock_heads import last_head
from mmseg_hyp.tasks.segmentation.resolution import WorkingResolution, resolution_of

#: A batch of tiles is sized as if each pixel were this many values of a chunk.
_VALUES_PER_PIXEL = 4
#: An image that is reduced more often than this may well be a map or a slide.
_SUSPICIOUS_REDUCTION = 12
_LOGGER = logging.getLogger(__name__)


def use_working_resolution(model: Any) -> None:
    """Make the validation and test steps of a segmentor follow its record, if it has one."""
    segmentor = getattr(model, 'module', model)  # Test-time augmentation wraps it.
    if resolution := resolution_of(segmentor):
        segmentor.val_step = segmentor.test_step = functools.partial(_step, segmentor, resolution)


def _step(
    segmentor: Any, resolution: WorkingResolution, batch: Mapping[str, Any]
) -> list[SegDataSample]:
    images, samples = list(batch['inputs']), batch['data_samples']
    for index, (image, sample) in enumerate(zip(images, samples, strict=True)):
        size = _size_for(resolution, image.shape[1:], sample.ori_shape[:2])
        if image.shape[1] > _SUSPICIOUS_REDUCTION * size[0]:
            _warn_of_reduction(resolution)
        if size != image.shape[1:]:
            images[index] = resize_in_chunks(image, size)
            sample.set_metainfo({'img_shape': size})

    # The images of a batch have one size.
    down, across = resolution.tilings(images[0].shape[1:])
    if len(down.windows) == len(across.windows) == 1:
        whole = {'inputs': [image[:, :, :] for image in images], 'data_samples': samples}
        return type(segmentor).test_step(segmentor, whole)
    return [
        _predict_in_tiles(
            segmentor, image, segmentor.data_preprocessor.cast_data(sample), resolution
        )
        for image, sample in zip(images, samples, strict=True)
    ]


@functools.cache
def _warn_of_reduction(resolution: WorkingResolution) -> None:
    _LOGGER.warning(
        f'{resolution.describe()}, which reduces some more than {_SUSPICIOUS_REDUCTION} times. If '
        'their pixels have the scale of the training images, give --resolution tile'
    )


def _size_for(
    resolution: WorkingResolution, given: tuple[int, ...], original: tuple[int, ...]
) -> tuple[int, int]:
    """Return the working size, times the factor by which test-time augmentation has resized."""
    sides = zip(resolution.size_of(original), given, original, strict=True)
    height, width = (max(round(working * now / before), 1) for working, now, before in sides)
    return height, width


def _predict_in_tiles(
    segmentor: Any, image: Bands, sample: SegDataSample, resolution: WorkingResolution
) -> SegDataSample:
    down, across = resolution.tilings(image.shape[1:])
    stores, step = _run_tiles(segmentor, image, down, across)
    stays_coarse = is_coarse(segmentor) and not sample.get('flip')
    size = sample.ori_shape[:2] if stays_coarse else image.shape[1:]
    final = Resize(tuple(size), step.align_corners)
    logits, *norms = (
        Stitched(store.maps, (step,), store=store, down=down, across=across, final=final)
        for store in stores
    )
    if stays_coarse:
        set_coarse_logits(segmentor, sample, logits)
        if norms:
            sample.coarse_norms = norms[0]
        return sample
    whole = logits.coarse.new_empty(logits.shape)
    for rows, chunk in logits.chunks():
        whole[:, rows] = chunk
    return segmentor.postprocess_result(whole[None], [sample])[0]


def _run_tiles(
    segmentor: Any, image: Bands, down: Tiling, across: Tiling
) -> tuple[list[TileStore], Resize]:
    """Return the tiles' logits and any recorded norms, and the resize to a tile's size."""
    windows = [(rows, columns) for rows in down.windows for columns in across.windows]
    pixels = down.windows[0].stop * across.windows[0].stop
    batch_size = chunk_length(_VALUES_PER_PIXEL * pixels, segmentor.data_preprocessor.device)
    stores: list[TileStore] = []
    with tqdm(desc='Tiles', total=len(windows), unit='tile', delay=2, leave=False) as progress:
        for batch in slices(len(windows), batch_size):
            tiles = [image[:, rows, columns] for rows, columns in windows[batch]]
            logits, step = _tile_logits(segmentor, tiles)
            maps = [part for part in (logits, latest_norms(segmentor)) if part is not None]
            grid = (len(down.windows), len(across.windows))
            stores = stores or [TileStore((*grid, *part.shape[1:]), part.device) for part in maps]
            for store, part in zip(stores, maps, strict=True):
                store.maps.flatten(0, 1)[batch] = part
                store.move_to(batch.stop // len(across.windows))
            progress.update(len(tiles))
    return stores, step


def _tile_logits(segmentor: Any, tiles: list[Tensor]) -> tuple[Tensor, Resize]:
    size = tuple(tiles[0].shape[1:])
    samples = [SegDataSample(metainfo={'ori_shape': size, 'img_shape': size}) for _ in tiles]
    batch = segmentor.data_preprocessor({'inputs': tiles, 'data_samples': samples}, False)
    inputs, samples = batch['inputs'], batch['data_samples']
    logits = head_logits(segmentor, inputs, [sample.metainfo for sample in samples])
    step = Resize(
        tuple(inputs.shape[2:]), last_head(segmentor).align_corners, padding_of(samples[0])
    )
    return logits, step
