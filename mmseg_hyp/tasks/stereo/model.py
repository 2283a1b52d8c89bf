"""Features, cost aggregation and a head, for pairs of any size."""

from collections.abc import Mapping
from typing import Any

import torch
from mmengine.model import BaseModel
from mmseg.registry import MODELS
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.errors import InputError
from mmseg_hyp.ops.resizing import Resize

_FEATURE_STRIDE = 4
#: The hourglasses halve the features twice more, along the shifts too.
_MULTIPLE = 16
_MEAN, _STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


@MODELS.register_module()
class StereoEstimator(BaseModel):
    """A ``PSMFeatures``, a ``PSMAggregation`` and a ``DisparityHead``, or parts like them."""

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
        self.backbone, self.neck, self.head = map(MODELS.build, (backbone, neck, head))
        if self.head.max_disparity % _MULTIPLE:
            raise InputError(
                f'max_disparity must be a multiple of {_MULTIPLE}, got {self.head.max_disparity}'
            )
        self.register_buffer('mean', torch.tensor(_MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer('std', torch.tensor(_STD).view(3, 1, 1), persistent=False)

    def forward(
        self, inputs: Tensor, data_samples: Mapping[str, Any] | None = None, mode: str = 'tensor'
    ) -> Any:
        """Return the head's outputs (``'tensor'``), losses (``'loss'``), or a dict for each pair.

        Args:
            inputs: (N, 2, 3, H, W): left and right, as RGB from 0 to 255.
            data_samples: For the losses, ``truth``: disparities (N, H, W), NaN where unknown.
            mode: Under ``'predict'``, each dict has the pair's ``data_samples``, its ``left``
                image and its ``distributions``.
        """
        height, width = inputs.shape[3:]
        padding = (0, -width % _MULTIPLE, -height % _MULTIPLE, 0)  # black, on the right and on top
        images = (functional.pad(inputs.flatten(0, 1), padding) - self.mean) / self.std
        left, right = self.backbone(images).unflatten(0, (-1, 2)).unbind(1)
        outputs = self.head(self.neck(left, right, self.head.max_disparity // _FEATURE_STRIDE))
        if mode == 'tensor':
            return outputs
        fields, resize = dict(data_samples or {}), Resize(images.shape[2:], padding=padding)
        if mode == 'loss':
            return self.head.loss(outputs, fields['truth'], resize)
        fields.update(left=inputs[:, 0], distributions=self.head.predict(outputs, resize))
        return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]
