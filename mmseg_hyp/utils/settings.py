"""Finding the shipped configs, and the parts of nested settings."""

import copy
from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any


def shipped_configs() -> Path:
    """Return our configs' folder: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / 'configs' if (package / 'configs').is_dir() else package.parent / 'configs'


def nested_dicts(settings: Any) -> Iterator[MutableMapping[str, Any]]:
    """Yield every mapping inside nested settings. The caller may change each."""
    if isinstance(settings, MutableMapping):
        yield settings
        settings = list(settings.values())
    if isinstance(settings, list | tuple):
        for child in settings:
            yield from nested_dicts(child)


def datasets_in(settings: Any) -> list[MutableMapping[str, Any]]:
    """Return the datasets inside nested settings, without their wrappers."""
    return [node for node in nested_dicts(settings) if 'pipeline' in node]


def datasets_of(config: Mapping[str, Any], phase: str) -> list[MutableMapping[str, Any]]:
    """Return the settings of the datasets behind one data loader, without their wrappers."""
    dataset = (config.get(f'{phase}_dataloader') or {}).get('dataset')
    if not dataset:
        return []
    return datasets_in(dataset) or [dataset]


def dataset_name(settings: Mapping[str, Any]) -> str:
    """Return the name that a dataset's type has on the command line and in results."""
    return type_name(settings['type']).removesuffix('Dataset').lower()


def type_name(kind: Any) -> str:
    """Return the name of a type, which a config gives as a name or as the class itself."""
    return getattr(kind, '__name__', str(kind))


def model_of(config: Mapping[str, Any]) -> Any:
    """Copy a model's settings, completed as a Runner would, so that they fetch no weights."""
    model = copy.deepcopy(config['model'])
    if config.get('data_preprocessor'):
        model.setdefault('data_preprocessor', dict(config['data_preprocessor']))
    for part in nested_dicts(model):
        forget_pretrained(part)
    return model


def forget_pretrained(part: MutableMapping[str, Any]) -> None:
    """Keep one part of a model from fetching the weights that its ``pretrained`` names."""
    part.pop('pretrained', None)
    if part.get('type') in ('TIMMBackbone', 'TransformersBackbone'):  # They fetch by default.
        part['pretrained'] = False
