"""Temperature scaling and back-off for any model's logits."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.backoff import ROOT, back_off
from mmseg_hyp.evaluation.chunks import Logits, argmax_with_values, batch_images
from mmseg_hyp.evaluation.image_temperature import (
    ImageTemperature,
    fit_image_temperature,
    logit_spread,
)
from mmseg_hyp.evaluation.temperature import PixelSampler, fit_temperature
from mmseg_hyp.evaluation.threshold import DEFAULT_CONFIDENCE, check_request, fit_threshold
from mmseg_hyp.hierarchy import HierarchySource
from mmseg_hyp.models.arguments import BatchFormat, resize_logits
from mmseg_hyp.ops.resizing import Resized
from mmseg_hyp.utils.files import write_text

FORMAT_VERSION = 2


@dataclass(frozen=True)
class CalibratedPrediction:
    """A batch's predictions. Each list has one tensor for each level, with the classes first.

    Attributes:
        probabilities: (N, nodes, ...) calibrated probabilities.
        labels: (N, ...) indices into ``hierarchy.levels[level]``.
        confidence: (N, ...) the probability of that label. For HSSN it is the path score.
        backoff: (N, ...) the deepest node that reaches the threshold, as an index into
            ``Calibrator.node_names``. It is ``None`` if no accuracy was asked for.
    """

    probabilities: list[Tensor]
    labels: list[Tensor]
    confidence: list[Tensor]
    backoff: Tensor | None


class Calibrator:
    """Fit a temperature, and a back-off threshold for an accuracy, on batches of logits.

    It keeps a uniform sample of the labelled pixels, with 128 MB of logits at most, on the CPU.
    Fit it in one process, on images that neither the training nor the test uses.

    Args:
        hierarchy: A preset, a YAML file, a mapping or a ``Hierarchy``.
        accuracy: The share of pixels, in percent, whose back-off answer is to be right. Without
            it, only the temperature is fitted.
        confidence: The probability, in percent, that the accuracy holds on new images of the same
            kind. It does not hold under shift. Each item of a batch counts as one independent
            image. With 0, the threshold just reaches the accuracy on the images of the fit.
        classes: The class names in label order. By default, the order of the hierarchy's leaves,
            and for a preset that of its dataset.
        group_labels: The group that each further label value stands for, as ``{19: 'vehicle'}``.
        ignore_index: The label of the pixels to ignore.
        hssn: Whether the model has a logit for every node, from training with ``HSSNLoss``.
        align_corners: The argument of that name for resizing the logits.

    Attributes:
        hierarchy: The tree, with its leaves in label order.
        temperature: What the logits are divided by. It is ``None`` until :meth:`fit` has run.
        by_image: A further temperature for each image, if corrupted copies were given and it helps.
        threshold: The probability that back-off asks for, if there is an ``accuracy``.
    """

    def __init__(
        self,
        hierarchy: HierarchySource,
        accuracy: float | None = None,
        confidence: float = DEFAULT_CONFIDENCE,
        *,
        classes: Sequence[str] | None = None,
        group_labels: Mapping[int, str] | None = None,
        ignore_index: int = 255,
        hssn: bool = False,
        align_corners: bool = False,
    ) -> None:
        check_request(accuracy, confidence)
        self.format = BatchFormat.from_arguments(
            hierarchy, classes, hssn, ignore_index, group_labels
        )
        self.hierarchy = self.format.hierarchy
        self.accuracy, self.confidence, self.align_corners = accuracy, confidence, align_corners
        self.temperature: float | None = None
        self.threshold: float | None = None
        self.by_image: ImageTemperature | None = None
        self._sampler, self._corrupted = (
            PixelSampler(self.hierarchy, ignore_index, self.format.groups) for _ in range(2)
        )

    @property
    def node_names(self) -> list[str]:
        """The name of each back-off answer: every level's nodes in turn, and then the root."""
        return [*(name for level in self.hierarchy.levels for name in level), ROOT]

    def update(self, logits: Tensor, labels: Tensor, corrupted: bool = False) -> None:
        """Add a batch of logits (N, K, ...), which may be coarser than the labels (N, ...).

        With ``corrupted``, they are of corrupted copies, such as those from ``corrupt``. Those
        serve only to fit ``by_image``.
        """
        sampler = self._corrupted if corrupted else self._sampler
        for image in batch_images(self.format, logits, labels, self.align_corners):
            sampler.add(*image, separate=logits.ndim == 2)
        if logits.ndim > 2 and labels.numel():
            sampler.spreads.append(logit_spread(logits.detach()).cpu())

    def fit(self) -> Self:
        """Set ``temperature`` and ``threshold`` from all batches so far, and return this object."""
        if not self._sampler.reservoir.offered:
            raise InputError('there is nothing to fit: call update with labelled pixels first')
        sample = self._sampler.sample()
        temperature = fit_temperature({'pixels': sample})
        by_image = None
        if self._corrupted.reservoir.offered:
            by_image = fit_image_temperature(sample, self._corrupted.sample(), temperature)
        if self.accuracy is not None:
            sample = by_image.applied_to(sample, temperature) if by_image else sample
            reached = fit_threshold(sample, temperature, self.accuracy, self.confidence)
            self.threshold = reached['threshold']
        self.temperature, self.by_image = temperature, by_image
        return self

    def scale(self, logits: Tensor) -> Tensor:
        """Divide logits (N, K, ...) by their temperatures. This can be exported to ONNX."""
        temperature = self._fitted_temperature()
        scaled = logits.to(torch.promote_types(logits.dtype, torch.float32)) / temperature
        return self.by_image(scaled) if self.by_image else scaled

    @torch.no_grad()
    def predict(self, logits: Tensor, size: Sequence[int] | None = None) -> CalibratedPrediction:
        """Apply the fit to logits (N, K, ...), after resizing them to ``size`` if that is given."""
        self._fitted_temperature()
        self.format.check_logits(logits)
        scaled = self.scale(logits)
        if size is not None:
            scaled = resize_logits(scaled, size, self.align_corners)
        by_class = scaled.movedim(1, 0)
        reader = Logits(Resized(by_class), self.hierarchy, self.format.per_node)
        probabilities, scores = reader.read(by_class)
        confidence, labels = zip(*map(argmax_with_values, scores), strict=True)
        return CalibratedPrediction(
            [level.movedim(0, 1) for level in probabilities],
            list(labels),
            list(confidence),
            None if self.threshold is None else back_off(probabilities, self.threshold),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit and the settings as JSON. The sample of pixels is not saved."""
        content = {
            'format_version': FORMAT_VERSION,
            'temperature': self._fitted_temperature(),
            'by_image': dataclasses.asdict(self.by_image) if self.by_image else None,
            'threshold': self.threshold,
            'group_labels': [[group.value, group.name] for group in self.format.groups],
            'settings': {
                'hierarchy': self.hierarchy.branches,
                'accuracy': self.accuracy,
                'confidence': self.confidence,
                'ignore_index': self.format.ignore_index,
                'hssn': self.format.per_node,
                'align_corners': self.align_corners,
            },
        }
        write_text(Path(path).expanduser(), json.dumps(content, indent=1, default=float))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that :meth:`save` wrote."""
        try:
            content = json.loads(Path(path).expanduser().read_bytes())
            if content['format_version'] > FORMAT_VERSION:
                raise InputError('the file is from a newer mmseg_hyp: upgrade it')
            settings = {'confidence': 0, **content['settings']}
            calibrator = cls(**settings, group_labels=dict(content['group_labels']))
            temperature, threshold = content['temperature'], content['threshold']
            if not (0 < temperature < math.inf and (threshold is None or 0 <= threshold <= 1)):
                raise InputError('the file needs a positive temperature, and a threshold up to 1')
            if by_image := content.get('by_image'):
                calibrator.by_image = ImageTemperature.from_settings(dict(by_image))
        except InputError as error:
            raise InputError(f'{path}: {error}') from None
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(
                f'{path} is damaged, or is not from Calibrator.save ({type(error).__name__}, '
                f'{error}): fit and save it again'
            ) from None
        calibrator.temperature, calibrator.threshold = temperature, threshold
        return calibrator

    def _fitted_temperature(self) -> float:
        if self.temperature is None:
            raise InputError('the calibrator has not been fitted: call update, and then fit')
        return self.temperature
