"""Every measure on both levels, against argmax plus ``IoUMetric`` on level 0 alone."""

from collections.abc import Iterator

import torch
from mmseg.evaluation import IoUMetric
from torch.nn import functional

from benchmarks.timing import Case
from mmseg_hyp.evaluation import HierarchyMetric
from mmseg_hyp.hierarchy import Hierarchy


def cases(device: str) -> Iterator[Case]:
    cityscapes = Hierarchy.load('cityscapes')
    wide = Hierarchy(tuple((f'group {leaf % 15}', f'class {leaf}') for leaf in range(150)))
    yield _case(device, cityscapes, (1024, 2048), trained=True, target=0.75)
    yield _case(device, cityscapes, (1024, 2048), trained=False, target=0.75)
    yield _case(device, cityscapes, (361, 479), trained=True)
    yield _case(device, wide, (512, 683), trained=True)


def _case(
    device: str, tree: Hierarchy, size: tuple[int, int], trained: bool, target: float | None = None
) -> Case:
    """Labels are blocks, a tenth of them void; a trained model's logits mostly agree with them."""
    classes = len(tree.classes)
    blocks = torch.randint(classes, (1, 1, 16, 32), device=device).float()
    void = functional.interpolate(torch.rand_like(blocks), size)[0] < 0.1
    labels = functional.interpolate(blocks, size)[0].long()
    logits = 2 * torch.randn(classes, *size, device=device)
    if trained:
        logits.scatter_(0, labels, 10.0)
    sample = {'seg_logits': {'data': logits}, 'gt_sem_seg': {'data': labels.masked_fill(void, 255)}}

    metric, stock = HierarchyMetric(tree), IoUMetric(prefix='stock')
    metric.dataset_meta = stock.dataset_meta = {'classes': tree.classes}

    def baseline() -> None:
        prediction = {'data': logits.argmax(dim=0, keepdim=True)}
        stock.process({}, [{**sample, 'pred_sem_seg': prediction}])

    kind = 'confident' if trained else 'random'
    name = f'scoring {size[0]}x{size[1]}, {classes} classes, {kind} logits'
    return Case(name, lambda: metric.process({}, [sample]), baseline, target)
