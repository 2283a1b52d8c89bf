"""Train a hyperbolic classifier in a bare loop, calibrate it, and write its report.

Run it as ``python examples/plain_pytorch/bare_loop.py FOLDER``.
"""

import sys
from pathlib import Path

import torch
from common import make_encoder, make_loader

from mmseg_hyp import (
    Calibrator,
    GroupCrossEntropy,
    GyroplaneClassifier,
    Hierarchy,
    corrupt,
    evaluate,
    with_gyroplane_optimizers,
)


def main(root: Path, epochs: int = 10) -> dict[str, float]:
    tree = Hierarchy.load(root / 'hierarchy.yaml')
    model = torch.nn.Sequential(make_encoder(16), GyroplaneClassifier(16, len(tree.classes)))
    optimizer = with_gyroplane_optimizers(torch.optim.AdamW(model.parameters(), lr=5e-3), model)
    criterion, loader = GroupCrossEntropy(tree), make_loader(root, 'train')
    for _ in range(epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            criterion(model(images), labels).backward()  # The logits are coarser than the labels.
            optimizer.step()

    model.eval().requires_grad_(False)
    calibrator = Calibrator(tree, accuracy=95)
    for images, labels in make_loader(root, 'val'):
        calibrator.update(model(images), labels)
        calibrator.update(model(corrupt(images)), labels, corrupted=True)
    calibrator.fit().save('work_dirs/bare_loop/calibration.json')

    def calibrated(images: torch.Tensor) -> torch.Tensor:
        return calibrator.scale(model(images))

    results = evaluate(calibrated, [f'own={root}'], work_dir='work_dirs/bare_loop')
    return results['domains']['own']['metrics']


if __name__ == '__main__':
    print(main(Path(sys.argv[1])))
