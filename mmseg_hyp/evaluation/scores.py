"""Compute scores from summed statistics. ``docs/evaluation.md`` defines them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.protocols import check_protocol
from mmseg_hyp.evaluation.ranking import detection_scores, risk_coverage_area
from mmseg_hyp.evaluation.statistics import LevelStatistics
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.hierarchy.group_labels import GroupLabels, node_table

#: The scores for finding errors that a level has only if it has both errors and hits.
_DETECTION = ('AUROC', 'AUPR', 'FPR95')
#: The scores that depend on confidences.
_CALIBRATION = ('ECE', 'cwECE', 'cwECE_top1', 'NLL', 'Brier', *_DETECTION, 'AURC')
#: The scores of each level. NLL is in nats, and the others are in percent.
SCORE_NAMES = ('mIoU', 'mAcc', 'aAcc', *_CALIBRATION)
#: Each mean over classes, and the per-class score that it averages.
_MEANS = {'mIoU': 'IoU', 'mAcc': 'Acc', 'cwECE': 'cwECE', 'cwECE_top1': 'cwECE_top1'}


def score_levels(
    statistics: Sequence[LevelStatistics],
    hierarchy: Hierarchy,
    unlabelled: Collection[str] = (),
    protocol: str = 'standard',
    groups: GroupLabels = (),
) -> dict[str, dict[str, Any]]:
    """Compute the scores of every level of a hierarchy.

    Args:
        statistics: The statistics of each level, summed over all images.
        hierarchy: The tree that the statistics were counted with.
        unlabelled: The classes that the dataset's labels cannot contain.
        protocol: ``'standard'``, or ``'paper'`` for the averaging rules of the authors' code.
        groups: The groups that the dataset's labels can contain.

    Returns:
        A dictionary for each of ``'L0'``, ``'L1'``, ... that has labels. It holds plain lists and
        numbers under ``metrics``, ``classes``, ``parents`` (below the top level),
        ``classes_in_mean``, ``per_class`` (``None`` for a class left out of the mean),
        ``confusion`` and ``reliability``.
    """
    check_protocol(protocol)
    if not statistics[-1].confusion.any():
        raise InputError(
            'every pixel is ignored, so there is nothing to score: use a labelled split'
        )
    leaves = [leaf for leaf, name in enumerate(hierarchy.classes) if name not in unlabelled]
    values = [*leaves, *(group.value for group in groups)]
    possible_nodes = node_table(hierarchy, torch.device('cpu'), groups).numpy()[:, values]
    levels = {}
    for level in labelled_levels(statistics, hierarchy):
        counts = statistics[level]
        labelled = np.isin(range(hierarchy.sizes[level]), possible_nodes[level])
        levels[f'L{level}'] = entry = {
            'classes': list(hierarchy.levels[level]),
            **_score_level(counts, labelled, protocol),
        }
        entry['classes_in_mean'] = {
            mean: [
                node
                for node, score in zip(entry['classes'], entry['per_class'][name], strict=True)
                if score is not None
            ]
            for mean, name in _MEANS.items()
        }
        if level < len(hierarchy.parents):
            entry['parents'] = [
                hierarchy.levels[level + 1][parent] for parent in hierarchy.parents[level]
            ]
    return levels


def labelled_levels(statistics: Sequence[LevelStatistics], hierarchy: Hierarchy) -> list[int]:
    """Return the levels that the labels reach, lowest first.

    A dataset whose masks name only groups has no Level 0. That holds even if one of its groups has
    a single class, such as the sky: the level's scores would be about that class alone.
    """
    pixels = [counts.confusion.sum(1) for counts in statistics]
    levels = []
    for level, parents in enumerate(hierarchy.parents):
        has_siblings = np.bincount(parents)[list(parents)] > 1
        if pixels[level].sum() == pixels[-1].sum() or pixels[level][has_siblings].any():
            levels.append(level)
    top = len(pixels) - 1
    return list(range(min(levels, default=top), top + 1))


def without_calibration(levels: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Copy the result of :func:`score_levels` without the entries that depend on confidences."""
    kept = {}
    for name, level in levels.items():
        kept[name] = {key: value for key, value in level.items() if key != 'reliability'}
        for key in ('metrics', 'per_class', 'classes_in_mean'):
            scores = level[key].items()
            kept[name][key] = {score: value for score, value in scores if score not in _CALIBRATION}
    return kept


def flat_metrics(levels: Mapping[str, Mapping[str, Any]]) -> dict[str, float]:
    """Flatten the metrics of :func:`score_levels` into keys such as ``'L0/mIoU'``."""
    return {
        f'{name}/{measure}': value
        for name, level in levels.items()
        for measure, value in level['metrics'].items()
    }


def _score_level(counts: LevelStatistics, labelled: np.ndarray, protocol: str) -> dict[str, Any]:
    """Score one level. The mask ``labelled`` (K,) marks the nodes that the labels can contain."""
    hits, truth = counts.confusion.diagonal(), counts.confusion.sum(1)
    union = truth + counts.confusion.sum(0) - hits
    total = truth.sum()
    top_gaps = counts.top_hits - counts.top_confidence
    class_gaps = counts.class_hits - counts.class_confidence
    scores = {
        'IoU': hits / union.clip(1),
        'Acc': hits / truth.clip(1),
        'cwECE': np.abs(class_gaps).sum(1) / total,
        'cwECE_top1': np.abs(top_gaps).sum(1) / truth.clip(1),
    }
    in_mean = {
        'IoU': labelled & (union > 0),
        'Acc': truth > 0,
        'cwECE': labelled,
        'cwECE_top1': truth > 0,
    }
    if protocol == 'paper':
        in_mean.update(IoU=hits > 0, Acc=hits > 0, cwECE_top1=np.ones_like(labelled))

    means = {
        mean: 100 * scores[name][in_mean[name]].sum() / max(in_mean[name].sum(), 1)
        for mean, name in _MEANS.items()
    }
    metrics = {
        'aAcc': 100 * hits.sum() / total,
        'ECE': 100 * np.abs(top_gaps.sum(0)).sum() / total,
        **means,
        **_uncertainty_scores(counts),
    }
    per_class = {
        name: [
            float(100 * value) if keep else None
            for value, keep in zip(values, in_mean[name], strict=True)
        ]
        for name, values in scores.items()
    }
    return {
        'metrics': {name: float(metrics[name]) for name in SCORE_NAMES if name in metrics},
        'per_class': {'pixels': truth.tolist(), **per_class},
        'confusion': counts.confusion.tolist(),
        'reliability': {
            'pixels': counts.top_pixels.sum(0).tolist(),
            'hits': counts.top_hits.sum(0).tolist(),
            'confidence_sum': counts.top_confidence.sum(0).tolist(),
        },
    }


def _uncertainty_scores(counts: LevelStatistics) -> dict[str, float]:
    """Return the proper scoring rules, and how well a low confidence finds the errors."""
    errors, hits = counts.ranked
    nll, brier = counts.losses.clip(0) / counts.ranked.sum()
    scores = {'NLL': nll, 'Brier': 100 * brier, 'AURC': risk_coverage_area(hits, errors)}
    if detection := detection_scores(hits, errors):
        scores.update(zip(_DETECTION, detection, strict=True))
    return scores
