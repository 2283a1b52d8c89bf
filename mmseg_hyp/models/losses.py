"""The segmentation losses, as modules for any training loop."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import HierarchySource
from mmseg_hyp.hierarchy.group_labels import GroupLabels, without_groups
from mmseg_hyp.models import hssn_losses
from mmseg_hyp.models.arguments import BatchFormat, ValueChecks
from mmseg_hyp.models.cross_entropy import resized_cross_entropy

#: This is the value in the code that was released with HSSN.
_TREE_MIN_WEIGHT = 5.0


class _Loss(nn.Module):
    """The handling of arguments that the losses share."""

    def __init__(self, batch_format: BatchFormat, align_corners: bool, validate_args: bool) -> None:
        super().__init__()
        self.format, self.align_corners = batch_format, align_corners
        self.validate_args, self._value_checks = validate_args, ValueChecks()

    def _as_images(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        check_now = self.validate_args and self._value_checks.are_due(logits)
        logits, labels = self.format.as_images(logits, labels, self.align_corners, check_now)
        if self.validate_args and not check_now:
            self.format.assert_label_values(labels)
        return logits, labels


class GroupCrossEntropy(_Loss):
    """Cross-entropy for labels at any level: a group's probability is the sum over its classes.

    With class labels alone it equals ``torch.nn.CrossEntropyLoss`` on the resized logits, but it
    never stores those. It can be differentiated once.

    Args:
        hierarchy: A preset, a YAML file, a mapping or a ``Hierarchy``.
        classes: The class names in label order. By default, the order of the hierarchy's leaves,
            and for a preset that of its dataset.
        group_labels: The group that each further label value stands for, as ``{19: 'vehicle'}``.
        ignore_index: The label of the pixels to ignore.
        align_corners: The argument of that name for resizing the logits to the labels.
        validate_args: Whether to check the tensors' values. On a GPU, only the first call waits for
            the result. Later, a bad label fails an assertion on the device, as in torch's losses.

    Example:
        >>> tree = {'ground': ['road'], 'vehicle': ['truck', 'bus']}
        >>> loss = GroupCrossEntropy(tree, group_labels={3: 'vehicle'})
        >>> loss(torch.tensor([[0.5, 0.3, 0.2]]).log(), torch.tensor([3]))  # -log(0.3 + 0.2)
        tensor(0.6931)
    """

    def __init__(
        self,
        hierarchy: HierarchySource,
        classes: Sequence[str] | None = None,
        *,
        group_labels: Mapping[int, str] | None = None,
        ignore_index: int = 255,
        align_corners: bool = False,
        validate_args: bool = True,
    ) -> None:
        batch_format = BatchFormat.from_arguments(
            hierarchy, classes, False, ignore_index, group_labels
        )
        super().__init__(batch_format, align_corners, validate_args)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the mean over the labelled pixels, for logits (N, K, ...) and labels (N, ...)."""
        logits, labels = self._as_images(logits, labels)
        ignore_index = self.format.ignore_index
        total, _ = resized_cross_entropy(
            logits, labels, ignore_index, self.align_corners, self.format.groups
        )
        return total / (labels != ignore_index).count_nonzero().clamp_min(1)


class HSSNLoss(_Loss):
    """The whole loss of HSSN: cross-entropy on every level, tree-min, and tree-triplet.

    The model needs one output for each node of the hierarchy: first the classes, and then each
    level of groups in the order of ``hierarchy.levels``. As in MMSegmentation, the cross-entropies
    are divided by the number of all pixels, including the ignored ones.

    Args:
        hierarchy: A preset, a YAML file, a mapping or a ``Hierarchy``.
        classes: The class names in label order. By default, the order of the hierarchy's leaves,
            and for a preset that of its dataset.
        focal_gamma: The tree-min loss's focal exponent: 0 in the HSSN release, 2 in its paper.
        triplet_weight: The triplet loss's weight at the end of the training.
        triplet_margin: The triplet loss's margin, in cosine distance.
        group_labels: The group that each further label value stands for, as ``{19: 'vehicle'}``.
        ignore_index: The label of the pixels to ignore.
        align_corners: The argument of that name for resizing the logits to the labels.
        validate_args: Whether to check the tensors' values. On a GPU, only the first call waits for
            the result. Later, a bad label fails an assertion on the device, as in torch's losses.

    Attributes:
        hierarchy: The tree, with its leaves in label order.
        num_outputs: The number of logits that the model has to give.

    Example:
        >>> loss = HSSNLoss('cityscapes')
        >>> logits = torch.randn(2, loss.num_outputs, 8, 8, requires_grad=True)
        >>> loss(logits, torch.randint(19, (2, 32, 32))).backward()
    """

    def __init__(
        self,
        hierarchy: HierarchySource,
        classes: Sequence[str] | None = None,
        *,
        focal_gamma: float = 0.0,
        triplet_weight: float = 0.5,
        triplet_margin: float = 0.6,
        group_labels: Mapping[int, str] | None = None,
        ignore_index: int = 255,
        align_corners: bool = False,
        validate_args: bool = True,
    ) -> None:
        batch_format = BatchFormat.from_arguments(
            hierarchy, classes, True, ignore_index, group_labels
        )
        super().__init__(batch_format, align_corners, validate_args)
        self.hierarchy = self.format.hierarchy
        self.num_outputs = sum(self.hierarchy.sizes)
        if len(self.hierarchy.levels) < 2:
            raise InputError('HSSN needs a hierarchy with at least one level of groups')
        if min(focal_gamma, triplet_weight, triplet_margin) < 0:
            raise InputError('focal_gamma, triplet_weight and triplet_margin cannot be negative')
        self.focal_gamma = focal_gamma
        self.triplet_weight, self.triplet_margin = triplet_weight, triplet_margin
        self.triplet_roles: Tensor
        roles = hssn_losses.triplet_roles(self.hierarchy)
        self.register_buffer('triplet_roles', roles, persistent=False)

    def forward(
        self, logits: Tensor, labels: Tensor, features: Tensor | None = None, progress: float = 1.0
    ) -> Tensor:
        """Return the sum of the terms.

        Args:
            logits: (N, ``num_outputs``, ...), which may be coarser than the labels.
            labels: (N, ...) class indices, or values of ``group_labels``.
            features: Pixel embeddings (N, D, ...) at any resolution, for the triplet term. HSSN
                takes them from a projection head on the backbone. Without them there is no such
                term.
            progress: The share of the training that is done, from 0 to 1. The triplet term's
                weight rises with it along a cosine.
        """
        node_logits, label_maps = self._as_images(logits, labels)
        groups, leaves = self.format.groups, node_logits[:, : self.hierarchy.sizes[0]]
        total, _ = resized_cross_entropy(
            leaves, label_maps, self.format.ignore_index, self.align_corners, groups
        )
        terms = [total / label_maps.numel()]
        terms += self.tree_terms(node_logits, label_maps, groups).values()
        if features is not None and self.triplet_weight:
            if features.ndim != logits.ndim or len(features) != len(logits):
                raise InputError(
                    f'features has the shape {tuple(features.shape)}, but needs (N, D, ...) with '
                    f'the batch size and the rank of the logits, which are {tuple(logits.shape)}'
                )
            if not 0 <= progress <= 1:
                raise InputError(f'progress is step / total steps, from 0 to 1; got {progress}')
            labels = labels.squeeze(1) if labels.ndim == logits.ndim else labels
            terms.append(self.triplet_term(features, labels.to(features.device), progress))
        return torch.stack(terms).sum()

    def tree_terms(self, logits: Tensor, labels: Tensor, groups: GroupLabels) -> dict[str, Tensor]:
        """Return the two terms that need all nodes' logits (N, V, h, w), by their names in logs."""
        options = (self.format.ignore_index, self.align_corners, groups)
        tree_min = hssn_losses.tree_min_loss(
            logits, labels, self.hierarchy, self.focal_gamma, *options
        )
        parents = hssn_losses.parent_cross_entropy(logits, labels, self.hierarchy, *options)
        return {'loss_parent_ce': parents, 'loss_tree_min': _TREE_MIN_WEIGHT * tree_min}

    def triplet_term(self, embeddings: Tensor, labels: Tensor, progress: float) -> Tensor:
        """Return the weighted triplet loss of embeddings (N, D, ...), on the class labels."""
        ignore_index = self.format.ignore_index
        if embeddings.ndim > 2:
            labels = functional.interpolate(labels.unsqueeze(1).float(), embeddings.shape[2:])
        labels = without_groups(labels.long(), self.hierarchy.sizes[0], ignore_index)
        roles = self.triplet_roles.to(labels.device)
        triplets = hssn_losses.draw_triplets(labels, roles, ignore_index=ignore_index)
        loss = hssn_losses.triplet_loss(embeddings, *triplets, self.triplet_margin)
        return self.triplet_weight * hssn_losses.cosine_ramp(progress) * loss
