"""Backbone weights from the Hugging Face Hub: ``checkpoint='hf://timm/resnet18.a1_in1k'``."""

from pathlib import Path
from typing import Any

from mmengine.runner.checkpoint import CheckpointLoader
from torch import Tensor

from mmseg_hyp.compat.checksums import verify_hub_file
from mmseg_hyp.errors import InputError

_SCHEME = 'hf://'


@CheckpointLoader.register_scheme(_SCHEME)
def load_from_huggingface(filename: str, map_location: Any = None) -> dict[str, Tensor]:
    """Fetch a repository's ``model.safetensors``, or take it from the Hub's local cache."""
    from huggingface_hub import constants, hf_hub_download
    from safetensors.torch import load_file

    name = filename.removeprefix(_SCHEME)
    try:
        path = hf_hub_download(name, 'model.safetensors')
    except FileNotFoundError:  # The Hub cannot be reached, and the file is not in the cache.
        raise InputError(
            f'{filename} could not be downloaded: run `hf download {name}` on another machine, and '
            f'copy its cache to {constants.HF_HUB_CACHE}'
        ) from None
    verify_hub_file(Path(path))
    return load_file(path, device=str(map_location or 'cpu'))
