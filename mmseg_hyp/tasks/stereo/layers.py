"""The blocks that PSMNet is made of."""

from typing import Any

from torch import nn


def conv_bn(
    dims: int, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """A 2-D or 3-D convolution and its batch norm."""
    norm = nn.BatchNorm2d if dims == 2 else nn.BatchNorm3d
    return nn.Sequential(conv(dims, inputs, outputs, kernel, stride, dilation), norm(outputs))


def conv(
    dims: int, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1
) -> Any:
    kind = nn.Conv2d if dims == 2 else nn.Conv3d
    layer = kind(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode='fan_out')
    return layer


def rectified(*layers: nn.Module) -> nn.Sequential:
    """The layers in turn, with a ReLU after each."""
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU(inplace=True))))
