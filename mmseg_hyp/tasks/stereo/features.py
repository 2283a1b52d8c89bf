"""PSMNet's feature extractor. The submodules are named as in the released weights."""

from collections.abc import Sequence

import torch
from mmseg.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from mmseg_hyp.tasks.stereo.layers import conv, conv_bn, with_relu

#: The side of each pooling branch's window, in pixels of the features.
_WINDOWS = {'branch4': 8, 'branch3': 16, 'branch2': 32, 'branch1': 64}


@MODELS.register_module()
class PSMFeatures(nn.Module):
    """Extract features with a residual network and spatial pyramid pooling.

    Args:
        channels: The number of output channels. The width of every layer is proportional to it.
        blocks: The number of residual blocks in each of the four stages.
    """

    def __init__(self, channels: int = 32, blocks: Sequence[int] = (3, 16, 3, 3)) -> None:
        super().__init__()
        c = channels
        self.firstconv = with_relu(conv_bn(2, 3, c, stride=2), conv_bn(2, c, c), conv_bn(2, c, c))
        self.layer1 = _stage(blocks[0], c, c)
        self.layer2 = _stage(blocks[1], c, 2 * c, stride=2)
        self.layer3 = _stage(blocks[2], 2 * c, 4 * c)
        self.layer4 = _stage(blocks[3], 4 * c, 4 * c, dilation=2)
        for name, side in _WINDOWS.items():
            self.add_module(name, nn.Sequential(_Pool(side), *with_relu(conv_bn(2, 4 * c, c, 1))))
        self.lastconv = nn.Sequential(*with_relu(conv_bn(2, 10 * c, 4 * c)), conv(2, 4 * c, c, 1))

    def forward(self, images: Tensor) -> Tensor:
        """Map normalised images (N, 3, H, W) to features (N, channels, H / 4, W / 4)."""
        shallow = self.layer2(self.layer1(self.firstconv(images)))
        deep = self.layer4(self.layer3(shallow))
        features = [shallow, deep]
        for name in _WINDOWS:
            pooled = self.get_submodule(name)(deep)
            context = functional.interpolate(pooled, deep.shape[2:], mode='bilinear')
            features.append(context.to(deep.dtype))
        return self.lastconv(torch.cat(features, 1))


class _Pool(nn.Module):
    """Average pooling whose window shrinks to fit a small image."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, features: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            # ONNX needs a fixed window, so a small image is padded, and the padding's share undone.
            height, width = (torch.sym_max(self.side - n, 0) for n in features.shape[2:])
            sums, shares = (
                functional.avg_pool2d(functional.pad(part, (0, width, 0, height)), self.side)
                for part in (features, torch.ones_like(features[:, :1]))
            )
            return sums / shares
        return functional.avg_pool2d(features, [min(self.side, n) for n in features.shape[2:]])


class _ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, dilation: int) -> None:
        super().__init__()
        self.conv1 = with_relu(conv_bn(2, inputs, outputs, 3, stride, dilation))
        self.conv2 = conv_bn(2, outputs, outputs, dilation=dilation)
        keeps_shape = inputs == outputs and stride == 1
        self.downsample = nn.Identity() if keeps_shape else conv_bn(2, inputs, outputs, 1, stride)

    def forward(self, features: Tensor) -> Tensor:
        return self.conv2(self.conv1(features)).add_(self.downsample(features))


def _stage(
    blocks: int, inputs: int, outputs: int, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """Build a sequence of residual blocks, of which the first changes the shape."""
    layers = [_ResidualBlock(inputs, outputs, stride, dilation)]
    for _ in range(blocks - 1):
        layers.append(_ResidualBlock(outputs, outputs, 1, dilation))
    return nn.Sequential(*layers)
