"""The scores of every level, as a torchmetrics metric."""

import dataclasses
import hashlib
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed
from torchmetrics import Metric

from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.blocks import MOST_BLOCKS
from mmseg_hyp.evaluation.chunks import Logits, batch_images
from mmseg_hyp.evaluation.counts import HEADER, count_image
from mmseg_hyp.evaluation.intervals import Bootstrap, Interval, why_too_few
from mmseg_hyp.evaluation.protocols import check_protocol
from mmseg_hyp.evaluation.scores import SCORE_NAMES, flat_metrics, score_levels
from mmseg_hyp.evaluation.statistics import (
    LevelStatistics,
    check_bins,
    read_statistics,
    statistics_length,
)
from mmseg_hyp.evaluation.unknown import MEASURES, UNKNOWN_LENGTH, UNKNOWN_SCORES, unknown_scores
from mmseg_hyp.hierarchy import HierarchySource
from mmseg_hyp.hierarchy.group_labels import GroupLabel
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
        unknown_index: The label of the pixels whose class the model never saw. They are ignored on
            the levels, and keys such as ``'entropy/AUROC_unknown'`` score how well they are found.
        hssn: Whether the model has a logit for every node, from training with ``HSSNLoss``.
        align_corners: The argument of that name for resizing the logits to the labels.
        bins: The number of equally wide calibration bins.
        protocol: ``'standard'``, or ``'paper'`` for the averaging rules of the authors' code.
        intervals: Whether to keep the counts of 64 blocks of images apart, for :meth:`intervals`.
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
    _in_forward = False
    counts: Tensor
    block_counts: Tensor
    block_sizes: Tensor

    def __init__(
        self,
        hierarchy: HierarchySource,
        classes: Sequence[str] | None = None,
        *,
        group_labels: Mapping[int, str] | None = None,
        ignore_index: int = 255,
        unknown_index: int | None = None,
        hssn: bool = False,
        align_corners: bool = False,
        bins: int = 20,
        protocol: str = 'standard',
        intervals: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_bins(bins)
        check_protocol(protocol)
        self.format = BatchFormat.from_arguments(
            hierarchy, classes, hssn, ignore_index, group_labels
        )
        self.hierarchy = self.format.hierarchy
        self.unknown_index = unknown_index
        if unknown_index is not None:
            _check_unknown_index(unknown_index, self.format)
        self.align_corners, self.bins, self.protocol = align_corners, bins, protocol
        self._value_checks = ValueChecks()
        length = HEADER + statistics_length(self.hierarchy.sizes, bins)
        length += 0 if unknown_index is None else UNKNOWN_LENGTH
        self.add_state('counts', torch.zeros(length, dtype=torch.float64), 'sum')
        self._keeps_blocks, self._images_seen = intervals, 0
        if intervals:
            self.add_state('block_counts', self.counts.new_zeros(MOST_BLOCKS, length), 'sum')
            self.add_state('block_sizes', torch.zeros(MOST_BLOCKS, dtype=torch.long), 'sum')
        # A MetricCollection lets metrics share their counts if their states are equal after the
        # first batch. This state keeps those apart that count in different ways.
        arguments = (self.format, align_corners, bins, unknown_index)
        settings = hashlib.sha256(repr(arguments).encode()).digest()
        self.add_state('settings', torch.tensor(list(settings[:8])), 'max')

    def update(self, logits: Tensor, labels: Tensor, blocks: Tensor | None = None) -> None:
        """Add a batch.

        Args:
            logits: (N, K, ...), with any number of trailing dimensions. If they are coarser than
                the labels, they are resized linearly, a few rows at a time.
            labels: (N, ...) class indices, or values of ``group_labels`` or ``unknown_index``.
            blocks: (N,) integers, for ``intervals``. Images with the same number, such as frames
                of one clip, are resampled together. By default, each image has its own number.
        """
        if self._keeps_blocks and getattr(logits, 'ndim', 0) == 2:  # Each row is an image.
            self.format.as_images(logits, labels, self.align_corners, check_values=False)
            logits, labels = logits.unsqueeze(2), labels.view(-1, 1)
        check_values = self._value_checks.are_due(logits)
        images = self._images(logits, labels, check_values)
        rows = self._block_rows(len(images), blocks) if images else None
        for position, image in enumerate(images):
            counts = self._count(*image).to(self.counts.device)
            # Not in place: if a parent module was cast to 16 bits, this restores float64.
            self.counts = self.counts + counts
            if rows is not None:
                row = rows[position : position + 1]
                self.block_counts = self.block_counts.double().index_add_(0, row, counts[None])
                self.block_sizes.index_add_(0, row, torch.ones_like(row))
        self._images_seen += len(images)

    def _images(
        self, logits: Tensor, labels: Tensor, check_values: bool
    ) -> list[tuple[Logits, Tensor]]:
        """Check a batch, and split it. The unknown pixels pass the check as one more group."""
        batch_format = self.format
        if self.unknown_index is not None:
            marker = GroupLabel(self.unknown_index, 'unknown', 1, ())
            batch_format = dataclasses.replace(batch_format, groups=(*batch_format.groups, marker))
        return list(batch_images(batch_format, logits, labels, self.align_corners, check_values))

    def _count(self, logits: Logits, labels: Tensor) -> Tensor:
        ignore_index, groups, unknown = self.format.ignore_index, self.format.groups, None
        if self.unknown_index is not None:
            unknown = labels == self.unknown_index
            labels = labels.masked_fill(unknown, ignore_index)
        return count_image(logits, labels, self.bins, ignore_index, groups, unknown=unknown)

    def _block_rows(self, count: int, blocks: Tensor | None) -> Tensor | None:
        """Return the row of the state that each image of a batch is added to."""
        if not self._keeps_blocks:
            if blocks is not None:
                raise InputError('blocks are for intervals: create the metric with intervals=True')
            return None
        if blocks is None:
            # An image's place in the dataset, if a DistributedSampler deals the images out.
            blocks = torch.arange(self._images_seen, self._images_seen + count, device=self.device)
            if distributed.is_available() and distributed.is_initialized():
                ranks = distributed.get_world_size(self.process_group)
                blocks = blocks * ranks + distributed.get_rank(self.process_group)
        elif (
            not isinstance(blocks, Tensor) or blocks.is_floating_point() or blocks.shape != (count,)
        ):
            raise InputError(
                f'blocks takes a tensor of {count} integers, one for each image, got {blocks!r}'
            )
        return blocks.to(self.device, torch.long) % MOST_BLOCKS

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Add a batch, and return the scores of that batch alone."""
        self._in_forward = True  # torchmetrics resets the state there, and then restores it.
        try:
            return super().forward(*args, **kwargs)
        finally:
            self._in_forward = False

    def reset(self) -> None:
        """Forget all batches."""
        super().reset()
        if not self._in_forward:
            self._images_seen = 0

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
        scores = {
            f'{level}/{name}': found.get(name, math.nan)
            for level, found in levels.items()
            for name in SCORE_NAMES
        }
        if self.unknown_index is not None:
            found = self._unknown_scores(self.counts.double().cpu().numpy())
            keys = [f'{of}/{name}' for of in MEASURES if of != 'norm' for name in UNKNOWN_SCORES]
            scores.update({key: found.get(key, math.nan) for key in keys})
        return {key: torch.tensor(value, device=self.device) for key, value in scores.items()}

    def levels(self) -> dict[str, dict[str, Any]]:
        """Return each level's per-class scores, confusion matrix and reliability bins.

        The result has the form of ``levels`` in ``results.json``. Like ``compute``, this gathers
        the states of all ranks, so call it on every rank.
        """
        with self.sync_context(self.dist_sync_fn, self.process_group, self.sync_on_compute):
            return self._score_levels(self._statistics())

    def intervals(self) -> dict[str, Interval]:
        """Return the 95% interval of each score as (low, high), from a bootstrap over images.

        With too few images or blocks, this warns and returns none. Like ``compute``, it gathers the
        states of all ranks, so call it on every rank.
        """
        if not self._keeps_blocks:
            raise InputError('to get intervals, create the metric with intervals=True')

        def score(counts: np.ndarray) -> dict[str, float]:
            levels = self._score_levels(self._statistics(counts))
            return flat_metrics(levels) | self._unknown_scores(counts)

        with self.sync_context(self.dist_sync_fn, self.process_group, self.sync_on_compute):
            sizes, table = self.block_sizes.cpu().numpy(), self.block_counts.double().cpu().numpy()
        if reason := why_too_few(sizes):
            warnings.warn(f'there are no intervals, because {reason}', stacklevel=2)
            return {}
        scores = score(table.sum(0))
        return Bootstrap.of(table[sizes > 0], sizes[sizes > 0], score).intervals(scores)

    def _unknown_scores(self, counts: np.ndarray) -> dict[str, float]:
        return {} if self.unknown_index is None else unknown_scores(counts[-UNKNOWN_LENGTH:])

    def _statistics(self, counts: np.ndarray | None = None) -> list[LevelStatistics]:
        counts = self.counts.double().cpu().numpy() if counts is None else counts
        if invalid := int(counts[0]):
            raise InputError(
                f'labels had {invalid} values that are neither a class (0 to '
                f'{self.hierarchy.sizes[0] - 1}) nor ignored: change them, or give them a meaning '
                'with ignore_index or group_labels'
            )
        return read_statistics(counts[HEADER:], self.hierarchy.sizes, self.bins)

    def _score_levels(self, statistics: list[LevelStatistics]) -> dict[str, dict[str, Any]]:
        return score_levels(statistics, self.hierarchy, (), self.protocol, self.format.groups)


def _check_unknown_index(value: int, batch_format: BatchFormat) -> None:
    classes = batch_format.hierarchy.sizes[0]
    taken = [batch_format.ignore_index, *(group.value for group in batch_format.groups)]
    if not isinstance(value, int) or not classes <= value < 2**16 or value in taken:
        raise InputError(
            f'unknown_index is {value!r}: give a label value from {classes} to 65535, other than '
            'ignore_index and those of group_labels'
        )
