"""A light head that sharpens a backbone's coarse features with the image itself."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule, build_norm_layer
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class DetailHead(BaseDecodeHead):
    """Predicts at a quarter of the image's size, where a transformer's patches are far coarser.

    The backbone's features say what is there. They are enlarged, and added to those of three small
    convolutions on the image's edges, which say where it ends. The first input is the image, as
    ``TransformersBackbone`` returns it with ``with_image=True``.

    Args:
        feature_channels: The width of the layers that work on the backbone's features.
        feature_dropout: The share of the backbone's channels that are dropped in training.
        **settings: The arguments of ``BaseDecodeHead``. ``channels`` is the width after enlarging.
    """

    def __init__(
        self, feature_channels: int = 128, feature_dropout: float = 0.1, **settings: Any
    ) -> None:
        super().__init__(input_transform='multiple_select', **settings)
        bands, *widths = self.in_channels
        layer = {'norm_cfg': self.norm_cfg, 'act_cfg': self.act_cfg}
        linear = {'norm_cfg': self.norm_cfg, 'act_cfg': None}
        self.features = nn.Sequential(
            nn.Dropout2d(feature_dropout),
            ConvModule(sum(widths), feature_channels, 1, **layer),
            ConvModule(feature_channels, feature_channels, 3, padding=1, **layer),
            # A patch's features also tell where in it things are.
            nn.Conv2d(feature_channels, 4 * self.channels, 1),
            nn.PixelShuffle(2),
        )
        self.details = nn.Sequential(
            ConvModule(bands, 16, 3, stride=2, padding=1, **layer),
            ConvModule(16, 32, 3, stride=2, padding=1, **layer),
            nn.Conv2d(32, self.channels, 3, padding=1),
        )
        self.norm = build_norm_layer(self.norm_cfg or {'type': 'BN'}, self.channels)[1]
        self.refine = ConvModule(self.channels, self.channels, 3, padding=1, **linear)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        image, *maps = self._transform_inputs(inputs)
        # A pyramid's maps meet at the second coarsest, whose stride is about that of a patch.
        size = maps[max(len(maps) - 2, 0)].shape[2:]
        features = self.features(torch.cat([self._resized(each, size) for each in maps], 1))
        details = self.details(_edges_of(image))
        joined = self.norm(self._resized(features, details.shape[2:]) + details).relu()
        return self.cls_seg(joined + self.refine(joined))

    def _resized(self, features: Tensor, size: Sequence[int]) -> Tensor:
        return F.interpolate(features, size, mode='bilinear', align_corners=self.align_corners)


def _edges_of(image: Tensor) -> Tensor:
    """Take the local mean off an image.

    Given the colours themselves, the head learns that a sky is white, and fails where it is blue.
    """
    # This is avg_pool2d without its padding in the count, which takes seven times as long on a CPU.
    bands = image.shape[1]
    sums, counts = (
        F.conv2d(values, image.new_ones(bands, 1, 5, 5), padding=2, groups=bands)
        for values in (image, torch.ones_like(image[:1]))
    )
    return image - sums / counts
