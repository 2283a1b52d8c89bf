"""Record a trained model's logits and labels, for the scoring benchmarks.

The time that scoring takes depends on how confident a model is, so drawn logits would mislead.
Without a recording, the benchmarks train the demo's model and record that.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import torch
from mmengine.dataset import pseudo_collate
from mmengine.registry import init_default_scope
from mmseg.registry import DATASETS
from torch import Tensor
from torch.nn import functional

from mmseg_hyp import Predictor
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.workflows.demo import run_demo

RECORDING = Path('work_dirs/benchmarks/logits.pt')
#: The logits are kept at this fraction of the labels' size, as most heads give them.
STRIDE = 4
_IMAGES = 15
_IGNORED = 255


def record(config: str, checkpoint: str, data_root: str) -> None:
    """Save the logits of images that are spread evenly over the config's test set."""
    init_default_scope('mmseg')
    predictor = Predictor(checkpoint)
    dataset = DATASETS.build(dict(load_config(config).test_dataloader.dataset, data_root=data_root))
    logits, labels = [], []
    for index in torch.linspace(0, len(dataset) - 1, _IMAGES).long().tolist():
        (sample,) = predictor.predict_batch(pseudo_collate([dataset[index]]))
        height, width = (side // STRIDE for side in sample.gt_sem_seg.shape)
        coarse = sample.coarse_logits.coarse.unsqueeze(0)
        logits.append(functional.interpolate(coarse, (height, width), mode='bilinear')[0].cpu())
        labels.append(sample.gt_sem_seg.data[0, : STRIDE * height, : STRIDE * width].byte().cpu())
    RECORDING.parent.mkdir(parents=True, exist_ok=True)
    source = f'{Path(config).stem} on {Path(data_root).name}'
    recording = {'logits': torch.stack(logits), 'labels': torch.stack(labels), 'source': source}
    torch.save(recording, RECORDING)


def load_recording() -> dict:
    if not RECORDING.is_file():
        with tempfile.TemporaryDirectory() as folder:
            run_demo(Path(folder))
            record('synthetic/flat_hyp_tiny.py', folder, f'{folder}/synthetic/clear')
    return torch.load(RECORDING)


def mosaic(classes: int, size: tuple[int, int], device: str) -> tuple[Tensor, Tensor]:
    """Tile the recorded images, and return logits (K, H / 4, W / 4) and labels (H, W)."""
    recording = load_recording()
    images = itertools.cycle(zip(recording['logits'], recording['labels'].long(), strict=True))
    height, width = recording['labels'].shape[1:]
    logit_rows, label_rows = [], []
    for _ in range(0, size[0], height):
        tiles = [_with_classes(*next(images), classes) for _ in range(0, size[1], width)]
        logit_rows.append(torch.cat([logits for logits, _ in tiles], 2))
        label_rows.append(torch.cat([labels for _, labels in tiles], 1))
    logits = torch.cat(logit_rows, 1)[:, : size[0] // STRIDE, : size[1] // STRIDE]
    labels = torch.cat(label_rows)[: size[0], : size[1]]
    return logits.contiguous().to(device), labels.contiguous().to(device)


def _with_classes(logits: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Change the number of classes. Added ones are as improbable as the image's rarest class."""
    if classes <= len(logits):
        return logits[:classes], labels.masked_fill(labels >= classes, _IGNORED)
    places = torch.randperm(classes)[: len(logits)]
    rarest = logits[logits.mean((1, 2)).argmin()]
    widened = rarest.repeat(classes, 1, 1).index_copy_(0, places, logits)
    return widened, places[labels % _IGNORED].masked_fill(labels == _IGNORED, _IGNORED)


if __name__ == '__main__':
    parser = argparse.ArgumentParser(prog='python -m benchmarks.logits', description=__doc__)
    parser.add_argument('config')
    parser.add_argument('checkpoint')
    parser.add_argument('--data-root', required=True)
    record(**vars(parser.parse_args()))
