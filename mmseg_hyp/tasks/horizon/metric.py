"""The registered metric for horizon lines. ``docs/horizon.md`` defines each score.

Shapes: N images, K bins, M labelled lines per image.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.evaluator import BaseMetric
from mmseg.registry import METRICS

from mmseg_hyp import rbc
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.blocks import Blocks
from mmseg_hyp.evaluation.intervals import Bootstrap
from mmseg_hyp.evaluation.protocols import check_protocol
from mmseg_hyp.rbc.distributions import UNCERTAINTIES
from mmseg_hyp.rbc.sparsification import REMOVED, RankedErrors
from mmseg_hyp.rbc.summaries import ranked_probability_score
from mmseg_hyp.tasks.horizon import geometry
from mmseg_hyp.utils.files import csv_text, write_text

_DENSITY_POINTS = 60
#: The key and the factor of a set's size: degrees for alpha, and percent of the side for rho.
_SET_SIZES = (('set_degrees', 180 / math.pi), ('set_percent', 100))
#: Entropies with a smaller standard deviation, in nats, differ only by rounding.
_NEGLIGIBLE_STD = 1e-12


@dataclass(frozen=True)
class LineResult:
    """The prediction and the labels of one image.

    Line parameters refer to the square that the model sees, with rho as a fraction of its side.

    Attributes:
        path: The path of the image.
        index: The image's index in its dataset.
        ori_shape: The original height and width in pixels, of shape (2,).
        view: The 3 x 3 matrix that maps the square's coordinates to the image's.
        labels: The parameters of the true lines, of shape (M, 2), padded with NaN.
        prediction: The parameters of the predicted line, of shape (2,).
        probs: The probabilities of the bins of alpha and rho, of shape (2, K).
        spread: The standard deviations of the two distributions, of shape (2,).
        sets: A mask (2, K) of the bins in the prediction sets, if the model is calibrated.
    """

    path: str
    index: int
    ori_shape: np.ndarray
    view: np.ndarray
    labels: np.ndarray
    prediction: np.ndarray
    probs: np.ndarray
    spread: np.ndarray
    sets: np.ndarray | None = None

    @classmethod
    def of(cls, sample: Mapping[str, Any]) -> 'LineResult':
        """Copy the result out of one of the dicts that ``HorizonEstimator`` predicts."""
        return cls(
            path=sample['img_path'],
            index=int(sample['index']),
            ori_shape=sample['ori_shape'].numpy().copy(),
            view=sample['view'].numpy().copy(),
            labels=sample['labels'].numpy().copy(),
            prediction=sample['prediction'].numpy().copy(),
            probs=sample['probs'].numpy().copy(),
            spread=sample['spread'].numpy().copy(),
            sets=sample['sets'].numpy().copy() if 'sets' in sample else None,
        )

    def in_image(self, parameters: np.ndarray) -> np.ndarray:
        """Convert line parameters (..., 2) from the square to the image, with rho in pixels."""
        line = geometry.to_line(parameters.astype(float))
        return geometry.to_parameters(line @ np.linalg.inv(self.view))

    @property
    def units(self) -> np.ndarray:
        """The factors (2,) that turn alpha into degrees, and rho into the image's pixels."""
        return np.array([180 / math.pi, math.hypot(*self.view[0, :2])])

    def intervals(self, position: int, edges: torch.Tensor) -> list[tuple[float, float]]:
        """Return the set of alpha (``position`` 0) in degrees, or of rho (1) in pixels.

        An open end bin reaches to 90 degrees, or to an infinite rho.
        """
        assert self.sets is not None
        members = torch.from_numpy(self.sets[position])
        ends = torch.stack(rbc.set_intervals(members, edges[position]), 1).double().numpy()
        limit = (90, math.inf)[position]
        return [
            (low, high) for low, high in (ends * self.units[position]).clip(-limit, limit).tolist()
        ]

    @property
    def end_points(self) -> np.ndarray:
        """The column and row (2, 2) of the predicted line's ends, in the full image."""
        return geometry.end_points(self.in_image(self.prediction), *self.ori_shape)

    @cached_property
    def error(self) -> float:
        """The horizon error against the first line, on the full image."""
        predicted, true = self.in_image(np.stack([self.prediction, self.labels[0]]))
        return float(geometry.horizon_error(predicted, true, self.ori_shape))


@METRICS.register_module()
class HorizonMetric(BaseMetric):
    """Compute the horizon AUC, and three AUSEs and the CRPS of each line parameter.

    The keys look like ``AUC``, ``alpha/AUSE`` and ``rho/CRPS``. The AUC and the AUSEs compare the
    prediction with an image's first line. The CRPS compares it with the mixture of all its lines.
    A calibrated model also gets the coverage of the first line by its sets, and their size.

    Args:
        protocol: ``'standard'``, or ``'paper'`` to compute the AUC as the authors do.
        output_dir: The folder to write ``horizons.csv`` to. By default nothing is written.
        keep_results: Has no effect. It is accepted because ``test.py --out`` passes it.
        prefix: The prefix of every key, as in any MMEngine metric.

    Attributes:
        images: The result of each image, in the dataset's order. ``evaluate`` sets it on rank 0.
        edges: The model's bin edges, of shape (2, K + 1).
        blocks: As in ``StreamingMetric``.
        bootstraps: As in ``StreamingMetric``.
    """

    default_prefix = ''

    def __init__(
        self,
        protocol: str = 'standard',
        output_dir: str | None = None,
        keep_results: bool = False,
        prefix: str | None = None,
    ) -> None:
        # With 'gpu', MMEngine gathers the results through the process group instead of files.
        super().__init__(collect_device='gpu', prefix=prefix)
        check_protocol(protocol)
        self.protocol, self.output_dir = protocol, output_dir
        self.images: list[LineResult] = []
        self.blocks: Mapping[str, Blocks] = {}
        self.bootstraps: dict[str, Bootstrap] = {}

    def process(self, data_batch: Any, data_samples: Sequence[Mapping[str, Any]]) -> None:
        """Check and store the result of each image in a batch."""
        for sample in data_samples:
            image = LineResult.of(sample)
            self.edges = sample['edges']
            if not np.isfinite(image.probs).all():
                raise InputError(f'{image.path}: the model gave NaN or infinite logits')
            if not np.isfinite(image.labels[0]).all():
                raise InputError(f'{image.path}: its line is not finite; leave the image out')
            self.results.append(image)

    def compute_metrics(self, results: list[LineResult]) -> dict[str, float]:
        """Compute the scores of all images, and write ``horizons.csv`` if it was requested."""
        self.images = list(results)
        if self.output_dir is not None:
            _save_horizons(results, Path(self.output_dir))
        self.bootstraps = {part: self._resample(blocks) for part, blocks in self.blocks.items()}
        return self.score(results)

    def score(self, images: Sequence[LineResult]) -> dict[str, float]:
        """Compute the scores of ``images``, which may be any subset of :attr:`images`."""
        return self._scorer(images)(np.ones(len(images), int))

    def _resample(self, blocks: Blocks) -> Bootstrap:
        images = [image for image in self.images if image.path in blocks.block_of]
        block_of = np.array([blocks.block_of[image.path] for image in images])
        score, sizes = self._scorer(images), blocks.sizes
        # With these counts, a resample's sum is the number of times that it drew each block.
        return Bootstrap.of(
            np.eye(len(sizes)), sizes, lambda draws: score(draws.astype(int)[block_of])
        )

    def _scorer(self, images: Sequence[LineResult]) -> Callable[[np.ndarray], dict[str, float]]:
        """Return a function from the number of times (N,) that each image counts to the scores."""
        horizon_errors = np.array([image.error for image in images])
        parameters, averaged = {}, {}
        for position, name in enumerate(geometry.PARAMETERS):
            probs, labels, errors = _stack_parameter(images, position)
            indices = rbc.bin_indices(labels, self.edges[position])
            bins = torch.arange(probs.shape[1], dtype=probs.dtype)  # The paper counts in bins.
            crps = ranked_probability_score(
                probs, bins, bins[indices].where(indices >= 0, torch.nan)
            )
            averaged[name] = {'CRPS': crps.numpy(), **self._set_scores(images, position, labels)}
            rankings = {kind: measure(probs) for kind, measure in UNCERTAINTIES.items()}
            orders = {
                kind: ranking.argsort(descending=True, stable=True).flip(0).numpy()
                for kind, ranking in {**rankings, 'oracle': errors}.items()
            }
            parameters[name] = errors.double().numpy(), orders

        def score(weights: np.ndarray) -> dict[str, float]:
            scores = {'AUC': geometry.horizon_auc(horizon_errors.repeat(weights), self.protocol)}
            for name, (errors, orders) in parameters.items():
                table = np.stack([weights, weights * errors])  # Each image is a bin of its own.
                ranked = {
                    kind: RankedErrors(table.take(order, 1)) for kind, order in orders.items()
                }
                for kind in UNCERTAINTIES:
                    key = 'AUSE' if kind == 'entropy' else f'AUSE_{kind}'
                    scores[f'{name}/{key}'] = ranked[kind].ause(ranked['oracle'])
                for key, values in averaged[name].items():
                    scores[f'{name}/{key}'] = float(weights @ values / weights.sum())
            return scores

        return score

    def _set_scores(
        self, images: Sequence[LineResult], position: int, labels: torch.Tensor
    ) -> dict[str, np.ndarray]:
        """Return each image's share (N,) in the scores of one parameter's prediction sets."""
        sets = [image.sets[position] for image in images if image.sets is not None]
        if not sets:
            return {}
        members, edges = torch.from_numpy(np.stack(sets)), self.edges[position]
        size, unit = _SET_SIZES[position]
        return {
            'coverage': 100 * rbc.set_covers(members, labels[:, 0], edges).double().numpy(),
            size: unit * rbc.set_size(members, edges).double().numpy(),
            'multimodal': 100 * (rbc.interval_count(members) > 1).double().numpy(),
        }

    def curves(self, images: Sequence[LineResult]) -> dict[str, dict[str, Any]]:
        """Compute the paper's sparsification errors (Fig. 4) and entropy densities (Fig. 6).

        Args:
            images: Any subset of :attr:`images`.

        Returns:
            Each plot by its title. A plot has an ``x_label``, a list ``x`` and named ``series``.
        """
        curves = {}
        for position, name in enumerate(geometry.PARAMETERS):
            probs, labels, errors = _stack_parameter(images, position)
            curves[f'Sparsification error, {name}'] = _sparsification_plot(probs, errors)
            curves[f'Density of the entropy, {name}'] = _entropy_plot(probs, labels)
        return curves


def _stack_parameter(images: Sequence[LineResult], position: int) -> tuple[torch.Tensor, ...]:
    """Stack the results of alpha (``position`` 0) or rho (``position`` 1) over the images.

    Returns:
        The probabilities (N, K), the labels (N, M), and the absolute errors (N,) against the first
        label.
    """
    probs = torch.tensor(np.array([image.probs[position] for image in images])).double()
    labels = torch.tensor(np.array([image.labels[:, position] for image in images]))
    predictions = torch.tensor(np.array([image.prediction[position] for image in images]))
    return probs, labels, (predictions - labels[:, 0]).abs()


def _sparsification_plot(probs: torch.Tensor, errors: torch.Tensor) -> dict[str, Any]:
    """Compute the sparsification error of each uncertainty measure."""
    series = {}
    for kind, measure in UNCERTAINTIES.items():
        curve, oracle = rbc.sparsification_curves(errors, measure(probs))
        series[kind] = (curve - oracle).tolist()
    return {'x_label': '% of images removed', 'x': list(REMOVED), 'series': series}


def _entropy_plot(probs: torch.Tensor, labels: torch.Tensor) -> dict[str, Any]:
    """Estimate the density of the entropy, separately for each number of labelled lines."""
    grid = np.linspace(0, math.log(probs.shape[1]), _DENSITY_POINTS)
    entropies = rbc.entropy(probs).numpy()
    line_counts = labels.isfinite().sum(1).numpy()
    series = {}
    for count in np.unique(line_counts).tolist():
        name = f'{count} lines' if count > 1 else f'{count} line'
        series[name] = _density(entropies[line_counts == count], grid)
    return {'x_label': 'entropy (nats)', 'x': grid.tolist(), 'series': series}


def _density(values: np.ndarray, grid: np.ndarray) -> list[float]:
    """Evaluate a Gaussian kernel density estimate of ``values`` on an evenly spaced ``grid``.

    The bandwidth follows Scott's rule, but is at least the spacing of the grid.
    """
    from scipy import stats  # slow to import, and only reports need it

    bandwidth = max(values.std() * len(values) ** -0.2, grid[1] - grid[0])
    if values.std() < _NEGLIGIBLE_STD:
        # gaussian_kde refuses one value or equal values. Their estimate is a single kernel.
        return stats.norm.pdf(grid, values.mean(), bandwidth).tolist()
    # gaussian_kde takes the bandwidth as a multiple of the sample standard deviation.
    estimate = stats.gaussian_kde(values, bw_method=bandwidth / values.std(ddof=1))
    return estimate(grid).tolist()


def _save_horizons(images: Sequence[LineResult], folder: Path) -> None:
    header = ['image', 'alpha', 'rho_pixels', 'error', 'x1', 'y1', 'x2', 'y2']
    rows = []
    for image in images:
        line, points = image.in_image(image.prediction).tolist(), image.end_points.ravel().tolist()
        rows.append([image.path, *line, image.error, *points])
    write_text(folder / 'horizons.csv', csv_text(header, rows))
