"""Any stock decode head, made hyperbolic."""

from typing import Any

from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import MODELS

from mmseg_hyp.models.classifier import GyroplaneClassifier
from mmseg_hyp.tasks.segmentation.models.chunked_loss import use_chunked_loss
from mmseg_hyp.tasks.segmentation.models.loss_settings import corrected_head_arguments
from mmseg_hyp.tasks.segmentation.models.stock_heads import stock_classifier, supported_head_class


@MODELS.register_module('HyperbolicHead')
def build_hyperbolic_head(
    base: str,
    curvature: float = 1.0,
    margin: float | None = None,
    feature_map: str | None = None,
    **settings: Any,
) -> BaseDecodeHead:
    """Build a stock head with gyroplanes in place of its last convolution.

    Every other parameter keeps its stock name, so a Euclidean checkpoint can start the head.

    Args:
        base: The stock head's type, such as ``'FCNHead'``.
        curvature: c; the ball has radius 1/√c.
        margin: Embeddings are capped at norm (1 - margin)/√c; see ``GyroplaneClassifier``.
        feature_map: ``'exponential'`` or ``'clip'``; see ``GyroplaneClassifier``.
        **settings: The arguments of the stock head.
    """
    head = supported_head_class(base)(**corrected_head_arguments(base, settings))
    use_chunked_loss(head)
    channels = stock_classifier(head).in_channels
    head.conv_seg = GyroplaneClassifier(channels, head.num_classes, curvature, margin, feature_map)
    return head
