"""Getting logits from an ONNX file, whether ``export`` wrote it or another program did.

Shapes: one image of H x W pixels with C bands, and scores of h x w pixels for K classes or nodes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmseg_hyp.config.options import Options
from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.models.arguments import are_probabilities, warn_of_sigmoid
from mmseg_hyp.tasks.segmentation.graph import NODE_LOGITS
from mmseg_hyp.workflows.onnx_session import OnnxSession

#: A probability of 0 is raised to this, since an infinite logit cannot be resized.
_SMALLEST_PROBABILITY = 1e-30
#: How far outside 0 to 1 a quantised probability may lie.
_RANGE_TOLERANCE = 0.01
#: The weights of red, green and blue in a grey image, as in Pillow and OpenCV.
_LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class ExportedLogits:
    """Maps an image (1, C, H, W), from 0 to 255, to logits with a file that ``export`` wrote."""

    session: OnnxSession
    image_format: ImageFormat

    @property
    def is_hssn(self) -> bool:
        return NODE_LOGITS in self.session.output_names

    def __call__(self, image: Tensor, tree: Hierarchy) -> Tensor:
        if self.image_format.low:  # The graph takes the raw values, and scales them itself.
            low, high = _by_band(self.image_format.low), _by_band(self.image_format.high)
            image = low + image * ((high - low) / 255)
        name = NODE_LOGITS if self.is_hssn else 'L0'
        if name not in self.session.output_names:
            raise InputError(f'the file has lost its output {name}: export the checkpoint again')
        scores = torch.from_numpy(self.session.run(image, [name])[0][:1]).float()
        return scores if self.is_hssn else _logarithm(scores)


@dataclass(frozen=True)
class ForeignLogits:
    """Does the same with any other file, which the flags describe."""

    session: OnnxSession
    options: Options

    def __post_init__(self) -> None:
        file, bands, options = self.session.file, self.session.bands, self.options
        if bands not in (1, 3):
            raise InputError(
                f'{file} takes {bands} bands, but only RGB and grey images can be given to a file '
                'that `export` did not write: score its outputs with mmseg_hyp.HierarchyScores'
            )
        for flag, values in (('--mean', options.mean), ('--std', options.std)):
            if len(values) not in (0, 1, bands) or not np.isfinite(values).all():
                raise InputError(
                    f"{flag} takes one number, or one for each of the model's {bands} bands; got "
                    f'{list(values)}'
                )
        if options.std and min(options.std) < 1:
            raise InputError(
                f'--mean and --std are on the scale from 0 to 255, but --std is {list(options.std)}'
                ': multiply both by 255'
            )
        if options.mean and all(0 < value < 1 for value in options.mean):
            raise InputError(
                f'--mean is on the scale from 0 to 255, but it is {list(options.mean)}: multiply '
                'it by 255'
            )
        if self.session.takes_bytes and (options.mean or options.std):
            raise InputError(f'{file} takes 8-bit pixels as they are: leave out --mean and --std')

    def __call__(self, image: Tensor, tree: Hierarchy) -> Tensor:
        options = self.options
        if self.session.bands == 1:
            image = (image * _by_band(_LUMA)).sum(1, keepdim=True)
        elif options.bgr:
            image = image.flip(1)
        image = (image - _by_band(options.mean or [0])) / _by_band(options.std or [1])
        outputs = self.session.run(image, self.session.output_names)
        return self._as_logits(self._find_scores(outputs, sum(tree.sizes)))

    def _find_scores(self, outputs: Sequence[Any], channels: int) -> Tensor:
        """Return the first output that has a score for each class, as (1, K, h, w)."""
        maps = [output for output in outputs if np.ndim(output) == 4 and output.dtype.kind == 'f']
        axes = (3, 1) if self.session.is_channels_last else (1, 3)
        for wanted in (channels, 1) if channels == 2 else (channels,):
            for output in maps:
                for axis in axes:
                    if output.shape[axis] == wanted:
                        return torch.from_numpy(output[:1]).float().movedim(axis, 1)

        found = ', '.join(
            f'{name} {getattr(output, "dtype", "list")} {getattr(output, "shape", "")}'
            for name, output in zip(self.session.output_names, outputs, strict=True)
        )
        if not maps:
            advice = 'export the scores as floats, from before the argmax'
        elif self.options.hssn:
            advice = 'give the --hierarchy that the model learned'
        else:
            advice = "name the model's classes with --classes, or give --hssn for an HSSN model"
        raise InputError(
            f'the file gives {found}, but the test needs scores of shape (N, {channels}, H, W) or '
            f'(N, H, W, {channels}): {advice}'
        )

    def _as_logits(self, scores: Tensor) -> Tensor:
        is_binary = scores.shape[1] == 1
        low, high = (float(value) for value in scores.aminmax())
        if self.options.probabilities:
            if low < -_RANGE_TOLERANCE or high > 1 + _RANGE_TOLERANCE:
                raise InputError(
                    f'the output has values from {low:.3g} to {high:.3g}, which are not '
                    'probabilities: leave out --probabilities'
                )
            return _logarithm(torch.cat([1 - scores, scores], 1) if is_binary else scores)
        if (low >= 0 and high <= 1) if is_binary else are_probabilities(scores):
            raise InputError('the output holds probabilities, and not logits: give --probabilities')
        warn_of_sigmoid(scores)
        return torch.cat([torch.zeros_like(scores), scores], 1) if is_binary else scores


def _by_band(values: Sequence[float]) -> Tensor:
    return torch.tensor(values, dtype=torch.float32).view(-1, 1, 1)


def _logarithm(probabilities: Tensor) -> Tensor:
    return probabilities.clamp_min(_SMALLEST_PROBABILITY).log_()
