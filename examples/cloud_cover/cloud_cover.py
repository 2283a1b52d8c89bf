"""A small task that lives outside the package: how much of the sky is covered by cloud?

It has everything that ``train``, ``test``, ``report``, ``infer`` and ``export`` need.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from mmengine.model import BaseModel
from mmseg.registry import DATASETS, METRICS, MODELS
from torch import Tensor, nn
from torch.utils.data import Dataset

from mmseg_hyp.engine.inference import TrainedModel
from mmseg_hyp.engine.streaming_metric import StreamingMetric
from mmseg_hyp.reporting.prediction import Prediction
from mmseg_hyp.task import OnnxModel, Score, Task, register_task


@DATASETS.register_module()
class Skies(Dataset[dict[str, Any]]):
    """Blue images of 32 x 32 pixels whose first rows are white."""

    def __init__(self, count: int, seed: int = 0) -> None:
        self.cloudy_rows = np.random.default_rng(seed).integers(0, 33, count)
        self.seed = seed
        self.metainfo: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.cloudy_rows)

    def get_data_info(self, index: int) -> dict[str, Any]:
        """Name an image. A test needs that for its intervals."""
        return {'img_path': f'sky_{self.seed}_{index}'}

    def __getitem__(self, index: int) -> dict[str, Any]:
        image = torch.tensor([60.0, 120.0, 220.0]).view(3, 1, 1).repeat(1, 32, 32)
        image[:, : self.cloudy_rows[index]] = 240
        cover = torch.tensor(self.cloudy_rows[index] / 32).float()
        return {'inputs': image, 'cover': cover, **self.get_data_info(index)}


@MODELS.register_module()
class CloudCoverModel(BaseModel):
    """Classifies each pixel of images (N, 3, H, W), and returns the share of cloud (N,)."""

    def __init__(self) -> None:
        super().__init__()
        self.classifier = nn.Conv2d(3, 1, 1)

    def forward(
        self, inputs: Tensor, cover: Tensor | None = None, mode: str = 'tensor', **_: Any
    ) -> Any:
        predicted = self.classifier(inputs / 64 - 2).sigmoid().mean((1, 2, 3))
        if mode == 'loss':
            return {'loss': (predicted - cover).abs().mean()}
        if mode == 'predict':
            return [{'cover': float(value)} for value in predicted]
        return predicted


@METRICS.register_module()
class CloudCoverMetric(StreamingMetric):
    """The mean absolute error of the share, in percent."""

    def process(self, data_batch: Mapping[str, Any], data_samples: Sequence[Any]) -> None:
        images = zip(data_batch['img_path'], data_batch['cover'], data_samples, strict=True)
        for path, truth, sample in images:
            counts = np.array([abs(sample['cover'] - float(truth)), 1])
            self.add_image(path, counts, array=counts)

    def compute(self, total: np.ndarray) -> dict[str, float]:
        errors, images = total
        return {'MAE': float(100 * errors / images)}


@dataclass
class CloudCover(Prediction):
    """What ``Predictor`` returns, and what ``infer`` saves."""

    cover: float

    def summary(self) -> dict[str, Any]:
        return {'cover': self.cover}


@register_task
class CloudCoverTask(Task):
    """What the commands need to know about the parts above."""

    name = 'cloud_cover'
    scores = (Score('MAE', 'mean absolute error', 'percent', higher_is_better=False),)
    features = frozenset({'infer', 'export'})

    def predict(self, model: TrainedModel, images: Sequence[np.ndarray]) -> CloudCover:
        inputs = torch.from_numpy(images[0]).permute(2, 0, 1).float()
        (sample,) = model.predict_batch({'inputs': inputs.unsqueeze(0)})
        return CloudCover(sample['cover'])

    def onnx_model(self, model: TrainedModel) -> OnnxModel:
        return OnnxModel(model.model, output_names=['cover'])

    def onnx_error(self, outputs: Mapping[str, np.ndarray], expected: CloudCover) -> float:
        return abs(float(outputs['cover']) - expected.cover)
