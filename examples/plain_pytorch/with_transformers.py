"""Give a SegFormer from ``transformers`` a hyperbolic classifier, train it, and write its report.

Run it as ``python examples/plain_pytorch/with_transformers.py FOLDER``. It downloads MiT-B0.
"""

import sys
from pathlib import Path

import torch
from common import make_loader
from transformers import SegformerForSemanticSegmentation

from mmseg_hyp import (
    GroupCrossEntropy,
    GyroplaneClassifier,
    Hierarchy,
    evaluate,
    with_gyroplane_optimizers,
)

MEAN = torch.tensor([123.675, 116.28, 103.53]).view(3, 1, 1)
STD = torch.tensor([58.395, 57.12, 57.375]).view(3, 1, 1)


def main(root: Path, epochs: int = 2, pretrained: str = 'nvidia/mit-b0') -> dict[str, float]:
    tree = Hierarchy.load(root / 'hierarchy.yaml')
    model = SegformerForSemanticSegmentation.from_pretrained(pretrained)
    channels = model.config.decoder_hidden_size
    model.decode_head.classifier = GyroplaneClassifier(channels, len(tree.classes))

    def predict(images: torch.Tensor) -> torch.Tensor:
        return model((images - MEAN) / STD).logits

    optimizer = with_gyroplane_optimizers(torch.optim.AdamW(model.parameters(), lr=1e-3), model)
    criterion, loader = GroupCrossEntropy(tree), make_loader(root, 'train')
    model.train()
    for _ in range(epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            criterion(predict(images), labels).backward()
            optimizer.step()

    model.eval()  # `evaluate` does this only for a module that it is given.
    results = evaluate(predict, [f'own={root}'], work_dir='work_dirs/segformer', name='SegFormer')
    return results['domains']['own']['metrics']


if __name__ == '__main__':
    print(main(Path(sys.argv[1])))
