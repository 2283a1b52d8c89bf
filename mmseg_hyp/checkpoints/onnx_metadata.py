"""What an exported ONNX file records about its checkpoint, so that ``test`` needs no flags."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from mmseg_hyp import __version__
from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.checkpoints.printed_config import PARSING_ERRORS
from mmseg_hyp.checkpoints.reading import FITTED_IMAGES, Checkpoint, new_metadata
from mmseg_hyp.errors import InputError

_VERSION_KEY = 'mmseg_hyp'
_CHECKPOINT_KEY = 'checkpoint'
#: The fields of a checkpoint's metadata that a test reads, besides the model's description.
_KEPT_FIELDS = ('calibration', FITTED_IMAGES, 'smoke')


def checkpoint_without_weights(spec: ModelSpec, **fields: Any) -> Checkpoint:
    """Describe a model that is not loaded from a checkpoint in the form of one."""
    return {'meta': {'mmseg_hyp': new_metadata(**fields, model_spec=spec.to_json())}}


def metadata_for_export(
    task_fields: Mapping[str, Any], spec: ModelSpec, metadata: Mapping[str, Any]
) -> dict[str, str]:
    """Return an ONNX file's metadata, with each value as JSON.

    Args:
        task_fields: What the model's task records for those who run the file.
        spec: The model's description. Its settings and steps are left out, since the graph has
            them. So is the training folder's path, since the file may be published.
        metadata: What this package stored in the checkpoint.
    """
    record = {**spec.training_data, 'root': ''} if spec.training_data else None
    spec = dataclasses.replace(spec, model={}, steps=[], training_data=record)
    kept = {key: metadata[key] for key in _KEPT_FIELDS if key in metadata}
    fields = {
        **task_fields,
        'calibration': metadata.get('calibration', {}),
        _VERSION_KEY: __version__,
        _CHECKPOINT_KEY: checkpoint_without_weights(spec, **kept),
    }
    return {key: json.dumps(value) for key, value in fields.items()}


def exported_checkpoint(metadata: Mapping[str, str], file: str) -> Checkpoint | None:
    """Return an ONNX file's checkpoint without its weights, if ``export`` wrote the file."""
    if _VERSION_KEY not in metadata:
        return None
    try:
        checkpoint = json.loads(metadata[_CHECKPOINT_KEY])
        if ModelSpec.stored_in(checkpoint):
            return checkpoint
    except InputError:
        raise
    except PARSING_ERRORS:
        pass
    raise InputError(
        f'{file} does not record what a test needs, because an earlier release exported it or '
        'its metadata was changed: export the checkpoint again'
    )
