"""A trained model, ready to predict, without a Runner."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope
from mmseg.registry import MODELS

from mmseg_hyp.checkpoints.reading import Checkpoint, require_fit, weights_of
from mmseg_hyp.engine.speed import prepare_for_inference
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.segmentation.models.coarse import predict_coarsely


def load_model(
    settings: Mapping[str, Any],
    checkpoint: Checkpoint,
    classes: Sequence[str] | None = None,
    device: str | None = None,
) -> Any:
    """Build a model and fill it. By default it runs on a GPU, if there is one."""
    with DefaultScope.overwrite_default_scope('mmseg'), warnings.catch_warnings():
        warnings.filterwarnings('ignore', '.*(build_loss|avg_non_ignore)')  # nothing is trained
        model = revert_sync_batchnorm(MODELS.build(settings))
    require_fit(model, checkpoint, classes)
    model.load_state_dict(weights_of(checkpoint), strict=False)
    prepare_for_inference(model)
    predict_coarsely(model)
    try:
        return model.requires_grad_(False).to(
            device or ('cuda' if torch.cuda.is_available() else 'cpu')
        )
    except (RuntimeError, AssertionError) as error:
        raise InputError(f'the device {device!r} cannot be used: {error}') from None
