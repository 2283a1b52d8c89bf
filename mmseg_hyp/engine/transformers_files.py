"""Reading the architecture and the weights of a ``transformers`` model, and nothing else.

``transformers`` can run code that a model's files name. So its config is reduced here to the plain
settings of one of the library's own backbones, and weights are read only from safetensors files.
"""

import json
from pathlib import Path
from typing import Any

from torch import Tensor

from mmseg_hyp.compat.checksums import verify_hub_file
from mmseg_hyp.errors import InputError, abbreviate

#: ImageNet's statistics, for a model that does not state its own.
_NORMALISATION = {'image_mean': [0.485, 0.456, 0.406], 'image_std': [0.229, 0.224, 0.225]}
#: The stages that are read are a setting of the backbone, and the config derives their names.
_DERIVED = {'out_features', 'out_indices', 'stage_names'}
#: A classification model lacks the layers that normalise each stage's output.
_NEW_LAYERS = 'hidden_states_norms.'


def read_architecture(name: str) -> str:
    """Return a model's settings and normalisation as JSON, from the Hub or a local folder."""
    folder = _folder_of(name, ['config.json', 'preprocessor_config.json'])
    stated = _read_json(folder / 'config.json')
    preprocessing = folder / 'preprocessor_config.json'
    statistics = _read_json(preprocessing) if preprocessing.is_file() else {}
    if statistics.get('do_normalize') is False:
        statistics = {'image_mean': [0, 0, 0], 'image_std': [1, 1, 1]}
    normalisation = {key: statistics.get(key) or value for key, value in _NORMALISATION.items()}
    return json.dumps({**_plain_settings(stated, name), **normalisation})


def normalisation_of(architecture: str) -> dict[str, list[float]]:
    """Return the ``mean`` and ``std`` that a model expects, for RGB values from 0 to 255."""
    settings = json.loads(architecture)
    return {
        key: [round(255 * value, 6) for value in settings[f'image_{key}']]
        for key in ('mean', 'std')
    }


def config_of(architecture: str) -> Any:
    """Return the ``transformers`` config of an architecture, which may come from anyone."""
    from transformers import AutoConfig

    return AutoConfig.for_model(**_plain_settings(json.loads(architecture), 'the checkpoint'))


def read_weights(name: str, backbone_class: Any, config: Any) -> dict[str, Tensor]:
    """Return a model's pretrained weights, under the names that its backbone class gives them."""
    from safetensors import SafetensorError
    from transformers.utils import logging

    folder = _folder_of(name, ['config.json', 'model*.safetensors*'])
    files = list(folder.glob('model*.safetensors'))
    if not files:
        raise InputError(
            f'{name} has no model.safetensors, and other weight files can hold code. If you are '
            f'offline, run `hf download {name}` first. Otherwise convert the model with '
            'save_pretrained, and name that folder'
        )
    for file in files:
        verify_hub_file(file)
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # It would list the classifier's weights as unexpected.
    try:
        model, report = backbone_class.from_pretrained(
            folder,
            config=config,
            use_safetensors=True,
            use_kernels=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    except SafetensorError as error:
        raise InputError(f'the weights of {name} are damaged ({error})') from None
    finally:
        logging.set_verbosity(verbosity)
    missing = [key for key in report['missing_keys'] if _NEW_LAYERS not in key]
    if unfit := sorted([*missing, *(key for key, *_ in report['mismatched_keys'])]):
        raise InputError(f'the weights of {name} do not fit its config.json: {abbreviate(unfit)}')
    return model.state_dict()


def _folder_of(name: str, patterns: list[str]) -> Path:
    """Return a local folder, or download these files of a Hub model into the Hub's cache."""
    from huggingface_hub import constants, errors, snapshot_download

    if (folder := Path(name).expanduser()).is_dir():
        return folder
    try:
        return Path(snapshot_download(name, allow_patterns=patterns))
    except (OSError, errors.HFValidationError) as error:
        raise InputError(
            f'the backbone {name} is not a folder, and could not be downloaded '
            f'({type(error).__name__}). Check its name. If this machine is offline, run '
            f'`hf download {name}` on another, and copy its cache to {constants.HF_HUB_CACHE}'
        ) from None


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        raise InputError(
            f'{path.parent} is not a transformers model: it lacks {path.name}'
        ) from None
    except (ValueError, TypeError) as error:
        raise InputError(f'{path} is not a valid config: {error}') from None


def _plain_settings(stated: dict[str, Any], source: str) -> dict[str, Any]:
    """Keep the settings that belong to the architecture, and refuse one that is no backbone.

    The settings that all models share are dropped, since they can name code and kernels to fetch.
    """
    from transformers import AutoConfig, PreTrainedConfig
    from transformers.models.auto.modeling_auto import MODEL_FOR_BACKBONE_MAPPING_NAMES

    kind = stated.get('model_type')
    supported = sorted(set(MODEL_FOR_BACKBONE_MAPPING_NAMES) - {'timm_backbone'})
    if kind not in supported:
        raise InputError(
            f'{source} has the model type {kind!r}, which transformers cannot use as a backbone. '
            f'These can: {", ".join(supported)}'
        )
    own = AutoConfig.for_model(kind).to_dict().keys() - PreTrainedConfig().to_dict().keys()
    settings = {
        key: stated[key]
        for key in sorted(own - _DERIVED)
        if key in stated and not key.startswith('_') and not isinstance(stated[key], dict)
    }
    return {'model_type': kind, **settings}
