"""Every score on every level, on a trained model's logits.

The baselines are argmax plus ``IoUMetric``, which score the accuracy of level 0 alone, and the
torchmetrics metrics that give our headline scores.
"""

from collections.abc import Iterator

import torch
from mmseg.evaluation import IoUMetric
from torch import Tensor
from torch.nn import functional
from torchmetrics.classification import MulticlassCalibrationError, MulticlassConfusionMatrix
from torchmetrics.functional.classification import binary_calibration_error

from benchmarks.inputs import tree_of
from benchmarks.logits import load_recording, mosaic
from benchmarks.timing import Case
from mmseg_hyp import HierarchyScores
from mmseg_hyp.hierarchy import level_probabilities
from mmseg_hyp.ops.resizing import Resize, Resized
from mmseg_hyp.tasks.segmentation.metric import HierarchyMetric

_PAPER = (1024, 2048)
#: Dividing the logits by this stands for a domain in which the model is unsure.
_UNSURE = 3


def cases(device: str) -> Iterator[Case]:
    print(f'| *The logits are those of {load_recording()["source"]}.* | | | | |')
    few, many = (0.75, 1.5) if device == 'cpu' else (1.0, None)
    for coarse in (True, False):
        yield scoring_case(device, 19, _PAPER, coarse=coarse, target=few)
        yield scoring_case(device, 19, _PAPER, coarse=coarse, temperature=_UNSURE, target=few)
        yield scoring_case(device, 150, (512, 684), coarse=coarse, target=many)
    yield scoring_case(device, 150, (512, 684), levels=5)
    yield scoring_case(device, 2, (360, 480))
    yield from _against_torchmetrics(device)


def _upsampled(logits: Tensor, size: tuple[int, int]) -> Tensor:
    if logits.shape[1:] == size:
        return logits
    return functional.interpolate(logits[None], size, mode='bilinear')[0]


def scoring_case(
    device: str,
    classes: int,
    size: tuple[int, int],
    levels: int = 2,
    coarse: bool = True,
    temperature: float = 1,
    target: float | None = None,
) -> Case:
    """With ``coarse``, both start from the head's logits and resize them, as in a test."""
    tree, (logits, labels) = tree_of(classes, levels), mosaic(classes, size, device)
    logits = (logits if coarse else _upsampled(logits, size)) / temperature
    sample = {'coarse_logits': Resized(logits, (Resize(size),) * coarse)}
    sample['gt_sem_seg'] = {'data': labels.unsqueeze(0)}
    metric, stock = HierarchyMetric(tree), IoUMetric(prefix='stock')
    metric.dataset_meta = stock.dataset_meta = {'classes': tree.classes}

    def baseline() -> None:
        predicted = _upsampled(logits, size).argmax(dim=0, keepdim=True)
        stock.process({}, [{**sample, 'pred_sem_seg': {'data': predicted}}])

    kind = 'with resizing' if coarse else 'full-size logits'
    kind += f', divided by {temperature:g}' * (temperature != 1)
    name = f'scoring {size[0]}x{size[1]}, {classes} classes, {levels} levels, {kind}'
    return Case(name, lambda: metric.process({}, [sample]), baseline, target)


def _against_torchmetrics(device: str) -> Iterator[Case]:
    tree, (logits, labels) = tree_of(19), mosaic(19, _PAPER, device)
    logits, scores = _upsampled(logits, _PAPER), HierarchyScores(tree).to(device)
    ancestors = torch.tensor(tree.ancestors, device=device)

    def with_torchmetrics(per_class: bool) -> None:
        is_labelled = labels != 255
        leaves, truth = logits[:, is_labelled].softmax(0), labels[is_labelled]
        for level, nodes in zip(
            level_probabilities(leaves, tree), ancestors[:, truth], strict=True
        ):
            batch, settings = (level[None], nodes[None]), {'validate_args': False}
            MulticlassConfusionMatrix(len(level), **settings).to(device).update(*batch)
            calibration = MulticlassCalibrationError(len(level), 20, **settings).to(device)
            calibration.update(*batch)
            calibration.compute()  # It stores every pixel, and does its work here.
            for node in range(len(level) * per_class):
                binary_calibration_error(level[node], (nodes == node).long(), 20, **settings)

    def ours() -> None:
        scores.update(logits[None], labels[None])

    name = '`HierarchyScores` 1024x2048, against torchmetrics'
    yield Case(f'{name} for the headline scores', ours, lambda: with_torchmetrics(True), 0.25)
    yield Case(f'{name} without cwECE', ours, lambda: with_torchmetrics(False))
