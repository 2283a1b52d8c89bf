"""A decode head's loss resizes its logits to the label, keeps two such tensors, and sorts one.

Plain cross-entropy, which most configs use, now runs in bands and gives the same values. Any other
loss, class weights and pixel samplers take the stock route.
"""

from collections.abc import Callable
from typing import Any

from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.models.losses import CrossEntropyLoss, cross_entropy
from torch import Tensor

from mmseg_hyp.compat._wrapping import wrap
from mmseg_hyp.compat.loss_crashes import check_segmentation_losses
from mmseg_hyp.models.cross_entropy import resized_cross_entropy


def apply() -> None:
    wrap(BaseDecodeHead, 'loss_by_feat', _loss_in_bands)


def _loss_in_bands(
    original: Callable[..., Any], head: BaseDecodeHead, seg_logits: Tensor, batch_data_samples: Any
) -> dict[str, Tensor]:
    check_segmentation_losses(head, seg_logits.shape[1])
    loss = head.loss_decode
    if not (
        type(loss) is CrossEntropyLoss
        and loss.cls_criterion is cross_entropy
        and loss.reduction == 'mean'
        and loss.class_weight is None
        and head.sampler is None
    ):
        return original(head, seg_logits, batch_data_samples)
    labels = head._stack_batch_gt(batch_data_samples).squeeze(1)
    total, hits = resized_cross_entropy(seg_logits, labels, head.ignore_index, head.align_corners)
    known = (labels != head.ignore_index).count_nonzero().clamp_min(1)
    return {
        loss.loss_name: loss.loss_weight
        * total
        / (known if loss.avg_non_ignore else labels.numel()),
        'acc_seg': (100 * hits / known).unsqueeze(0),
    }
