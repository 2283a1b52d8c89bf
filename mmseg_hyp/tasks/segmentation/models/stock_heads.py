"""Finding a model's decode head and classifier, and refusing unsupported heads."""

from typing import Any

from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import MODELS
from torch import nn

from mmseg_hyp.errors import InputError

_UNSUPPORTED = {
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


def last_head(segmentor: Any) -> Any:
    """Return the head that gives a segmentor's logits, or ``None`` for another kind of model."""
    head = getattr(segmentor, 'decode_head', None)
    return head[-1] if isinstance(head, nn.ModuleList) else head


def why_no_probabilities(head: Any) -> str | None:
    """Return why the softmax of a head's output is not a probability, or ``None`` if it is."""
    for ancestor in type(head).__mro__:
        if ancestor.__name__ in _MASK_CLASSIFIERS:
            return f'{ancestor.__name__} gives sums over masks, which are not logits'
    return None


def supported_head_class(name: str) -> type[BaseDecodeHead]:
    """Look up a registered head, refusing one that does not end in ``cls_seg``."""
    head = MODELS.get(name)
    if not isinstance(head, type):
        raise InputError(
            f"base must name a registered decode head, such as 'FCNHead', got {name!r}"
        )
    for ancestor in head.__mro__:
        if reason := _UNSUPPORTED.get(ancestor.__name__):
            raise InputError(f'{name} cannot take another classifier: {reason}')
    if getattr(head, 'cls_seg', None) is not BaseDecodeHead.cls_seg:
        raise InputError(f'{name} cannot take another classifier: it lacks the stock cls_seg')
    return head


def stock_classifier(head: BaseDecodeHead) -> nn.Conv2d:
    """Return a built head's ``conv_seg``, which must give one logit per class."""
    name, classifier = type(head).__name__, getattr(head, 'conv_seg', None)
    if not isinstance(classifier, nn.Conv2d) or classifier.kernel_size != (1, 1):
        raise InputError(f'{name} cannot take another classifier: conv_seg is not a 1x1 Conv2d')
    if head.out_channels != head.num_classes:
        raise InputError(f'{name} needs one logit per class here: remove out_channels=1')
    return classifier


def require_classifier(head: Any, purpose: str) -> Any:
    """Return the layer that maps a built head's embeddings to logits, or raise an error."""
    name = type(head).__name__
    for ancestor in type(head).__mro__:
        # DANet predicts with its main classifier, and uses the others only in training.
        if ancestor.__name__ in _UNSUPPORTED and ancestor.__name__ != 'DAHead':
            raise InputError(f'{name} cannot {purpose}: {_UNSUPPORTED[ancestor.__name__]}')
    if not hasattr(head, 'conv_seg'):
        raise InputError(f'{name} cannot {purpose}: it has no conv_seg')
    return head.conv_seg
