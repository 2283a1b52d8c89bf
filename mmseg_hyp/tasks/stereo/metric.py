"""The registered metric for disparities. ``docs/stereo.md`` defines each score."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmseg.registry import METRICS
from PIL import Image
from torch import Tensor

from mmseg_hyp.engine.streaming_metric import StreamingMetric
from mmseg_hyp.errors import InputError
from mmseg_hyp.rbc.sparsification import REMOVED, RankedErrors, ranking_bounds
from mmseg_hyp.tasks.stereo.examples import StereoExample
from mmseg_hyp.utils.files import output_name

_CANNY_THRESHOLDS = (100, 200)
#: Disparities are multiplied by this gain, so that Canny starts an edge at a step of 4 px.
_DISPARITY_GAIN = 13
#: Gradients are clipped to this magnitude, because Canny takes them as 16-bit integers.
_LARGEST_GRADIENT = 16000
#: The upper end of the range in which errors are ranked, in pixels.
_LARGEST_ERROR = 1e5
#: Resamples rank the errors in this many bins, which keeps the counts of a block at 130 kB.
_RESAMPLED_BINS = 1024
_OUTLIERS = ('1PE', '3PE', 'D1')
_AUSE_KEYS = {'entropy': 'AUSE', 'variance': 'AUSE_variance', 'max': 'AUSE_max'}
_SET_SCORES = ('coverage', 'set_size', 'multimodal')
_RANKINGS = ('oracle', *_AUSE_KEYS)


@dataclass(frozen=True)
class Errors:
    """The disparity errors of a set of pixels, in a form that can be summed over pairs.

    Attributes:
        outliers: The number of outliers under 1PE, 3PE and D1, of shape (3,).
        ranked: The errors ranked by each uncertainty measure, and by themselves as ``'oracle'``.
        sets: The number of prediction sets that hold their label, the sum of their sizes, and the
            number that have several intervals, of shape (3,). They are 0 without sets.
        crps: The sum of the CRPS in pixels, or NaN if the maps had none.
    """

    outliers: np.ndarray
    ranked: dict[str, RankedErrors]
    sets: np.ndarray
    crps: float

    def __add__(self, other: 'Errors') -> 'Errors':
        ranked = {kind: errors + other.ranked[kind] for kind, errors in self.ranked.items()}
        outliers, sets = self.outliers + other.outliers, self.sets + other.sets
        return Errors(outliers, ranked, sets, self.crps + other.crps)

    @classmethod
    def of(cls, maps: Mapping[str, Tensor], truth: Tensor, where: Tensor, bins: int) -> 'Errors':
        """Count the errors of some pixels of one pair.

        Args:
            maps: The predicted disparities and the uncertainties, each of shape (H, W). With
                prediction sets, also their maps and whether each pixel is ``covered``.
            truth: The true disparities in pixels, of shape (H, W).
            where: A boolean mask of the pixels to count, of shape (H, W).
            bins: The number of disparity bins, which bounds the uncertainties.
        """
        chosen = where.flatten().nonzero().squeeze(1)
        truth = truth.take(chosen)
        values = {name: full_map.take(chosen) for name, full_map in maps.items()}
        values['oracle'] = errors = (values['disparity'] - truth).abs()
        thresholds = (1, 3, (0.05 * truth).clamp_min(3))
        ranges = {'oracle': (0, _LARGEST_ERROR), **ranking_bounds(bins)}
        sets = np.zeros(len(_SET_SCORES))
        if 'covered' in values:
            parts = values['covered'], values['set_size'], values['interval_count'] > 1
            sets[:] = [part.sum(dtype=torch.float64).item() for part in parts]
        return cls(
            np.array([int((errors > threshold).count_nonzero()) for threshold in thresholds]),
            {
                kind: RankedErrors.of(errors, values[kind], *bounds)
                for kind, bounds in ranges.items()
            },
            sets,
            values['crps'].sum(dtype=torch.float64).item() if 'crps' in values else math.nan,
        )

    def to_array(self) -> np.ndarray:
        """Return the counts as one vector, with coarser histograms."""
        tables = (self.ranked[kind].table.reshape(2, _RESAMPLED_BINS, -1) for kind in _RANKINGS)
        sums = np.concatenate([self.outliers, self.sets, [self.crps]])
        return np.concatenate([sums, *(part.sum(2).ravel() for part in tables)])

    @classmethod
    def from_array(cls, array: np.ndarray) -> 'Errors':
        """Read a sum of the vectors of :meth:`to_array`."""
        ends = np.cumsum([len(_OUTLIERS), len(_SET_SCORES), 1])
        outliers, sets, crps, tables = np.split(array, ends)
        ranked = map(RankedErrors, tables.reshape(len(_RANKINGS), 2, -1))
        return cls(outliers, dict(zip(_RANKINGS, ranked, strict=True)), sets, crps.item())

    def gaps(self) -> dict[str, np.ndarray]:
        """Return the sparsification curve of each uncertainty measure minus the oracle's."""
        oracle = self.ranked['oracle'].curve()
        return {kind: self.ranked[kind].curve() - oracle for kind in _AUSE_KEYS}

    def scores(self) -> dict[str, float]:
        """Compute the EPE, the outlier percentages, the AUSEs, the CRPS and the sets' scores.

        The result is empty if there are no pixels.
        """
        pixels = self.ranked['oracle'].samples
        if not pixels:
            return {}
        scores = {'EPE': self.ranked['oracle'].mean}
        percentages = (100 * self.outliers / pixels).tolist()
        scores.update(zip(_OUTLIERS, percentages, strict=True))
        for kind, gap in self.gaps().items():
            scores[_AUSE_KEYS[kind]] = float(gap.sum())
        if not math.isnan(self.crps):
            scores['CRPS'] = self.crps / pixels
        if self.sets.any():
            scores.update(
                zip(_SET_SCORES, (self.sets * (100, 1, 100) / pixels).tolist(), strict=True)
            )
        return scores


@dataclass(frozen=True)
class StereoCounts:
    """The statistics of one or more pairs.

    Attributes:
        pixels: The errors of all valid pixels.
        edges: The errors of the valid pixels that lie on an edge.
        unscored: The number of pairs without a valid pixel.
        beyond: The number of valid pixels whose disparity lies beyond the model's range.
        pairs_beyond: The number of pairs that have such a pixel.
    """

    pixels: Errors
    edges: Errors
    unscored: int
    beyond: int = 0
    pairs_beyond: int = 0

    def __add__(self, other: 'StereoCounts') -> 'StereoCounts':
        return StereoCounts(
            self.pixels + other.pixels,
            self.edges + other.edges,
            self.unscored + other.unscored,
            self.beyond + other.beyond,
            self.pairs_beyond + other.pairs_beyond,
        )


@METRICS.register_module()
class StereoMetric(StreamingMetric):
    """Compute the EPE, 1PE, 3PE, D1, three AUSEs and the CRPS, pooled over the pixels of all pairs.

    A model with prediction sets also gets their ``coverage``, ``set_size`` and ``multimodal``.
    The keys that start with ``edge/`` give the same scores for the pixels on edges.

    Args:
        edges: Where Canny looks for edges: in the left ``'image'``, or in the true ``'disparity'``.
        keep_worst: The number of least accurate pairs to keep for pictures.
        output_dir: The folder to write each disparity map to, as a PFM file. By default nothing is
            written.
        keep_results: Has no effect. It is accepted because ``test.py --out`` passes it.
        prefix: The prefix of every key, as in any MMEngine metric.

    Attributes:
        worst: The least accurate pairs, set by ``evaluate``. The score of each is its negative EPE,
            and its content is a ``StereoExample``.
    """

    def __init__(
        self,
        edges: str = 'image',
        keep_worst: int = 0,
        output_dir: str | None = None,
        keep_results: bool = False,
        prefix: str | None = None,
    ) -> None:
        super().__init__(keep_worst, prefix)
        if edges not in ('image', 'disparity'):
            raise InputError(f'edges must be image or disparity, got {edges!r}')
        self.edges, self.output_dir = edges, output_dir

    def process(self, data_batch: Any, data_samples: Sequence[Mapping[str, Any]]) -> None:
        """Add the errors of each pair in a batch."""
        for sample in data_samples:
            self._add(sample)

    def _add(self, sample: Mapping[str, Any]) -> None:
        truth = sample['truth']
        maps, sets = sample['distributions'].maps_and_sets(truth)
        if sets is not None:
            maps['covered'] = sets.covers(truth)
        if self.output_dir is not None:
            name = output_name(sample['img_path'], self.dataset_meta).with_suffix('.pfm')
            path = Path(self.output_dir, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(maps['disparity'].cpu().numpy()).save(path)
        known = truth.isfinite()
        bins = sample['distributions'].scores.shape[0]
        if self.edges == 'image':
            is_edge = image_edges(sample['left'].permute(1, 2, 0).contiguous().cpu().numpy())
        else:
            is_edge = _disparity_edges(truth.cpu().numpy())
        pixels = Errors.of(maps, truth, known, bins)
        edges = Errors.of(maps, truth, known & torch.from_numpy(is_edge).to(known), bins)
        errors = pixels.ranked['oracle']
        beyond = int((known & (truth >= sample['distributions'].max_disparity)).count_nonzero())
        self.add_image(
            sample['img_path'],
            StereoCounts(pixels, edges, int(not errors.samples), beyond, int(beyond > 0)),
            -errors.mean if errors.samples else None,
            lambda: StereoExample.of(sample, maps),
            np.stack([pixels.to_array(), edges.to_array()]) if self.blocks else None,
        )

    def compute(self, total: StereoCounts) -> dict[str, float]:
        """Compute the scores from the statistics of all pairs."""
        if not (scores := total.pixels.scores()):
            raise InputError('no pair has a valid disparity, so there is nothing to score')
        return scores | {f'edge/{key}': value for key, value in total.edges.scores().items()}

    def score_array(self, array: np.ndarray) -> dict[str, float]:
        pixels, edges = map(Errors.from_array, array)
        return self.compute(StereoCounts(pixels, edges, unscored=0))

    def curves(self) -> dict[str, dict[str, Any]]:
        """Compute the sparsification errors. Call this after ``evaluate``.

        Returns:
            Each plot by its title. A plot has an ``x_label``, a list ``x`` and named ``series``.
        """
        return {
            f'Sparsification error, {name}': {
                'x_label': '% of pixels removed',
                'x': list(REMOVED),
                'series': {kind: gap.tolist() for kind, gap in errors.gaps().items()},
            }
            for name, errors in (('all pixels', self.total.pixels), ('edges', self.total.edges))
            if errors.ranked['oracle'].samples
        }


def image_edges(image: np.ndarray) -> np.ndarray:
    """Return a boolean mask (H, W) of the Canny edges in an RGB image (H, W, 3)."""
    return cv2.Canny(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), *_CANNY_THRESHOLDS) > 0


def _disparity_edges(truth: np.ndarray) -> np.ndarray:
    """Return a boolean mask (H, W) of the Canny edges in a disparity map (H, W)."""

    def gradient(dx: int, dy: int) -> np.ndarray:
        # Next to an unknown pixel the gradient is NaN, which counts as no edge.
        values = np.nan_to_num(cv2.Sobel(_DISPARITY_GAIN * truth, -1, dx, dy))
        return values.clip(-_LARGEST_GRADIENT, _LARGEST_GRADIENT).astype(np.int16)

    return cv2.Canny(gradient(1, 0), gradient(0, 1), *_CANNY_THRESHOLDS) > 0
