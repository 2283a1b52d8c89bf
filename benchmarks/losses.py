"""Resizing, loss and accuracy, forward plus backward, against the stock ``loss_by_feat``."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from mmengine.structures import PixelData
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample

from benchmarks.inputs import block_labels, tree_of
from benchmarks.timing import Case
from mmseg_hyp.tasks.segmentation.models.chunked_loss import use_chunked_loss


def cases(device: str) -> Iterator[Case]:
    yield loss_case(device, 19, (512, 1024), target=0.5, memory_target=0.5)
    yield loss_case(device, 2, (361, 479))
    yield loss_case(device, 150, (257, 343))
    yield loss_case(device, 19, (512, 1024), levels=2, target=1.5)
    yield loss_case(device, 150, (257, 343), levels=5)
    if device != 'cpu':
        yield loss_case(device, 19, (512, 1024), batch=8)
        yield loss_case(device, 19, (512, 1024), levels=2, batch=8)


def loss_case(
    device: str,
    classes: int,
    size: tuple[int, int],
    levels: int = 0,
    batch: int = 2,
    **targets: float,
) -> Case:
    """With ``levels``, ours is HSSN's loss, without its triplet term on the backbone's features."""
    settings: dict[str, Any] = dict(in_channels=8, channels=8, num_classes=classes)
    stock = MODELS.build(dict(settings, type='FCNHead'))
    if levels:
        tree = tree_of(classes, levels)
        hssn = dict(type='HSSNHead', base='FCNHead', hierarchy=tree, classes=tree.classes)
        head = MODELS.build({**settings, **hssn})
    else:
        head = MODELS.build(dict(settings, type='FCNHead'))
        use_chunked_loss(head)
    labels = [block_labels(classes, size, device)[None] for _ in range(batch)]
    samples = [SegDataSample(gt_sem_seg=PixelData(data=label)) for label in labels]

    def step(owner: BaseDecodeHead) -> Callable[[], None]:
        shape = (batch, owner.out_channels, size[0] // 4, size[1] // 4)
        logits = torch.randn(shape, device=device, requires_grad=True)
        return lambda: sum(
            value for key, value in owner.loss_by_feat(logits, samples).items() if 'loss' in key
        ).backward()

    kind = f'HSSN loss, {levels} levels,' if levels else 'resizing, loss and accuracy'
    name = f'{kind} {batch}x{classes}x{size[0]}x{size[1]}'
    return Case(name, step(head), step(stock), **targets)
