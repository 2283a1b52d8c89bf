"""Reading the logits and the label out of a segmentor's prediction."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.chunks import Logits, argmax_with_values
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.ops.resizing import Resized


def logits_of(sample: Mapping[str, Any], hierarchy: Hierarchy) -> Logits:
    """``sample`` is a ``SegDataSample`` as a dict."""
    per_node = 'hierarchy' in sample
    if per_node and sample['hierarchy'].ancestors != hierarchy.ancestors:
        raise InputError(
            'an HSSN model is scored under its own tree: give the head and the evaluator '
            "the same hierarchy, and the head the dataset's classes"
        )
    if 'coarse_logits' in sample:
        return Logits(sample['coarse_logits'], hierarchy, per_node)
    values = sample['node_logits' if per_node else 'seg_logits']['data']
    if len(values) == 1:  # MMSegmentation's binary heads store the probability of class 1
        values = torch.cat([1 - values, values]).log()
    return Logits(Resized(values), hierarchy, per_node)


def labels_of(sample: Mapping[str, Any]) -> Tensor:
    """The true classes, (H, W)."""
    if 'gt_sem_seg' not in sample:
        raise InputError('no label was loaded; add LoadAnnotations to the test pipeline')
    labels = sample['gt_sem_seg']['data']
    return labels.squeeze(0) if labels.ndim == 3 else labels


def prediction_of(sample: Mapping[str, Any]) -> Tensor:
    """The predicted classes, (H, W)."""
    if 'pred_sem_seg' in sample:
        return sample['pred_sem_seg']['data'][0].long()
    values, tree = sample['coarse_logits'], sample.get('hierarchy')
    bands = (band for _, band in values.chunks())
    if tree:
        bands = (Logits(values, tree, per_node=True).read(band)[1][0] for band in bands)
    return torch.cat([argmax_with_values(band)[1] for band in bands])
