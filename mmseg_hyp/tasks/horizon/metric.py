"""The registered metric for horizon lines. ``docs/horizon.md`` defines each score."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.evaluator import BaseMetric
from mmseg.registry import METRICS

from mmseg_hyp import rbc
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.protocols import check_protocol
from mmseg_hyp.rbc.distributions import UNCERTAINTIES
from mmseg_hyp.rbc.sparsification import REMOVED
from mmseg_hyp.tasks.horizon import geometry
from mmseg_hyp.utils.files import csv_text, write_text

_DENSITY_POINTS = 60


@dataclass(frozen=True)
class LineResult:
    """What is kept of one image. All but ``path`` are named as in the model's predictions."""

    path: str
    index: int
    ori_shape: np.ndarray
    view: np.ndarray
    labels: np.ndarray
    prediction: np.ndarray
    probs: np.ndarray

    @classmethod
    def of(cls, sample: Mapping[str, Any]) -> 'LineResult':
        arrays = (sample[key].numpy().copy() for key in list(cls.__annotations__)[2:])
        return cls(sample['img_path'], int(sample['index']), *arrays)

    def in_image(self, parameters: np.ndarray) -> np.ndarray:
        """Turn parameters (..., 2) in the model's square into those in the full image."""
        line = geometry.to_line(parameters.astype(float))
        return geometry.to_parameters(line @ np.linalg.inv(self.view))

    @property
    def error(self) -> float:
        """The horizon error against the first line, on the full image."""
        predicted, true = self.in_image(np.stack([self.prediction, self.labels[0]]))
        return float(geometry.horizon_error(predicted, true, self.ori_shape))


@METRICS.register_module()
class HorizonMetric(BaseMetric):
    """``AUC``, and for ``alpha/`` and ``rho/``: three AUSEs and ``CRPS``.

    AUC and AUSE compare with an image's first line, and CRPS with the mixture of all its lines.

    Args:
        protocol: ``'standard'``, or ``'paper'`` for the authors' rule for the AUC.
        output_dir: Where to write ``horizons.csv``, if anywhere.
        keep_results: Has no effect; ``test.py --out`` passes it.
        prefix: Put before every key, as in any MMEngine metric.

    Attributes:
        images: After ``evaluate``, on rank 0: each image's result, in the dataset's order.
        edges: The model's bin edges, (2, K + 1).
    """

    default_prefix = ''

    def __init__(
        self,
        protocol: str = 'standard',
        output_dir: str | None = None,
        keep_results: bool = False,
        prefix: str | None = None,
    ) -> None:
        super().__init__(collect_device='gpu', prefix=prefix)  # through the process group
        check_protocol(protocol)
        self.protocol, self.output_dir = protocol, output_dir
        self.images: list[LineResult] = []

    def process(self, data_batch: Any, data_samples: Sequence[Mapping[str, Any]]) -> None:
        for sample in data_samples:
            image, self.edges = LineResult.of(sample), sample['edges']
            if not np.isfinite(image.probs).all():
                raise InputError(f'{image.path}: the model gave NaN or infinite logits')
            if not np.isfinite(image.labels[0]).all():
                raise InputError(f'{image.path}: its line is not finite; leave the image out')
            self.results.append(image)

    def compute_metrics(self, results: list[LineResult]) -> dict[str, float]:
        self.images = list(results)
        if self.output_dir is not None:
            _save_horizons(results, Path(self.output_dir))
        return self.score(results)

    def score(self, images: Sequence[LineResult]) -> dict[str, float]:
        """Score some of :attr:`images`."""
        errors = np.array([image.error for image in images])
        scores = {'AUC': geometry.horizon_auc(errors, self.protocol)}
        for position, name in enumerate(geometry.PARAMETERS):
            probs, labels, misses = _columns(images, position)
            for kind, measure in UNCERTAINTIES.items():
                key = 'AUSE' if kind == 'entropy' else f'AUSE_{kind}'
                scores[f'{name}/{key}'] = rbc.ause(misses, measure(probs))
            truth = rbc.mixture_target(
                rbc.bin_indices(labels, self.edges[position]), probs.shape[1]
            )
            scores[f'{name}/CRPS'] = rbc.crps(probs, truth).mean().item()
        return scores

    def curves(self, images: Sequence[LineResult]) -> dict[str, dict[str, Any]]:
        """Sparsification errors (Fig. 4) and entropy densities (Fig. 6), as plain lists."""
        curves = {}
        for position, name in enumerate(geometry.PARAMETERS):
            probs, labels, misses = _columns(images, position)
            curves[f'Sparsification error, {name}'] = {
                'x_label': '% of images removed',
                'x': list(REMOVED),
                'series': {
                    kind: torch.sub(*rbc.sparsification_curves(misses, measure(probs))).tolist()
                    for kind, measure in UNCERTAINTIES.items()
                },
            }
            grid = np.linspace(0, math.log(probs.shape[1]), _DENSITY_POINTS)
            entropies, lines = rbc.entropy(probs).numpy(), labels.isfinite().sum(1).numpy()
            curves[f'Density of the entropy, {name}'] = {
                'x_label': 'entropy (nats)',
                'x': grid.tolist(),
                'series': {
                    f'{count} line{"s" * (count > 1)}': _density(entropies[lines == count], grid)
                    for count in np.unique(lines).tolist()
                },
            }
        return curves


def _columns(images: Sequence[LineResult], position: int) -> tuple[torch.Tensor, ...]:
    """One parameter's probabilities (N, K), labels (N, M) and errors against the first (N,)."""
    probs = torch.tensor(np.array([image.probs[position] for image in images])).double()
    labels = torch.tensor(np.array([image.labels[:, position] for image in images]))
    predictions = torch.tensor(np.array([image.prediction[position] for image in images]))
    return probs, labels, (predictions - labels[:, 0]).abs()


def _density(values: np.ndarray, grid: np.ndarray) -> list[float]:
    """A Gaussian kernel estimate, at Scott's bandwidth but no narrower than the grid."""
    width = max(values.std() * len(values) ** -0.2, grid[1] - grid[0])
    bumps = np.exp(-0.5 * ((grid[:, None] - values) / width) ** 2)
    return (bumps.mean(1) / (width * math.sqrt(2 * math.pi))).tolist()


def _save_horizons(images: Sequence[LineResult], folder: Path) -> None:
    rows = ([own.path, *own.in_image(own.prediction).tolist(), own.error] for own in images)
    write_text(folder / 'horizons.csv', csv_text(['image', 'alpha', 'rho_pixels', 'error'], rows))
