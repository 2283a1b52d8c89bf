"""The blocks that PSMNet is made of."""

from typing import Any

from torch import nn


def conv_bn(
    dims: int, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """Build a :func:`conv` with the same arguments, followed by a batch norm."""
    norm = nn.BatchNorm2d if dims == 2 else nn.BatchNorm3d
    return nn.Sequential(conv(dims, inputs, outputs, kernel, stride, dilation), norm(outputs))


def conv(
    dims: int, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1
) -> Any:
    """Build a convolution without a bias, with He initialisation.

    Args:
        dims: The number of spatial dimensions, 2 or 3.
        inputs: The number of input channels.
        outputs: The number of output channels.
        kernel: The odd side of the kernel. The padding preserves the size at a stride of 1.
        stride: The stride.
        dilation: The dilation.
    """
    conv_class = nn.Conv2d if dims == 2 else nn.Conv3d
    layer = conv_class(
        inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation, bias=False
    )
    nn.init.kaiming_normal_(layer.weight, mode='fan_out')
    return layer


def with_relu(*layers: nn.Module) -> nn.Sequential:
    """Chain the layers, with a ReLU after each."""
    modules: list[nn.Module] = []
    for layer in layers:
        modules += [layer, nn.ReLU(inplace=True)]
    return nn.Sequential(*modules)
