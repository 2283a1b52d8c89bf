"""Decode heads that compute plain cross-entropy in chunks of rows.

The stock loss resizes the logits to the labels, keeps two tensors of that size, and sorts one.
"""

import functools
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.models.losses import CrossEntropyLoss, cross_entropy
from mmseg.registry import HOOKS
from mmseg.structures import SegDataSample
from torch import Tensor, nn

from mmseg_hyp.models.cross_entropy import resized_cross_entropy
from mmseg_hyp.tasks.segmentation.models.loss_checks import check_segmentation_losses
from mmseg_hyp.tasks.segmentation.models.masked_losses import MaskedCrossEntropyLoss


class ChunkedLossMixin(BaseDecodeHead):
    """Computes plain cross-entropy with the stock values, but without full-size logits.

    That loss can be differentiated only once. Other losses, class weights and pixel samplers use
    the stock method. List this class after the stock head, so that heads which call
    ``super().loss_by_feat`` reach it too.
    """

    def loss_by_feat(
        self, seg_logits: Tensor, batch_data_samples: list[SegDataSample]
    ) -> dict[str, Tensor]:
        check_segmentation_losses(self, seg_logits.shape[1])
        loss = self.loss_decode
        if self.sampler is not None or not _is_plain_cross_entropy(loss):
            return super().loss_by_feat(seg_logits, batch_data_samples)
        labels = self._stack_batch_gt(batch_data_samples).squeeze(1)
        total, correct = resized_cross_entropy(
            seg_logits, labels, self.ignore_index, self.align_corners
        )
        labelled = (labels != self.ignore_index).count_nonzero().clamp_min(1)
        divisor = labelled if loss.avg_non_ignore else labels.numel()
        return {
            loss.loss_name: loss.loss_weight * total / divisor,
            'acc_seg': (100 * correct / labelled).unsqueeze(0),
        }


def _is_plain_cross_entropy(loss: Any) -> bool:
    return (
        type(loss) in (CrossEntropyLoss, MaskedCrossEntropyLoss)
        and loss.cls_criterion is cross_entropy
        and loss.reduction == 'mean'
        and loss.class_weight is None
    )


def use_chunked_loss(model: nn.Module) -> None:
    """Give :class:`ChunkedLossMixin` to a built head, or to all heads of a built model."""
    for module in model.modules():
        if isinstance(module, BaseDecodeHead) and not isinstance(module, ChunkedLossMixin):
            module.__class__ = _with_chunked_loss(module.__class__)


@functools.cache
def _with_chunked_loss(stock: Any) -> Any:
    def reduce(head: BaseDecodeHead) -> tuple[Any, ...]:
        """Pickle the head through its stock class, since this one cannot be imported by name."""
        return _new_head, (stock,), head.__getstate__()

    members = {'__module__': __name__, '__reduce__': reduce}
    return type(stock.__name__, (stock, ChunkedLossMixin), members)


def _new_head(stock: type) -> BaseDecodeHead:
    return object.__new__(_with_chunked_loss(stock))


@HOOKS.register_module()
class ChunkedLossHook(Hook):
    """Applies :func:`use_chunked_loss` to the model that is trained.

    Because a hook does this, the model's settings keep the stock types of its heads.
    """

    def before_train(self, runner: Runner) -> None:
        use_chunked_loss(runner.model)
