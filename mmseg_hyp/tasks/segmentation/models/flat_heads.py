"""Building a stock decode head with another classifier."""

from collections.abc import Callable
from typing import Any

from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from torch import nn

from mmseg_hyp.tasks.segmentation.models.chunked_loss import use_chunked_loss
from mmseg_hyp.tasks.segmentation.models.loss_settings import corrected_head_arguments
from mmseg_hyp.tasks.segmentation.models.stock_heads import stock_classifier, supported_head_class


def build_flat_head(
    base: str, settings: dict[str, Any], classifier: Callable[[int, int], nn.Module]
) -> BaseDecodeHead:
    """Build the head ``base``, and end it in ``classifier(in_channels, num_classes)``."""
    head = supported_head_class(base)(**corrected_head_arguments(base, settings))
    use_chunked_loss(head)
    head.conv_seg = classifier(stock_classifier(head).in_channels, head.num_classes)
    return head
