"""Which decode heads can have their classifier replaced."""

from typing import Any

from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import MODELS
from torch import nn

from mmseg_hyp.errors import InputError

_UNFIT = {
    'DAHead': 'it trains three classifiers on branches that it then adds up',
    'IterativeDecodeHead': "K-Net refines its classifier's weights as kernels",
    'Mask2FormerHead': 'it classifies masks, not pixels',
    'MaskFormerHead': 'it classifies masks, not pixels',
    'PointHead': 'it classifies sampled points',
    'SegmenterMaskTransformerHead': 'it compares pixels with class tokens',
    'SideAdapterCLIPHead': 'it classifies masks by text embeddings',
    'STDCHead': 'it predicts boundaries, not classes',
    'VPDDepthHead': 'it predicts depth, not classes',
}
#: These sum class probabilities over overlapping masks, and store the sums as ``seg_logits``.
_MASK_CLASSIFIERS = ('Mask2FormerHead', 'MaskFormerHead', 'SideAdapterCLIPHead')


def why_no_probabilities(head: Any) -> str | None:
    """The reason, if the softmax of a head's output says nothing about its confidence."""
    for ancestor in type(head).__mro__:
        if ancestor.__name__ in _MASK_CLASSIFIERS:
            return f'{ancestor.__name__} gives sums over masks, which are not logits'
    return None


def fit_head_class(name: str) -> type[BaseDecodeHead]:
    """Look up a registered head, refusing one that does not end in ``cls_seg``."""
    head = MODELS.get(name)
    if not isinstance(head, type):
        raise InputError(
            f"base must name a registered decode head, such as 'FCNHead', got {name!r}"
        )
    for ancestor in head.__mro__:
        if reason := _UNFIT.get(ancestor.__name__):
            raise InputError(f'{name} cannot take another classifier: {reason}')
    if getattr(head, 'cls_seg', None) is not BaseDecodeHead.cls_seg:
        raise InputError(f'{name} cannot take another classifier: it lacks the stock cls_seg')
    return head


def stock_classifier(head: BaseDecodeHead) -> nn.Conv2d:
    """Return a built head's ``conv_seg``, which must give one logit per class."""
    name, classifier = type(head).__name__, getattr(head, 'conv_seg', None)
    if not isinstance(classifier, nn.Conv2d) or classifier.kernel_size != (1, 1):
        raise InputError(f'{name} cannot take another classifier: conv_seg is no 1x1 convolution')
    if head.out_channels != head.num_classes:
        raise InputError(f'{name} needs one logit per class here: remove out_channels=1')
    return classifier


def require_classifier(head: Any, purpose: str) -> Any:
    """Return the layer that gives a built head's logits from its embeddings, if one does."""
    # DANet's other classifiers only train, and its prediction is the main one's.
    reasons = [_UNFIT.get(own.__name__) for own in type(head).__mro__ if own.__name__ != 'DAHead']
    if any(reasons) or not hasattr(head, 'conv_seg'):
        reason = next(filter(None, reasons), 'it has no conv_seg')
        raise InputError(f'{type(head).__name__} cannot {purpose}: {reason}')
    return head.conv_seg
