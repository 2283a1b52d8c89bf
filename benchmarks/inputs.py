"""Synthetic inputs of any size, and MMSegmentation's own configs."""

from pathlib import Path

import mmseg
import torch
from mmengine import Config
from torch import Tensor
from torch.nn import functional

from mmseg_hyp.hierarchy import Hierarchy

STOCK = Path(mmseg.__file__).parent / '.mim'


def stock_config(network: str) -> Config:
    family, name = network.partition('_')[0], network.replace('r101', 'r101-d8')
    return Config.fromfile(STOCK / f'configs/{family}/{name}_4xb2-80k_cityscapes-512x1024.py')


def tree_of(classes: int, levels: int = 2) -> Hierarchy:
    """Return Cityscapes' tree if it fits, or else one with three children in each group."""
    if (classes, levels) == (19, 2):
        return Hierarchy.load('cityscapes')
    return Hierarchy(
        tuple(
            tuple(f'node {level} {leaf // 3**level}' for level in reversed(range(levels)))
            for leaf in range(classes)
        )
    )


def block_labels(classes: int, size: tuple[int, int], device: str) -> Tensor:
    """Return labels (H, W) in blocks, of which a tenth are ignored."""
    blocks = torch.randint(classes, (1, 1, 16, 32), device=device).float()
    blocks[torch.rand_like(blocks) < 0.1] = 255
    return functional.interpolate(blocks, size)[0, 0].long()
