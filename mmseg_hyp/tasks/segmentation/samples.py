"""Reading the logits and the label out of a segmentor's prediction."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.chunks import Logits, argmax_with_values
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.ops.resizing import Resized


def get_logits(sample: Mapping[str, Any], hierarchy: Hierarchy) -> Logits:
    """Return the logits of a prediction.

    Args:
        sample: A ``SegDataSample``, as a dict.
        hierarchy: The hierarchy to evaluate with.

    Raises:
        InputError: If the sample comes from an HSSN model with a different hierarchy.
    """
    per_node = 'hierarchy' in sample
    if per_node and sample['hierarchy'].ancestors != hierarchy.ancestors:
        raise InputError(
            'an HSSN model is scored under its own tree: give the head and the evaluator '
            "the same hierarchy, and the head the dataset's classes"
        )
    if 'coarse_logits' in sample:
        return Logits(sample['coarse_logits'], hierarchy, per_node, sample.get('coarse_norms'))
    values = sample['node_logits' if per_node else 'seg_logits']['data']
    if len(values) == 1:  # MMSegmentation's binary heads store the probability of class 1
        values = torch.cat([1 - values, values]).log()
    return Logits(Resized(values), hierarchy, per_node)


def get_labels(sample: Mapping[str, Any]) -> Tensor:
    """Return the true class of each pixel of a sample, of shape (H, W)."""
    if 'gt_sem_seg' not in sample:
        raise InputError('no label was loaded; add LoadAnnotations to the test pipeline')
    labels = sample['gt_sem_seg']['data']
    return labels.squeeze(0) if labels.ndim == 3 else labels


def get_unknown(sample: Mapping[str, Any]) -> Tensor:
    """Return the mask (H, W) of a sample's pixels that are of unknown classes."""
    if 'gt_unknown' in sample:
        return sample['gt_unknown']
    return torch.zeros_like(get_labels(sample), dtype=torch.bool)


def get_prediction(sample: Mapping[str, Any], dtype: torch.dtype = torch.int64) -> Tensor:
    """Return the predicted class of each pixel of a sample, of shape (H, W)."""
    if 'pred_sem_seg' in sample:
        return sample['pred_sem_seg']['data'][0].to(dtype)
    values, hierarchy = sample['coarse_logits'], sample.get('hierarchy')
    predictions = []
    for _, scores in values.chunks():
        if hierarchy:  # an HSSN model predicts the leaf with the best path score
            _, level_scores = Logits(values, hierarchy, per_node=True).read(scores)
            scores = level_scores[0]
        _, classes = argmax_with_values(scores, dtype=dtype)
        predictions.append(classes)
    return torch.cat(predictions)
