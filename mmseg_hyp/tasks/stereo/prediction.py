"""A stereo model's prediction for one pair."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from mmseg_hyp.engine.inference import TrainedModel
from mmseg_hyp.errors import InputError
from mmseg_hyp.reporting.prediction import Prediction
from mmseg_hyp.tasks.stereo.depth import Camera
from mmseg_hyp.tasks.stereo.examples import StereoExample
from mmseg_hyp.tasks.stereo.pictures import draw_stereo
from mmseg_hyp.tasks.stereo.view_checks import Matches, match_views

_INTERVALS = 'intervals.npz'
#: The maps that a prediction may have. Each is saved under its name.
_MAPS = (
    *('disparity', 'entropy', 'deviation', 'lower', 'upper', 'set_size'),
    *('depth', 'depth_lower', 'depth_upper'),
)
#: From this share of the matches or of the pixels on, the model's range is reported as too short.
_SUSPICIOUS_SHARE = 0.02


class Disparity(Prediction):
    """Disparities and their uncertainty, as maps (H, W) of the left image.

    The maps of the prediction sets are ``None`` unless the checkpoint is calibrated, and those of
    depth unless the ``Predictor`` has a focal length and a baseline.

    Attributes:
        disparity: In pixels.
        entropy: In nats.
        deviation: The standard deviation of each pixel's bins, in pixels.
        lower: The lowest disparity of each pixel's prediction set.
        upper: Its highest. With several intervals, not all values between the two are in the set.
        set_size: The sum of the lengths of its intervals, in pixels.
        interval_count: The number of its intervals.
        depth: In the unit of the baseline.
        depth_lower: The nearest depth of the set.
        depth_upper: Its farthest, which can be infinite.
        pixels: The (x, y) whose distributions are saved; by default, three of rising uncertainty.
    """

    def __init__(
        self,
        sample: Mapping[str, Any],
        promise: Mapping[str, float] | None = None,
        camera: Camera | None = None,
    ) -> None:
        self._sample, self._promise, self._camera = sample, promise, camera
        self.distributions = sample['distributions']
        self._maps, self._sets = self.distributions.maps_and_sets()
        maps = {key: values.cpu().numpy() for key, values in self._maps.items()}
        self.disparity, self.entropy = maps['disparity'], maps['entropy']
        self.deviation = self.distributions.bin_width * np.sqrt(maps['variance'])
        self.lower, self.upper = maps.get('lower'), maps.get('upper')
        self.set_size, self.interval_count = maps.get('set_size'), maps.get('interval_count')
        self.depth, self.depth_lower, self.depth_upper = (
            camera.depth(maps[key]) if camera and key in maps else None
            for key in ('disparity', 'upper', 'lower')
        )
        self.pixels: Sequence[Sequence[int]] = ()

    def select_pixels(self, pixels: Sequence[Sequence[int]]) -> None:
        self.pixels = pixels

    def at(self, x: int, y: int) -> tuple[np.ndarray, np.ndarray]:
        """One pixel's probabilities (K,), and the disparity at which each lies."""
        probs, positions = self.distributions.at(x, y)
        return probs.cpu().numpy(), positions.cpu().numpy()

    def intervals_at(self, x: int, y: int) -> np.ndarray:
        """One pixel's prediction set: the lower and upper end of each interval, (intervals, 2)."""
        self._require_sets()
        return self.distributions.intervals_at(x, y).cpu().numpy()

    def intervals(self) -> dict[str, np.ndarray]:
        """Every pixel's prediction set, as the columns of a table with a row for each interval.

        The columns are ``x``, ``y``, ``lower`` and ``upper``, and with a camera ``depth_lower``
        and ``depth_upper``. The rows are ordered by y, by x and then by disparity.
        """
        self._require_sets()
        y, x = np.divmod(self._sets.pixels.cpu().numpy(), self.disparity.shape[1])
        lower, upper = self._sets.lower.cpu().numpy(), self._sets.upper.cpu().numpy()
        table = {'x': x.astype(np.int32), 'y': y.astype(np.int32), 'lower': lower, 'upper': upper}
        if camera := self._camera:
            table.update(depth_lower=camera.depth(upper), depth_upper=camera.depth(lower))
        return table

    def pictures(self) -> dict[str, Image.Image]:
        maps = {f'{key}.pfm': getattr(self, key) for key in _MAPS}
        arrays = {name: values for name, values in maps.items() if values is not None}
        arrays['overview.png'] = draw_stereo(self._example())
        return {name: Image.fromarray(values) for name, values in arrays.items()}

    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {
            'max_disparity': self.distributions.max_disparity,
            'warnings': list(self.warnings),
        }
        if self.set_size is not None and self.interval_count is not None:
            summary['sets'] = {
                **(self._promise or {}),
                'set_size': float(self.set_size.mean()),
                'multimodal': 100 * float((self.interval_count > 1).mean()),
            }
        if self._camera:
            summary['camera'] = dataclasses.asdict(self._camera)
        summary['pixels'] = [
            {
                'x': probe.x,
                'y': probe.y,
                **({} if probe.intervals is None else {'intervals': probe.intervals.tolist()}),
                'disparities': probe.positions.tolist(),
                'probabilities': probe.probs.tolist(),
            }
            for probe in self._example().probes
        ]
        return summary

    def save(self, folder: str | os.PathLike[str], **fields: Any) -> None:
        """Also write :meth:`intervals`, and remove an earlier prediction's maps that this lacks."""
        super().save(folder, **fields)
        folder = Path(folder).expanduser()
        for key in _MAPS:
            if getattr(self, key) is None:
                (folder / f'{key}.pfm').unlink(missing_ok=True)
        if self._sets is None:
            (folder / _INTERVALS).unlink(missing_ok=True)
        else:
            np.savez_compressed(folder / _INTERVALS, allow_pickle=False, **self.intervals())

    def _require_sets(self) -> None:
        if self._sets is None:
            raise InputError('the checkpoint has no prediction sets: fit them with `calibrate`')

    def _example(self) -> StereoExample:
        example = StereoExample.of(self._sample, self._maps, self.pixels)
        self.pixels = [(probe.x, probe.y) for probe in example.probes]  # Choosing them is slow.
        return example


def predict_pair(model: TrainedModel, left: np.ndarray, right: np.ndarray) -> Disparity:
    """Check two RGB views (H, W, 3), and predict for them."""
    if left.shape != right.shape:
        sizes = ' and '.join(f'{image.shape[1]}x{image.shape[0]}' for image in (left, right))
        raise InputError(f'the left and right images must have one size, got {sizes}')
    matches = match_views(left, right) if model.check_views else None
    problem = None if matches is None else matches.problem()
    if problem and problem.is_certain:
        raise InputError(
            f'{problem.message}. To predict anyway, use --no-view-check or check_views=False'
        )
    inputs = torch.from_numpy(np.stack([left, right])).permute(0, 3, 1, 2)
    (sample,) = model.predict_batch({'inputs': inputs.unsqueeze(0)})
    prediction = Disparity(sample, model.sets.get('disparity'), model.camera)
    found = (problem.message if problem else None, _range_warning(prediction, matches))
    prediction.warnings = [warning for warning in found if warning]
    return prediction


def _range_warning(prediction: Disparity, matches: Matches | None) -> str | None:
    """Say what suggests disparities beyond the model's range, if anything does."""
    limit = prediction.distributions.max_disparity
    advice = 'reduce both images, or train with a larger max_disparity'
    share = None if matches is None else matches.share_beyond(limit)
    if matches is not None and share is not None and share >= _SUSPICIOUS_SHARE:
        return (
            f"{share:.0%} of the matching points lie beyond the model's range of {limit:g} px, up "
            f'to about {np.percentile(matches.disparities, 99):.0f} px. Disparities and their sets '
            f'are wrong there: {advice}'
        )
    share = float(np.mean(prediction.disparity >= limit - prediction.distributions.bin_width))
    if share >= _SUSPICIOUS_SHARE:
        return (
            f"{share:.0%} of the pixels are predicted at the end of the model's range of {limit:g} "
            f'px, so their disparities may lie beyond it: {advice}'
        )
    return None
