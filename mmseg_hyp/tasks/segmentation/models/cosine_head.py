"""Any stock decode head, with a cosine classifier."""

import functools
from typing import Any

from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import MODELS

from mmseg_hyp.models.cosine import CosineClassifier
from mmseg_hyp.tasks.segmentation.models.flat_heads import build_flat_head


@MODELS.register_module('CosineHead')
def build_cosine_head(base: str, scale: float = 10.0, **settings: Any) -> BaseDecodeHead:
    """Build a stock head with a ``CosineClassifier`` in place of its last convolution.

    Every other parameter keeps its stock name, so a Euclidean checkpoint can start the head.

    Args:
        base: The stock head's type, such as ``'FCNHead'``.
        scale: The initial value of the learned factor between cosines and logits.
        **settings: The arguments of the stock head.
    """
    return build_flat_head(base, settings, functools.partial(CosineClassifier, scale=scale))
