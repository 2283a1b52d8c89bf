"""The data and the small network that the examples share. Put your own in their place."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader


def make_loader(root: Path, split: str) -> DataLoader:
    """Read a folder as in ``docs/tutorial.md``, whose images all have one size.

    The batches hold RGB images (N, 3, H, W) from 0 to 255, and class ids (N, H, W).
    """
    pairs: list[tuple[Tensor, Tensor]] = []
    for path in sorted((root / 'images' / split).iterdir()):
        image = torch.from_numpy(np.array(Image.open(path).convert('RGB')))
        mask = torch.from_numpy(np.array(Image.open(root / 'masks' / split / f'{path.stem}.png')))
        pairs.append((image.permute(2, 0, 1).float(), mask.long()))
    return DataLoader(pairs, batch_size=4, shuffle=split == 'train')


def make_encoder(channels: int) -> nn.Module:
    """Return a network that maps those images to features at a quarter of their size."""
    return nn.Sequential(
        nn.Conv2d(3, channels, 3, stride=2, padding=1),
        nn.GroupNorm(1, channels),
        nn.ReLU(),
        nn.Conv2d(channels, channels, 3, stride=2, padding=1),
        nn.GroupNorm(1, channels),
        nn.ReLU(),
    )
