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
from mmseg_hyp.rbc.sparsification import REMOVED, RankedErrors
from mmseg_hyp.tasks.stereo.examples import StereoExample
from mmseg_hyp.utils.files import output_name

_CANNY_THRESHOLDS = (100, 200)
#: Makes Canny start an edge at a step of 4 px in a disparity map.
_DISPARITY_GAIN = 13
_LARGEST_ERROR = 1e5
_OUTLIERS = ('1PE', '3PE', 'D1')
_AUSE_KEYS = {'entropy': 'AUSE', 'variance': 'AUSE_variance', 'max': 'AUSE_max'}


@dataclass(frozen=True)
class Errors:
    """Some pixels' outliers, and their errors by each uncertainty and by the ``'oracle'``."""

    outliers: np.ndarray
    ranked: dict[str, RankedErrors]

    def __add__(self, other: 'Errors') -> 'Errors':
        ranked = {kind: own + other.ranked[kind] for kind, own in self.ranked.items()}
        return Errors(self.outliers + other.outliers, ranked)

    @classmethod
    def of(cls, maps: Mapping[str, Tensor], truth: Tensor, where: Tensor, bins: int) -> 'Errors':
        chosen = where.flatten().nonzero().squeeze(1)
        truth, values = truth.take(chosen), {key: own.take(chosen) for key, own in maps.items()}
        values['oracle'] = errors = (values['disparity'] - truth).abs()
        limits = (1, 3, (0.05 * truth).clamp_min(3))
        ranges = {
            'oracle': (0, _LARGEST_ERROR),
            'entropy': (0, math.log(bins)),
            'variance': (0, bins**2 / 4),
            'max': (1, bins),
        }
        return cls(
            np.array([int((errors > limit).count_nonzero()) for limit in limits]),
            {kind: RankedErrors.of(errors, values[kind], *ends) for kind, ends in ranges.items()},
        )

    def gaps(self) -> dict[str, np.ndarray]:
        """Each uncertainty's sparsification curve, less the oracle's."""
        oracle = self.ranked['oracle'].curve()
        return {kind: self.ranked[kind].curve() - oracle for kind in _AUSE_KEYS}

    def scores(self) -> dict[str, float]:
        """Empty, if there are no pixels."""
        if not (pixels := self.ranked['oracle'].samples):
            return {}
        return {
            'EPE': self.ranked['oracle'].mean,
            **dict(zip(_OUTLIERS, (100 * self.outliers / pixels).tolist(), strict=True)),
            **{_AUSE_KEYS[kind]: float(gap.sum()) for kind, gap in self.gaps().items()},
        }


@dataclass(frozen=True)
class StereoCounts:
    """What is kept of some pairs. ``unscored`` counts those without a valid pixel."""

    pixels: Errors
    edges: Errors
    unscored: int

    def __add__(self, other: 'StereoCounts') -> 'StereoCounts':
        return StereoCounts(
            self.pixels + other.pixels, self.edges + other.edges, self.unscored + other.unscored
        )


@METRICS.register_module()
class StereoMetric(StreamingMetric):
    """EPE, 1PE, 3PE, D1 and three AUSEs, pooled over all pixels and, as ``edge/``, over edges.

    Args:
        edges: Where Canny looks for edges: in the left ``'image'``, or in the true ``'disparity'``.
        keep_worst: How many of the least accurate pairs to keep for pictures.
        output_dir: Where to write each disparity map as a PFM file, if anywhere.
        keep_results: Has no effect; ``test.py --out`` passes it.
        prefix: Put before every key, as in any MMEngine metric.

    Attributes:
        worst: After ``evaluate``: pairs whose score is minus their EPE, with a ``StereoExample``.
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
        for sample in data_samples:
            self._add(sample)

    def _add(self, sample: Mapping[str, Any]) -> None:
        maps, truth = sample['distributions'].maps(), sample['truth']
        if self.output_dir is not None:
            name = output_name(sample['img_path'], self.dataset_meta).with_suffix('.pfm')
            path = Path(self.output_dir, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(maps['disparity'].cpu().numpy()).save(path)
        known, bins = truth.isfinite(), sample['distributions'].scores.shape[0]
        found = (
            image_edges(sample['left'].permute(1, 2, 0).contiguous().cpu().numpy())
            if self.edges == 'image'
            else _disparity_edges(truth.cpu().numpy())
        )
        pixels = Errors.of(maps, truth, known, bins)
        edges = Errors.of(maps, truth, known & torch.from_numpy(found).to(known), bins)
        errors = pixels.ranked['oracle']
        self.keep(
            sample['img_path'],
            StereoCounts(pixels, edges, int(not errors.samples)),
            -errors.mean if errors.samples else None,
            lambda: StereoExample.of(sample, maps),
        )

    def compute(self, total: StereoCounts) -> dict[str, float]:
        if not (scores := total.pixels.scores()):
            raise InputError('no pair has a valid disparity, so there is nothing to score')
        return scores | {f'edge/{key}': value for key, value in total.edges.scores().items()}

    def curves(self) -> dict[str, dict[str, Any]]:
        """After ``evaluate``: the sparsification errors, as plain lists."""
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
    """Where RGB pixels (H, W, 3) have an edge."""
    return cv2.Canny(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), *_CANNY_THRESHOLDS) > 0


def _disparity_edges(truth: np.ndarray) -> np.ndarray:
    """Beside an unknown pixel the slope is NaN, and counts as none."""
    slopes = (np.nan_to_num(cv2.Sobel(_DISPARITY_GAIN * truth, -1, x, 1 - x)) for x in (1, 0))
    across, down = (slope.clip(-16000, 16000).astype(np.int16) for slope in slopes)
    return cv2.Canny(across, down, *_CANNY_THRESHOLDS) > 0
