"""The interfaces for plain PyTorch, against what a user would write, on small and large inputs."""

import io
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional
from torchmetrics.classification import MulticlassJaccardIndex

from benchmarks.inputs import block_labels, tree_of
from benchmarks.logits import mosaic
from benchmarks.timing import Case
from mmseg_hyp import Calibrator, GroupCrossEntropy, evaluate
from mmseg_hyp.data.corruptions import NAMES, Corruption
from mmseg_hyp.tasks.segmentation.scenes import generate_scene

_SIZES = ((360, 480), (1024, 2048))
_IGNORED = 255


def cases(device: str) -> Iterator[Case]:
    for size in _SIZES:
        yield _group_loss(device, size)
    yield _calibrator(device, (120, 160), 10)
    yield _calibrator(device, _SIZES[0], 20)
    for size, count in zip(_SIZES, (100, 20), strict=True):
        with tempfile.TemporaryDirectory() as folder:
            yield _evaluate(device, size, count, Path(folder))
    for size in _SIZES:
        yield _corruptions(size)


def _group_loss(device: str, size: tuple[int, int]) -> Case:
    """The baseline ignores the pixels that have a group's label."""
    labels = torch.stack([block_labels(20, size, device) for _ in range(2)])
    classes = labels.masked_fill(labels == 19, _IGNORED)
    logits = torch.randn(2, 19, size[0] // 4, size[1] // 4, device=device, requires_grad=True)
    loss = GroupCrossEntropy('cityscapes', group_labels={19: 'vehicle'}).to(device)

    def plain() -> None:
        resized = functional.interpolate(logits, size, mode='bilinear')
        functional.cross_entropy(resized, classes, ignore_index=_IGNORED).backward()

    name = f'`GroupCrossEntropy` 2x19x{size[0]}x{size[1]}, against resizing and `cross_entropy`'
    return Case(name, lambda: loss(logits, labels).backward(), plain)


def _calibrator(device: str, size: tuple[int, int], count: int) -> Case:
    """The baseline fits only a temperature, on all pixels. Ours also fits back-off."""
    logits, labels = mosaic(19, (count * size[0], size[1]), device)
    logits, labels = logits.unflatten(1, (count, -1)).movedim(1, 0), labels.view(count, *size)

    def ours() -> None:
        calibrator = Calibrator('cityscapes', accuracy=90)
        for image, label in zip(logits.split(1), labels.split(1), strict=True):
            calibrator.update(image, label)
        calibrator.fit()

    def with_lbfgs() -> None:
        resized = functional.interpolate(logits, size, mode='bilinear')
        temperature = torch.ones((), device=device, requires_grad=True)
        optimizer = torch.optim.LBFGS([temperature], tolerance_change=1e-6)

        def closure() -> torch.Tensor:
            optimizer.zero_grad()
            loss = functional.cross_entropy(resized / temperature, labels, ignore_index=_IGNORED)
            loss.backward()
            return loss

        optimizer.step(closure)

    name = f'`Calibrator`, {count} images of {size[0]}x{size[1]}, against L-BFGS'
    return Case(name, ours, with_lbfgs)


def _evaluate(device: str, size: tuple[int, int], count: int, root: Path) -> Case:
    """The model costs nothing. The baseline decodes, resizes and computes the mIoU of Level 0."""
    logits, labels = mosaic(19, size, device)
    picture = generate_scene(0)[0].resize(size[::-1])
    for kind in ('images', 'masks'):
        (root / kind).mkdir()
    for number in range(count):
        picture.save(root / f'images/{number}.jpg')
        Image.fromarray(labels.byte().cpu().numpy()).save(root / f'masks/{number}.png')
    tree_of(19).save(root / 'hierarchy.yaml')

    def loop() -> None:
        metric = MulticlassJaccardIndex(19, ignore_index=_IGNORED, validate_args=False).to(device)
        for number in range(count):
            torch.from_numpy(np.array(Image.open(root / f'images/{number}.jpg'))).to(device).float()
            label = torch.from_numpy(np.array(Image.open(root / f'masks/{number}.png')))
            resized = functional.interpolate(logits[None], size, mode='bilinear')
            metric.update(resized[0].argmax(0), label.to(device).long())
        metric.compute()

    def ours() -> None:
        evaluate(lambda images: logits[None], [f'own={root}'], device=device)

    name = f'`evaluate`, {count} images of {size[0]}x{size[1]}, against a loop with torchmetrics'
    return Case(name, ours, loop)


def _corruptions(size: tuple[int, int]) -> Case:
    """Stored corrupted copies would have to be decoded instead."""
    picture, file = generate_scene(0)[0].resize(size[::-1]), io.BytesIO()
    picture.save(file, 'PNG')
    pixels, corruptions = np.asarray(picture), [Corruption(name, 3) for name in NAMES]
    return Case(
        f'all {len(NAMES)} corruptions of {size[0]}x{size[1]}, against decoding as many PNG files',
        lambda: [corruption(pixels) for corruption in corruptions],
        lambda: [Image.open(file).load() for _ in corruptions],
    )
