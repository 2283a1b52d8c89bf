"""A trained model that is ready to predict. Every command that uses a checkpoint loads it here."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope
from mmseg.registry import MODELS, TRANSFORMS

from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.checkpoints.reading import Checkpoint, metadata_of, require_fit, weights_of
from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.engine.speed import prepare_for_inference
from mmseg_hyp.engine.wrappers import unwrapped
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.image_temperature import ImageTemperature
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.ops.precision import without_tf32
from mmseg_hyp.task import get_task


class TrainedModel:
    """A model with a checkpoint's weights, and what the checkpoint says about it.

    Args:
        model: The module, as :func:`load_module` returns it.
        checkpoint: From ``read_checkpoint``. Only its metadata is read.
        spec: The model's description. Its hierarchy may be another than the checkpoint's.
        amp: Whether :meth:`predict_batch` uses mixed precision.

    Attributes:
        task: The model's task.
        metadata: What this package stored in the checkpoint.
        calibration: The part of the checkpoint's calibration that holds under ``spec``'s tree.
        threshold: The probability that back-off asks for, if any.
        why_no_threshold: The reason, if the checkpoint has a threshold that is not used.
        sets: The ``threshold``, ``coverage`` and ``confidence`` of each output's prediction sets,
            by its name. It is empty unless ``calibrate`` fitted them.
        uncertainty: The measure of which predictions have a map, if any.
        camera: What the task needs to give predictions depths, if they are to have them.
        check_views: Whether a pair is checked for swapped or unrectified views.
    """

    def __init__(
        self, model: Any, checkpoint: Checkpoint, spec: ModelSpec, amp: bool = False
    ) -> None:
        self.spec, self.task, self.amp = spec, get_task(spec.task), amp
        self.metadata = metadata_of(checkpoint)
        self.model = model

        self.calibration = dict(self.metadata.get('calibration', {}))
        self.why_no_threshold: str | None = None
        # The temperature is fitted on the classes and holds under any tree. The threshold does not.
        if 'threshold' in self.calibration:
            fitted = ModelSpec.stored_in(checkpoint)
            if not fitted or fitted.hierarchy.ancestors != self.hierarchy.ancestors:
                del self.calibration['threshold'], self.calibration['accuracy']
                self.calibration.pop('confidence', None)
                self.why_no_threshold = (
                    'no back-off, because its threshold was fitted under another hierarchy: '
                    'calibrate with this one'
                )
        self.threshold: float | None = self.calibration.get('threshold')
        self.uncertainty: str | None = None
        self.camera: Any = None
        self.check_views = True
        self.sets: dict[str, dict[str, float]] = self.calibration.get('sets', {})
        if self.sets:
            thresholds = {name: fit['threshold'] for name, fit in self.sets.items()}
            self.task.use_sets(unwrapped(model), thresholds)

    @functools.cached_property
    def hierarchy(self) -> Hierarchy:
        """The tree of the model's classes."""
        return self.spec.hierarchy

    @functools.cached_property
    def image_format(self) -> ImageFormat:
        """The bands and the range of the images that the model takes."""
        return ImageFormat.from_settings(self.spec.image_format)

    @functools.cached_property
    def steps(self) -> list[Any]:
        """The built steps of the test pipeline between loading and packing."""
        for step in self.spec.steps:
            if step['type'] not in self.task.prediction_steps:
                raise InputError(f'the test pipeline has {step["type"]}, which only `test` can run')
        return [TRANSFORMS.build({**step, '_scope_': 'mmseg'}) for step in self.spec.steps]

    @torch.no_grad()
    def predict_batch(self, batch: Mapping[str, Any]) -> list[Any]:
        """Return the model's prediction for each sample of a batch from its test pipeline."""
        device = unwrapped(self.model).data_preprocessor.device
        with torch.autocast(device.type, enabled=self.amp), without_tf32():
            return self.model.test_step(batch)


def load_module(
    settings: Mapping[str, Any],
    checkpoint: Checkpoint,
    classes: Sequence[str] | None = None,
    device: str | None = None,
) -> Any:
    """Build a model with a checkpoint's weights, in evaluation mode and with batch norm folded.

    Args:
        settings: The settings from which the model is built.
        checkpoint: From ``read_checkpoint``. It must fit the model.
        classes: The classes of the data, if they are to be compared with the checkpoint's.
        device: By default a GPU, if there is one.
    """
    with DefaultScope.overwrite_default_scope('mmseg'), warnings.catch_warnings():
        warnings.filterwarnings('ignore', '.*(build_loss|avg_non_ignore)')  # Nothing is trained.
        model = revert_sync_batchnorm(MODELS.build(settings))
    require_fit(unwrapped(model), checkpoint, classes)
    unwrapped(model).load_state_dict(weights_of(checkpoint), strict=False)
    prepare_for_inference(model)
    if by_image := metadata_of(checkpoint).get('calibration', {}).get('by_image'):
        # As a part of the network, it holds in tests, predictions and ONNX files alike.
        classifier = unwrapped(model).get_submodule(by_image['classifier'])
        classifier.register_forward_hook(ImageTemperature.from_settings(by_image).as_hook)
    model.requires_grad_(False)
    try:
        return model.to(device or ('cuda' if torch.cuda.is_available() else 'cpu'))
    except (RuntimeError, AssertionError) as error:
        raise InputError(f'the device {device!r} cannot be used: {error}') from None
