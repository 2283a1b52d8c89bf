"""Backbone weights from the Hugging Face Hub: ``checkpoint='hf://timm/resnet18.a1_in1k'``."""

from typing import Any

from mmengine.runner.checkpoint import CheckpointLoader
from torch import Tensor

_SCHEME = 'hf://'


@CheckpointLoader.register_scheme(_SCHEME)
def load_from_huggingface(filename: str, map_location: Any = None) -> dict[str, Tensor]:
    """Fetch a repository's ``model.safetensors``, or take it from the Hub's local cache."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    path = hf_hub_download(filename.removeprefix(_SCHEME), 'model.safetensors')
    return load_file(path, device=str(map_location or 'cpu'))
