"""PSMNet's stacked hourglasses. Their parts have the names that the released weights use."""

from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_hyp.tasks.stereo.layers import conv_bn, rectified
from mmseg_hyp.tasks.stereo.volume import convolve_volume


@MODELS.register_module()
class PSMAggregation(nn.Module):
    """Both views' features (N, in_channels, h, w) to three volumes (N, channels, shifts, h, w).

    The shifts, h and w must be multiples of 4.
    """

    def __init__(self, in_channels: int = 32, channels: int = 32) -> None:
        super().__init__()
        c = channels
        self.dres0 = rectified(conv_bn(3, 2 * in_channels, c), conv_bn(3, c, c))
        self.dres1 = nn.Sequential(*rectified(conv_bn(3, c, c)), conv_bn(3, c, c))
        self.dres2, self.dres3, self.dres4 = (_Hourglass(c) for _ in range(3))

    def forward(self, left: Tensor, right: Tensor, shifts: int) -> list[Tensor]:
        first = self.dres0[1:](self.match(left, right, shifts))
        base = volume = self.dres1(first).add_(first)
        volumes, first_pre, post = [], None, None
        for hourglass in (self.dres2, self.dres3, self.dres4):
            volume, first_pre, post = hourglass(volume, first_pre, post)
            volumes.append(volume.add_(base))
        return volumes

    def match(self, left: Tensor, right: Tensor, shifts: int) -> Tensor:
        """The first convolution and its batch norm, over the cost volume."""
        convolution, norm = self.dres0[0].children()
        volume = convolve_volume(left, right, convolution.get_parameter('weight'), shifts)
        if isinstance(bias := convolution.bias, Tensor):  # a batch norm was folded into it
            volume += bias.view(-1, 1, 1, 1)
        return norm(volume)


class _Hourglass(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        wide = 2 * channels
        self.conv1 = rectified(conv_bn(3, channels, wide, stride=2))
        self.conv2 = conv_bn(3, wide, wide)
        self.conv3 = rectified(conv_bn(3, wide, wide, stride=2))
        self.conv4 = rectified(conv_bn(3, wide, wide))
        self.conv5, self.conv6 = (
            nn.Sequential(nn.ConvTranspose3d(wide, n, 3, 2, 1, 1, bias=False), nn.BatchNorm3d(n))
            for n in (wide, channels)
        )

    def forward(
        self, volume: Tensor, first_pre: Tensor | None, last_post: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The skips are the first hourglass's way down, and the previous one's way up."""
        pre = self.conv2(self.conv1(volume))
        pre = (pre if last_post is None else pre.add_(last_post)).relu_()
        first_pre = pre if first_pre is None else first_pre
        post = self.conv5(self.conv4(self.conv3(pre))).add_(first_pre).relu_()
        return self.conv6(post), first_pre, post
