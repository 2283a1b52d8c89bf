"""Any stock decode head, trained and decoded as in HSSN."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from mmcv.cnn import build_norm_layer
from mmengine.logging import MessageHub
from mmengine.structures import PixelData
from mmseg.models.decode_heads import PIDHead
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from mmseg.utils import get_classes
from torch import Tensor, nn

from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import HierarchySource, path_scores
from mmseg_hyp.models.losses import HSSNLoss
from mmseg_hyp.tasks.segmentation.models.chunked_loss import ChunkedLossMixin, stack_labels
from mmseg_hyp.tasks.segmentation.models.loss_settings import corrected_head_arguments
from mmseg_hyp.tasks.segmentation.models.stock_heads import stock_classifier, supported_head_class

#: This is the value in the code that was released with HSSN.
_EMBEDDING_CHANNELS = 256


@MODELS.register_module('HSSNHead')
def build_hssn_head(base: str, **settings: Any) -> BaseDecodeHead:
    """Build the stock head of type ``base`` with :class:`HSSNMixin`, which takes the settings."""
    return _with_hssn(base)(**corrected_head_arguments(base, settings))


@functools.cache
def _with_hssn(base: str) -> type[BaseDecodeHead]:
    stock = supported_head_class(base)
    bases = (HSSNMixin, stock, ChunkedLossMixin)
    return type(f'HSSN{stock.__name__}', bases, {'__module__': __name__})


class HSSNMixin(BaseDecodeHead):
    """Gives a decode head one logit for each node of a hierarchy, and HSSN's losses.

    The stock head's loss trains the leaf logits. This class adds cross-entropy on the higher
    levels, the tree-min loss and the tree-triplet loss. Predicting needs an ``HSSNSegmentor``.

    Args:
        hierarchy: A preset, a YAML file or a mapping.
        classes: The dataset's class names in label order, or the name of a dataset that
            MMSegmentation knows, such as ``'cityscapes'``.
        focal_gamma: The tree-min loss's focal exponent: 0 in the HSSN release, 2 in its paper.
        triplet_weight: The triplet loss's weight at the end of its ramp; 0 removes the loss and
            the projection head.
        triplet_margin: The triplet loss's margin, in cosine distance.
        **settings: The arguments of the stock head.
    """

    #: The segmentor sets this if it calls :meth:`finish_prediction`.
    has_decoding_segmentor = False
    supports_group_labels = True

    def __init__(
        self,
        *,
        hierarchy: HierarchySource,
        classes: str | Sequence[str],
        focal_gamma: float = 0.0,
        triplet_weight: float = 0.5,
        triplet_margin: float = 0.6,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        names = get_classes(classes) if isinstance(classes, str) else classes
        self.hssn_loss = HSSNLoss(
            hierarchy,
            names,
            focal_gamma=focal_gamma,
            triplet_weight=triplet_weight,
            triplet_margin=triplet_margin,
            ignore_index=self.ignore_index,
            align_corners=self.align_corners,
        )
        self.hierarchy = self.hssn_loss.hierarchy
        if len(names) != self.num_classes:
            raise InputError(
                f'num_classes is {self.num_classes}, but there are {len(names)} classes'
            )

        channels = stock_classifier(self).in_channels
        self.out_channels = self.hssn_loss.num_outputs
        self.conv_seg = nn.Conv2d(channels, self.out_channels, kernel_size=1)
        if triplet_weight:
            self.proj_head = _ProjectionHead(self.projected_channels, self.norm_cfg)

    def _init_inputs(self, in_channels: Any, in_index: Any, input_transform: str | None) -> None:
        """Record the deepest feature map that the head reads, for the projection head."""
        super()._init_inputs(in_channels, in_index, input_transform)
        has_many_inputs = input_transform is not None
        self.projected_index = in_index[-1] if has_many_inputs else in_index
        self.projected_channels = in_channels[-1] if has_many_inputs else in_channels
        if isinstance(self, PIDHead):
            self.projected_index = 1  # PIDNet's segmentation branch is the second of three.

    def loss(self, inputs: Sequence[Any], *args: Any) -> dict[str, Tensor]:
        """Add the triplet loss. The last two ``args`` are the samples and the training settings."""
        losses = super().loss(inputs, *args)
        if self.hssn_loss.triplet_weight:
            features = inputs[self.projected_index]
            if not isinstance(features, Tensor):  # A ViT returns its patches and its class token.
                features = features[0]
            labels = self._stack_batch_gt(args[-2]).squeeze(1)
            embeddings = self.proj_head(features)
            losses['loss_triplet'] = self.hssn_loss.triplet_term(embeddings, labels, _progress())
        return losses

    def loss_by_feat(self, outputs: Any, samples: list[SegDataSample]) -> dict[str, Tensor]:
        """Compute the stock loss on the leaf logits, and add the losses that need all nodes."""
        labels = stack_labels(samples) if self.group_labels else self._stack_batch_gt(samples)[:, 0]
        # A few heads return side outputs too, none of which has a channel for every node.
        leaf_outputs: Any
        if isinstance(outputs, Tensor):
            logits, leaf_outputs = outputs, outputs[:, : self.num_classes]
        else:
            index = [output.shape[1] for output in outputs].index(self.out_channels)
            logits, leaf_outputs = outputs[index], list(outputs)
            leaf_outputs[index] = logits[:, : self.num_classes]
        losses = super().loss_by_feat(leaf_outputs, samples)
        return {**losses, **self.hssn_loss.tree_terms(logits, labels, self.group_labels)}

    def predict(self, *args: Any, **kwargs: Any) -> Tensor:
        """Return the logits of all nodes, which a stock segmentor would mistake for classes."""
        if not self.has_decoding_segmentor:
            raise InputError(
                'an HSSNHead needs a segmentor that decodes its predictions: set model.type to '
                "'HSSNSegmentor', and move the former type to model.base"
            )
        return super().predict(*args, **kwargs)

    def finish_prediction(self, sample: SegDataSample) -> None:
        """Move a prediction's logits to ``node_logits``, and leave log path scores in their place.

        Stock tools then find one channel for each leaf, whose argmax is HSSN's label.
        """
        node_logits = sample.seg_logits.data
        scores = path_scores(node_logits.float(), self.hierarchy)[0]
        sample.node_logits = PixelData(data=node_logits)
        sample.pred_sem_seg = PixelData(data=scores.max(0, keepdim=True).indices)
        sample.seg_logits = PixelData(data=scores.clamp_min(torch.finfo().tiny).log())
        sample.set_metainfo({'hierarchy': self.hierarchy})

    def get_extra_state(self) -> Tensor:
        """Record the tree in checkpoints, for ``CheckpointGuard`` to compare."""
        return torch.tensor(self.hierarchy.ancestors)

    def set_extra_state(self, state: Tensor) -> None:
        """Keep the configured tree, since a run may start from a checkpoint with another tree."""


class _ProjectionHead(nn.Module):
    def __init__(self, channels: int, norm_cfg: dict | None) -> None:
        super().__init__()
        self.proj = nn.Sequential(
            nn.Conv2d(channels, channels, kernel_size=1),
            build_norm_layer(norm_cfg or {'type': 'BN'}, channels)[1],
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, _EMBEDDING_CHANNELS, kernel_size=1),
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.proj(features)


def _progress() -> float:
    """Return the share of the Runner's iterations that are done, or 1 without a Runner."""
    hub = MessageHub.get_current_instance()
    max_iters = hub.get_info('max_iters')
    return hub.get_info('iter', 0) / max_iters if max_iters else 1
