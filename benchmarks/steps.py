"""A training step of Flat-Hyp, against one of MMSegmentation's Euclidean config.

Both sides get the same precision and memory format, except in the case that compares the defaults.
MMSegmentation's default is float32, which on a recent GPU means TF32 convolutions.
"""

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
from mmseg_hyp.engine.amp import CpuAmpOptimWrapper
from mmseg_hyp.engine.speed import mixed_precision, put_channels_last
from mmseg_hyp.ops.precision import without_tf32
from mmseg_hyp.tasks.segmentation.models.chunked_loss import use_chunked_loss

Shape = tuple[int, int, int]


def cases(device: str) -> Iterator[Case]:
    torch.backends.cudnn.benchmark = True
    shapes = [(2, 256, 512)] if device == 'cpu' else [(2, 512, 1024), (8, 512, 1024)]
    for network in ('deeplabv3plus_r101', 'ocrnet_hr48'):
        for shape in shapes:
            name = f'training step, {network}, {"x".join(map(str, shape))}'
            target = None if device == 'cpu' else 1 / 1.2
            stock = stock_step(network, False, shape, device)
            if shape[0] == 2:
                steps = (our_step(network, False, shape, device), stock)
                yield Case(f'{name}, float32', *map(without_tf32(), steps), target)
            if mixed_precision() is not None:
                ours = our_step(network, True, shape, device)
                yield Case(f'{name}, the defaults of each', ours, stock, 0.5)
                stock = stock_step(network, True, shape, device)
                yield Case(f'{name}, mixed precision', ours, stock, target)


def our_step(network: str, amp: bool, shape: Shape, device: str) -> Callable[[], Any]:
    config = load_config(f'configs/flat_hyp_{network}.py')
    set_precision(config, amp)
    model = _build(config, shape, device)
    use_chunked_loss(model)
    if amp:
        put_channels_last(model)
    return _step(model, config, shape)


def stock_step(network: str, amp: bool, shape: Shape, device: str) -> Callable[[], Any]:
    config = stock_config(network)
    set_precision(config, amp)
    model = _build(config, shape, device)
    if amp:
        model.to(memory_format=torch.channels_last)
        if device == 'cpu':
            config.optim_wrapper.type = CpuAmpOptimWrapper.__name__
    return _step(model, config, shape)


def _build(config: Config, shape: Shape, device: str) -> Any:
    config.model.data_preprocessor.size = shape[1:]
    return revert_sync_batchnorm(MODELS.build(config.model)).to(device)


def _step(model: Any, config: Config, shape: Shape) -> Callable[[], Any]:
    wrapper = build_optim_wrapper(model, config.optim_wrapper)
    images = list(torch.randint(256, (shape[0], 3, *shape[1:]), dtype=torch.uint8))
    labels = [block_labels(19, shape[1:], 'cpu')[None] for _ in images]

    def step() -> Any:
        samples = [SegDataSample(gt_sem_seg=PixelData(data=label)) for label in labels]
        return model.train_step({'inputs': images, 'data_samples': samples}, wrapper)

    return step
