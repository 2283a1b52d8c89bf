"""Decode heads that compute plain cross-entropy in chunks of rows.

The stock loss resizes the logits to the labels, keeps two tensors of that size, and sorts one.
"""

import functools
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.models.decode_heads.cascade_decode_head import BaseCascadeDecodeHead
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.models.losses import CrossEntropyLoss, cross_entropy
from mmseg.registry import HOOKS
from mmseg.structures import SegDataSample
from torch import Tensor, nn

from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy.group_labels import GroupLabels, groups_in, without_groups
from mmseg_hyp.models.cross_entropy import resized_cross_entropy
from mmseg_hyp.tasks.segmentation.models.loss_checks import check_segmentation_losses
from mmseg_hyp.tasks.segmentation.models.masked_losses import MaskedCrossEntropyLoss

_BASE_HEADS = (BaseDecodeHead, BaseCascadeDecodeHead)


class ChunkedLossMixin(BaseDecodeHead):
    """Computes plain cross-entropy with the stock values, but without full-size logits.

    That loss can be differentiated only once. Other losses, class weights and pixel samplers use
    the stock method. List this class after the stock head, so that heads which call
    ``super().loss_by_feat`` reach it too.
    """

    #: The labels that stand for groups. :class:`ChunkedLossHook` takes them from the training data.
    group_labels: GroupLabels = ()
    #: A class that overrides the loss sets this if it handles such labels.
    supports_group_labels = True

    def loss_by_feat(
        self, seg_logits: Tensor, batch_data_samples: list[SegDataSample]
    ) -> dict[str, Tensor]:
        check_segmentation_losses(self, seg_logits.shape[1])
        loss = self.loss_decode
        if self.sampler is not None or not _is_plain_cross_entropy(loss):
            losses = super().loss_by_feat(seg_logits, batch_data_samples)
            if self.group_labels:
                losses['loss_groups'] = self._group_loss(seg_logits, batch_data_samples)
            return losses
        if self.group_labels:
            labels = stack_labels(batch_data_samples)
        else:
            labels = self._stack_batch_gt(batch_data_samples).squeeze(1)
        total, correct = resized_cross_entropy(
            seg_logits, labels, self.ignore_index, self.align_corners, self.group_labels
        )
        labelled = (labels != self.ignore_index).count_nonzero().clamp_min(1)
        divisor = labelled if loss.avg_non_ignore else labels.numel()
        return {
            loss.loss_name: loss.loss_weight * total / divisor,
            'acc_seg': (100 * correct / labelled).unsqueeze(0),
        }

    def _stack_batch_gt(self, batch_data_samples: list[SegDataSample]) -> Tensor:
        """Hide the group labels from the stock losses, which know only classes."""
        labels = super()._stack_batch_gt(batch_data_samples)
        if self.group_labels:
            return without_groups(labels, self.num_classes, self.ignore_index)
        return labels

    def _group_loss(self, logits: Tensor, samples: list[SegDataSample]) -> Tensor:
        """Return the cross-entropy of the pixels that have a group label, as a mean over all."""
        labels = stack_labels(samples)
        labels = labels.masked_fill(labels < self.num_classes, self.ignore_index)
        total, _ = resized_cross_entropy(
            logits, labels, self.ignore_index, self.align_corners, self.group_labels
        )
        return total / labels.numel()


def stack_labels(samples: list[SegDataSample]) -> Tensor:
    """Return a batch's labels (N, H, W), with any group labels in them."""
    return torch.cat([sample.gt_sem_seg.data for sample in samples])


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


def use_group_labels(model: nn.Module, groups: GroupLabels) -> None:
    """Have every head train on group labels, or refuse a head whose own loss would misread them."""
    for head in model.modules():
        if isinstance(head, ChunkedLossMixin):
            head.group_labels = groups
        elif type(head).__name__.endswith('Head') and hasattr(head, 'loss'):
            _refuse_group_labels(head)
        else:
            continue
        for ancestor in type(head).__mro__:
            members = vars(ancestor)
            is_known = ancestor in _BASE_HEADS or members.get('supports_group_labels')
            if not is_known and ('loss' in members or 'loss_by_feat' in members):
                _refuse_group_labels(head)


def _refuse_group_labels(head: nn.Module) -> None:
    raise InputError(
        f'{type(head).__name__} has a loss of its own, which cannot train on group labels: use '
        'another head, or ignore those labels by blank names in class_ids.csv'
    )


@HOOKS.register_module()
class ChunkedLossHook(Hook):
    """Applies :func:`use_chunked_loss` to the model, and tells it the data's group labels.

    Because a hook does this, the model's settings keep the stock types of its heads.
    """

    def before_train(self, runner: Runner) -> None:
        use_chunked_loss(runner.model)
        if groups := groups_in(getattr(runner.train_dataloader.dataset, 'metainfo', None)):
            use_group_labels(runner.model, groups)
