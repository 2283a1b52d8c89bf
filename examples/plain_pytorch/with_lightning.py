"""Train an HSSN model with Lightning, and log its scores on every level.

Run it as ``python examples/plain_pytorch/with_lightning.py FOLDER``.
"""

import sys
from collections.abc import Mapping
from pathlib import Path

import lightning
import torch
from common import make_encoder, make_loader
from torch import Tensor, nn

from mmseg_hyp import Hierarchy, HierarchyScores, HSSNLoss


class Segmenter(lightning.LightningModule):
    def __init__(self, tree: Hierarchy) -> None:
        super().__init__()
        self.criterion = HSSNLoss(tree)
        self.scores = HierarchyScores(tree, hssn=True)
        self.encoder = make_encoder(16)
        self.classifier = nn.Conv2d(16, self.criterion.num_outputs, 1)

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.encoder(images))

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, labels = batch
        features = self.encoder(images)
        progress = self.global_step / self.trainer.estimated_stepping_batches
        return self.criterion(self.classifier(features), labels, features, progress)

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        images, labels = batch
        self.scores.update(self(images), labels)

    def on_validation_epoch_end(self) -> None:
        self.log_dict(self.scores.compute())  # This gathers the counts of all ranks.
        self.scores.reset()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


def main(root: Path, epochs: int = 10) -> Mapping[str, float]:
    model = Segmenter(Hierarchy.load(root / 'hierarchy.yaml'))
    trainer = lightning.Trainer(max_epochs=epochs, default_root_dir='work_dirs/lightning')
    validation = make_loader(root, 'val')
    trainer.fit(model, make_loader(root, 'train'), validation)
    return trainer.validate(model, validation, verbose=False)[0]


if __name__ == '__main__':
    print(main(Path(sys.argv[1])))
