"""A training step of Flat-Hyp as shipped, against MMSegmentation's Euclidean config as shipped."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from mmengine import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.optim import build_optim_wrapper
from mmengine.structures import PixelData
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample

from benchmarks.inputs import block_labels, stock_config
from benchmarks.timing import Case
from mmseg_hyp.config.final import set_precision
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.engine.speed import put_channels_last
from mmseg_hyp.tasks.segmentation.models.chunked_loss import use_chunked_loss


def cases(device: str) -> Iterator[Case]:
    size = (256, 512) if device == 'cpu' else (512, 1024)
    for network in ('deeplabv3plus_r101', 'ocrnet_hr48'):
        config = load_config(f'configs/flat_hyp_{network}.py')
        set_precision(config, None)
        steps = (_step(config, size, device), _step(stock_config(network), size, device))
        yield Case(f'training step, {network}, 2x{size[0]}x{size[1]}', *steps, 0.5)


def _step(config: Config, size: tuple[int, int], device: str) -> Callable[[], Any]:
    torch.backends.cudnn.benchmark = True
    config.model.data_preprocessor.size = size
    model = revert_sync_batchnorm(MODELS.build(config.model)).to(device)
    if 'chunked_loss' in config.default_hooks:
        use_chunked_loss(model)
    if config.optim_wrapper.type == 'AmpOptimWrapper':
        put_channels_last(model)
    wrapper = build_optim_wrapper(model, config.optim_wrapper)
    images = torch.randint(256, (2, 3, *size), dtype=torch.uint8)

    def step() -> Any:
        labels = (PixelData(data=block_labels(19, size, 'cpu')[None]) for _ in images)
        samples = [SegDataSample(gt_sem_seg=label) for label in labels]
        return model.train_step({'inputs': list(images), 'data_samples': samples}, wrapper)

    return step
