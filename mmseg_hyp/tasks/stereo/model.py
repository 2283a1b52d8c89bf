"""A stereo model made of a feature extractor, a cost aggregation and a head."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from mmengine.model import BaseModel
from mmseg.registry import MODELS
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.errors import InputError
from mmseg_hyp.ops.resizing import Resize

_FEATURE_STRIDE = 4
#: The height, the width and the disparity range must be multiples of this, because the hourglasses
#: halve the features twice more along all three.
_SIZE_DIVISOR = 16
_MEAN, _STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


@MODELS.register_module()
class StereoEstimator(BaseModel):
    """Estimate disparities for rectified stereo pairs of any size.

    Args:
        backbone: The config of the feature extractor, such as ``PSMFeatures``.
        neck: The config of the cost aggregation, such as ``PSMAggregation``.
        head: The config of the head, such as ``DisparityHead``.
        **settings: Arguments of ``BaseModel``.

    Attributes:
        set_threshold: The threshold of the prediction sets, which a calibrated checkpoint gives.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone: Mapping[str, Any],
        neck: Mapping[str, Any],
        head: Mapping[str, Any],
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        self.backbone = MODELS.build(backbone)
        self.neck = MODELS.build(neck)
        self.head = MODELS.build(head)
        self.set_threshold: float | None = None
        if self.head.max_disparity % _SIZE_DIVISOR:
            raise InputError(
                f'max_disparity must be a multiple of {_SIZE_DIVISOR}, '
                f'got {self.head.max_disparity}'
            )
        self.register_buffer('mean', torch.tensor(_MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer('std', torch.tensor(_STD).view(3, 1, 1), persistent=False)

    def forward(
        self, inputs: Tensor, data_samples: Mapping[str, Any] | None = None, mode: str = 'tensor'
    ) -> Any:
        """Compute raw outputs, losses or predictions.

        Args:
            inputs: The left and right RGB images, of shape (N, 2, 3, H, W), from 0 to 255.
            data_samples: The batched fields that ``PackPair`` packs. The losses need ``truth``, the
                disparities (N, H, W) in pixels, with NaN where they are unknown.
            mode: ``'tensor'``, ``'loss'`` or ``'predict'``.

        Returns:
            The head's outputs for ``'tensor'``, and a dict of losses for ``'loss'``. For
            ``'predict'``, a dict for each pair with its ``data_samples``, its ``left`` image and
            its ``distributions``.
        """
        outputs, resize = self.outputs(inputs)
        if mode == 'tensor':
            return outputs
        fields = dict(data_samples or {})
        if mode == 'loss':
            return self.head.loss(outputs, fields['truth'], resize)
        distributions = self.head.predict(outputs, resize)
        if self.set_threshold is not None:
            distributions = [replace(one, threshold=self.set_threshold) for one in distributions]
        fields.update(left=inputs[:, 0], distributions=distributions)
        samples: list[dict[str, Any]] = [{} for _ in range(len(inputs))]
        for key, batch in fields.items():
            for sample, value in zip(samples, batch, strict=True):
                sample[key] = value
        return samples

    def outputs(self, inputs: Tensor) -> tuple[Any, Resize]:
        """Return the head's outputs for pairs (N, 2, 3, H, W), and how to resize them to H x W."""
        height, width = inputs.shape[3:]
        # In this form, an export knows that the sides are multiples of the divisor.
        size = tuple(
            (n + _SIZE_DIVISOR - 1) // _SIZE_DIVISOR * _SIZE_DIVISOR for n in (height, width)
        )
        # The images are padded with black on the right and at the top.
        padding = (0, size[1] - width, size[0] - height, 0)
        images = (functional.pad(inputs.flatten(0, 1), padding) - self.mean) / self.std
        left, right = self.backbone(images).unflatten(0, (-1, 2)).unbind(1)
        outputs = self.head(self.neck(left, right, self.head.max_disparity // _FEATURE_STRIDE))
        return outputs, Resize(size, padding=padding)
