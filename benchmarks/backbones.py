"""The DINOv2 recipe with random weights, against the bare backbone and against keeping nothing."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.structures import PixelData
from mmseg.datasets import CityscapesDataset
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample

from benchmarks.inputs import block_labels
from benchmarks.timing import Case
from mmseg_hyp import Predictor
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.engine.feature_cache import FeatureCache
from mmseg_hyp.tasks.segmentation.backbone_config import fill_in_channels
from mmseg_hyp.tasks.segmentation.resolution import WorkingResolution, record_resolution
from mmseg_hyp.tasks.segmentation.scenes import generate_scene

_DINOV2_SMALL = dict(model_type='dinov2', hidden_size=384, num_attention_heads=6, image_size=518)
_FRAME = (360, 480)
_BATCH = 8


def cases(device: str) -> Iterator[Case]:
    config = load_config('camvid/flat_hyp_dinov2.py')
    config.model.backbone.architecture = json.dumps(_DINOV2_SMALL)
    fill_in_channels(config)
    record_resolution(config.model, WorkingResolution.of('resize', _FRAME[0]))
    model = MODELS.build(config.model).to(device)
    with tempfile.TemporaryDirectory() as folder:
        yield _step(model, Path(folder), device)
        meta = {'cfg': config.pretty_text, 'dataset_meta': CityscapesDataset.METAINFO}
        torch.save({'meta': meta, 'state_dict': model.state_dict()}, f'{folder}/model.pth')
        predictor = Predictor(f'{folder}/model.pth', device)
    for size in (_FRAME, (3000, 4000)):
        yield _prediction(predictor, size, device)


def _step(model: Any, folder: Path, device: str) -> Case:
    images = torch.randn(_BATCH, 3, *_FRAME, device=device)
    labels = (PixelData(data=block_labels(19, _FRAME, device)[None]) for _ in images)
    samples = [SegDataSample(gt_sem_seg=each, metainfo={'img_shape': _FRAME}) for each in labels]

    def step(cache: FeatureCache | None) -> None:
        model.backbone.cache = cache
        model.loss(images, samples)['decode.loss_ce'].backward()

    cache = FeatureCache(model.backbone, folder, 10**9)
    step(cache)
    name = f'DINOv2-S, a step on {_BATCH} cached frames, against computing their features'
    return Case(name, lambda: step(cache), lambda: step(None))


def _prediction(predictor: Predictor, size: tuple[int, int], device: str) -> Case:
    """The baseline is the library's model alone, on an input that is resized already."""
    image = np.asarray(generate_scene(0)[0].resize(size[::-1]))
    backbone = predictor.model.backbone
    pixels = torch.randn(1, 3, *backbone.input_size(_FRAME), device=device)
    name = f'DINOv2-S, `Predictor` on {size[0]}x{size[1]}, against the backbone alone'
    return Case(name, lambda: predictor(image).labels, lambda: backbone.model(pixels))
