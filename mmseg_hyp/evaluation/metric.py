"""The scores of every level, as a torchmetrics metric."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.chunks import batch_images
from mmseg_hyp.evaluation.counts import HEADER, count_image
from mmseg_hyp.evaluation.protocols import check_protocol
from mmseg_hyp.evaluation.scores import SCORE_NAMES, score_levels
from mmseg_hyp.evaluation.statistics import (
    LevelStatistics,
    check_bins,
    read_statistics,
    statistics_length,
)
from mmseg_hyp.hierarchy import HierarchySource
from mmseg_hyp.models.arguments import BatchFormat, ValueChecks


class HierarchyScores(Metric):
    """Score accuracy, calibration and the finding of errors on every level of a class hierarchy.

    The scores are mIoU, mAcc, aAcc, ECE, cwECE, cwECE_top1, NLL, Brier, AUROC, AUPR, FPR95 and
    AURC.

    The state holds histograms of a fixed size, which are summed over batches and ranks. On a GPU,
    only the first ``update`` waits for the device. After it, ``compute`` reports bad values.

    Args:
        hierarchy: A preset, a YAML file, a mapping or a ``Hierarchy``.
        classes: The class names in label order. By default, the order of the hierarchy's leaves,
            and for a preset that of its dataset.
        group_labels: The group that each further label value stands for, as ``{19: 'vehicle'}``.
            Such a pixel counts on the group's level and above.
        ignore_index: The label of the pixels to ignore.
        hssn: Whether the model has a logit for every node, from training with ``HSSNLoss``.
        align_corners: The argument of that name for resizing the logits to the labels.
        bins: The number of equally wide calibration bins.
        protocol: ``'standard'``, or ``'paper'`` for the averaging rules of the authors' code.
        **kwargs: The arguments of ``torchmetrics.Metric``.

    Attributes:
        hierarchy: The tree, with its leaves in label order.

    Example:
        >>> scores = HierarchyScores({'ground': ['road'], 'vehicle': ['truck', 'bus']})
        >>> logits = torch.tensor([[4.0, 0, 0], [0, 4, 0], [0, 4, 0], [0, 0, 4]])
        >>> scores.update(logits, torch.tensor([0, 1, 2, 2]))
        >>> result = scores.compute()
        >>> result['L0/aAcc'].item(), result['L1/aAcc'].item()
        (75.0, 100.0)
    """

    is_differentiable = False
    full_state_update = False
    counts: Tensor

    def __init__(
        self,
        hierarchy: HierarchySource,
        classes: Sequence[str] | None = None,
        *,
        group_labels: Mapping[int, str] | None = None,
        ignore_index: int = 255,
        hssn: bool = False,
        align_corners: bool = False,
        bins: int = 20,
        protocol: str = 'standard',
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_bins(bins)
        check_protocol(protocol)
        self.format = BatchFormat.from_arguments(
            hierarchy, classes, hssn, ignore_index, group_labels
        )
        self.hierarchy = self.format.hierarchy
        self.align_corners, self.bins, self.protocol = align_corners, bins, protocol
        self._value_checks = ValueChecks()
        length = HEADER + statistics_length(self.hierarchy.sizes, bins)
        self.add_state('counts', torch.zeros(length, dtype=torch.float64), 'sum')
        # A MetricCollection lets metrics share their counts if their states are equal after the
        # first batch. This state keeps those apart that count in different ways.
        settings = hashlib.sha256(repr((self.format, align_corners, bins)).encode()).digest()
        self.add_state('settings', torch.tensor(list(settings[:8])), 'max')

    def update(self, logits: Tensor, labels: Tensor) -> None:
        """Add a batch.

        Args:
            logits: (N, K, ...), with any number of trailing dimensions. If they are coarser than
                the labels, they are resized linearly, a few rows at a time.
            labels: (N, ...) class indices, or values of ``group_labels``.
        """
        ignore_index, groups = self.format.ignore_index, self.format.groups
        check_values = self._value_checks.are_due(logits)
        for image in batch_images(self.format, logits, labels, self.align_corners, check_values):
            counts = count_image(*image, self.bins, ignore_index, groups).to(self.counts.device)
            # Not in place: if a parent module was cast to 16 bits, this restores float64.
            self.counts = self.counts + counts

    def compute(self) -> dict[str, Tensor]:
        """Return the scores under keys such as ``'L0/mIoU'``: NLL in nats, the others in percent.

        A level that lies below all labels has no keys. If every pixel was ignored, all scores are
        NaN. So are AUROC, AUPR and FPR95 on a level that has no errors, or only errors.
        """
        statistics = self._statistics()
        if statistics[-1].confusion.any():
            levels = {name: at['metrics'] for name, at in self._score_levels(statistics).items()}
        else:
            levels = {f'L{level}': {} for level in range(len(statistics))}
        return {
            f'{level}/{name}': torch.tensor(scores.get(name, math.nan), device=self.device)
            for level, scores in levels.items()
            for name in SCORE_NAMES
        }

    def levels(self) -> dict[str, dict[str, Any]]:
        """Return each level's per-class scores, confusion matrix and reliability bins.

        The result has the form of ``levels`` in ``results.json``. Like ``compute``, this gathers
        the states of all ranks, so call it on every rank.
        """
        with self.sync_context(self.dist_sync_fn, self.process_group, self.sync_on_compute):
            return self._score_levels(self._statistics())

    def _statistics(self) -> list[LevelStatistics]:
        counts = self.counts.double().cpu().numpy()
        if unknown := int(counts[0]):
            raise InputError(
                f'labels had {unknown} values that are neither a class (0 to '
                f'{self.hierarchy.sizes[0] - 1}) nor ignored: change them, or give them a meaning '
                'with ignore_index or group_labels'
            )
        return read_statistics(counts[HEADER:], self.hierarchy.sizes, self.bins)

    def _score_levels(self, statistics: list[LevelStatistics]) -> dict[str, dict[str, Any]]:
        return score_levels(statistics, self.hierarchy, (), self.protocol, self.format.groups)
