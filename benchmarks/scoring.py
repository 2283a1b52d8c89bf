"""Every measure on every level, against argmax plus ``IoUMetric`` on level 0 alone."""

from collections.abc import Iterator

import torch
from mmseg.evaluation import IoUMetric
from torch.nn import functional

from benchmarks.inputs import block_labels, tree_of
from benchmarks.timing import Case
from mmseg_hyp.ops.resizing import Resize, Resized
from mmseg_hyp.tasks.segmentation.metric import HierarchyMetric


def cases(device: str) -> Iterator[Case]:
    yield scoring_case(device, 19, (1024, 2048), target=0.5)
    yield scoring_case(device, 19, (1024, 2048), trained=False, target=0.5)
    yield scoring_case(device, 2, (361, 479))
    yield scoring_case(device, 150, (512, 683), levels=5)
    yield scoring_case(device, 19, (1024, 2048), stride=4, target=0.5)
    yield scoring_case(device, 150, (3000, 4000), stride=4)


def scoring_case(
    device: str,
    classes: int,
    size: tuple[int, int],
    levels: int = 2,
    stride: int = 1,
    trained: bool = True,
    target: float | None = None,
) -> Case:
    """A trained model's logits mostly agree with the labels. With a ``stride``, both resize too."""
    tree, labels = tree_of(classes, levels), block_labels(classes, size, device).unsqueeze(0)
    coarse = labels[:, ::stride, ::stride]
    logits = 2 * torch.randn(classes, *coarse.shape[1:], device=device)
    if trained:
        logits.scatter_(0, coarse % 255, 12.0)
    sample = {'coarse_logits': Resized(logits, (Resize(size),) * (stride > 1))}
    sample['gt_sem_seg'] = {'data': labels}
    metric, stock = HierarchyMetric(tree), IoUMetric(prefix='stock')
    metric.dataset_meta = stock.dataset_meta = {'classes': tree.classes}

    def baseline() -> None:
        full = (
            functional.interpolate(logits[None], size, mode='bilinear')[0] if stride > 1 else logits
        )
        stock.process({}, [{**sample, 'pred_sem_seg': {'data': full.argmax(dim=0, keepdim=True)}}])

    kind = (
        ('confident' if trained else 'random') + ' logits' + f' at stride {stride}' * (stride > 1)
    )
    name = f'scoring {size[0]}x{size[1]}, {classes} classes, {levels} levels, {kind}'
    return Case(name, lambda: metric.process({}, [sample]), baseline, target)
