"""Any stock decode head, made hyperbolic."""

import functools
from typing import Any

from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import MODELS

from mmseg_hyp.models.classifier import GyroplaneClassifier
from mmseg_hyp.tasks.segmentation.models.flat_heads import build_flat_head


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
    classifier = functools.partial(
        GyroplaneClassifier, curvature=curvature, margin=margin, feature_map=feature_map
    )
    return build_flat_head(base, settings, classifier)
