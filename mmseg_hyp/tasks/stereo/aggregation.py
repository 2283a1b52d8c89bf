"""PSMNet's stacked hourglasses. The submodules are named as in the released weights.

Shapes: N pairs, C channels, D disparity shifts, h x w feature pixels.
"""

from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_hyp.tasks.stereo.layers import conv_bn, with_relu
from mmseg_hyp.tasks.stereo.volume import convolve_volume


@MODELS.register_module()
class PSMAggregation(nn.Module):
    """Aggregate the matching costs of two views with three stacked hourglasses.

    Args:
        in_channels: The number of feature channels of each view.
        channels: The number of channels of the cost volumes.
    """

    def __init__(self, in_channels: int = 32, channels: int = 32) -> None:
        super().__init__()
        self.dres0 = with_relu(
            conv_bn(3, 2 * in_channels, channels), conv_bn(3, channels, channels)
        )
        self.dres1 = nn.Sequential(
            *with_relu(conv_bn(3, channels, channels)), conv_bn(3, channels, channels)
        )
        self.dres2 = _Hourglass(channels)
        self.dres3 = _Hourglass(channels)
        self.dres4 = _Hourglass(channels)

    def forward(self, left: Tensor, right: Tensor, shifts: int) -> list[Tensor]:
        """Compute the cost volume after each hourglass.

        Args:
            left: The left features, of shape (N, in_channels, h, w). Both h and w must be multiples
                of 4.
            right: The right features, of the same shape.
            shifts: The number of shifts D, which must be a multiple of 4.

        Returns:
            Three volumes of shape (N, channels, D, h, w).
        """
        first = self.dres0[1:](self.match(left, right, shifts))
        base = volume = self.dres1(first).add_(first)
        volumes = []
        down_skip = up_skip = None
        for hourglass in (self.dres2, self.dres3, self.dres4):
            volume, down_skip, up_skip = hourglass(volume, down_skip, up_skip)
            volumes.append(volume.add_(base))
        return volumes

    def match(self, left: Tensor, right: Tensor, shifts: int) -> Tensor:
        """Apply the first convolution and its batch norm to the cost volume of two feature maps."""
        convolution, norm = self.dres0[0].children()
        volume = convolve_volume(left, right, convolution.get_parameter('weight'), shifts)
        if isinstance(bias := convolution.bias, Tensor):  # a batch norm was folded into it
            volume += bias.view(-1, 1, 1, 1)
        return norm(volume)


def _upsampling(inputs: int, outputs: int) -> nn.Sequential:
    """Build a transposed convolution that doubles each side of a volume, and its batch norm."""
    convolution = nn.ConvTranspose3d(
        inputs, outputs, kernel_size=3, stride=2, padding=1, output_padding=1, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm3d(outputs))


class _Hourglass(nn.Module):
    """A 3-D encoder and decoder, which halves the volume twice and then restores its size."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        wide = 2 * channels
        self.conv1 = with_relu(conv_bn(3, channels, wide, stride=2))
        self.conv2 = conv_bn(3, wide, wide)
        self.conv3 = with_relu(conv_bn(3, wide, wide, stride=2))
        self.conv4 = with_relu(conv_bn(3, wide, wide))
        self.conv5 = _upsampling(wide, wide)
        self.conv6 = _upsampling(wide, channels)

    def forward(
        self, volume: Tensor, down_skip: Tensor | None, up_skip: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the output volume, and the two skip connections for the next hourglass.

        ``down_skip`` comes from the encoder of the first hourglass, and ``up_skip`` from the
        decoder of the previous one. Both are ``None`` for the first hourglass.
        """
        encoded = self.conv2(self.conv1(volume))
        if up_skip is not None:
            encoded.add_(up_skip)
        encoded.relu_()
        if down_skip is None:
            down_skip = encoded
        decoded = self.conv5(self.conv4(self.conv3(encoded))).add_(down_skip).relu_()
        return self.conv6(decoded), down_skip, decoded
