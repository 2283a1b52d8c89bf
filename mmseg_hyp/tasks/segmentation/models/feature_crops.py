"""A segmentor that crops features instead of images, so that a frozen backbone's can be reused."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.structures import PixelData
from mmseg.models import EncoderDecoder
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from torch import Tensor

#: A crop's centre is drawn from every n-th row and column of the labels.
_LABEL_STEP = 4


class _Span(NamedTuple):
    """Some cells along one side of the coarsest feature map, which has ``cells`` of them."""

    start: int
    length: int
    cells: int

    def within(self, side: int) -> slice:
        """Return the same part of a side of another length."""
        first, last = (
            round(cell * side / self.cells) for cell in (self.start, self.start + self.length)
        )
        return slice(first, max(last, first + 1))


@MODELS.register_module()
class FeatureCropSegmentor(EncoderDecoder):
    """An ``EncoderDecoder`` whose backbone sees whole images, and whose head trains on crops.

    The backbone's input is then the same each time that an image is drawn, whatever else is in the
    batch. Each crop is placed on a class, all of the image's classes being equally likely, and half
    of the crops are mirrored. ``train_cfg`` gives the side of a crop in the image's pixels as
    ``crop_size``, and ``crops_per_image``. Prediction is that of an ``EncoderDecoder``.
    """

    def loss(self, inputs: Tensor, data_samples: Sequence[SegDataSample]) -> dict[str, Tensor]:
        images = []
        for image, sample in zip(inputs, data_samples, strict=True):
            height, width = sample.img_shape[:2]  # The rest is padding.
            maps = self.extract_feat(image[None, :, :height, :width])
            images.append((maps, sample.gt_sem_seg.data[None, :, :height, :width]))

        cells = np.min([self._cells_of_crop(maps[-1], labels) for maps, labels in images], axis=0)
        crops = [
            _crop([*maps, labels], *window)
            for maps, labels in images
            for window in self._draw_windows(labels, maps[-1].shape[2:], cells)
        ]
        *features, labels = map(_stack, zip(*crops, strict=True))
        samples = [SegDataSample(gt_sem_seg=PixelData(data=crop)) for crop in labels]
        for sample in samples:
            sample.set_metainfo({'img_shape': labels.shape[2:]})

        losses = self._decode_head_forward_train(features, samples)
        if self.with_auxiliary_head:
            losses.update(self._auxiliary_head_forward_train(features, samples))
        return losses

    def _cells_of_crop(self, coarsest: Tensor, labels: Tensor) -> list[int]:
        sides = zip(coarsest.shape[2:], labels.shape[2:], strict=True)
        size = self.train_cfg['crop_size']
        return [min(max(round(size * cells / pixels), 1), cells) for cells, pixels in sides]

    def _draw_windows(
        self, labels: Tensor, grid: Sequence[int], lengths: Any
    ) -> list[tuple[_Span, _Span]]:
        """Return windows that each hold a pixel of a class that is drawn at random."""
        values = labels[0, 0, ::_LABEL_STEP, ::_LABEL_STEP].cpu().numpy()
        classes = np.flatnonzero(np.bincount(values.ravel()))
        if len(classes) > 1:
            classes = classes[classes != self.decode_head.ignore_index]
        windows = []
        for label in np.random.choice(classes, self.train_cfg['crops_per_image']):
            pixel = np.unravel_index(
                np.random.choice(np.flatnonzero(values == label)), values.shape
            )
            starts = np.array(pixel) * grid // values.shape - np.random.randint(lengths)
            rows, columns = map(_Span, starts.clip(0, grid - lengths), lengths, grid)
            windows.append((rows, columns))
        return windows


def _crop(maps: Sequence[Tensor], rows: _Span, columns: _Span) -> list[Tensor]:
    crops = [each[..., rows.within(each.shape[2]), columns.within(each.shape[3])] for each in maps]
    return [crop.flip(3) for crop in crops] if np.random.randint(2) else crops


def _stack(crops: Sequence[Tensor]) -> Tensor:
    """Join crops in channels-last. Any that differ by rounding take the first's size."""
    size = crops[0].shape[2:]
    fitted = [
        crop
        if crop.shape[2:] == size
        else F.interpolate(crop.float(), size, mode='nearest-exact').to(crop.dtype)
        for crop in crops
    ]
    return torch.cat(fitted).contiguous(memory_format=torch.channels_last)
