"""Where the configs are, and what their nested settings hold."""

import copy
from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any

_TASKS = {'HorizonHead': 'horizon', 'DisparityHead': 'stereo'}


def shipped_configs() -> Path:
    """The folder of our own configs: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / 'configs' if (package / 'configs').is_dir() else package.parent / 'configs'


def nodes(settings: Any) -> Iterator[MutableMapping[str, Any]]:
    """Yield every mapping inside nested settings. The caller may change each."""
    if isinstance(settings, MutableMapping):
        yield settings
        settings = list(settings.values())
    if isinstance(settings, list | tuple):
        for child in settings:
            yield from nodes(child)


def datasets_in(settings: Any) -> list[MutableMapping[str, Any]]:
    """The datasets inside nested settings, without their wrappers."""
    return [node for node in nodes(settings) if 'pipeline' in node]


def type_name(kind: Any) -> str:
    """A config gives a type by its name, or as the class itself."""
    return getattr(kind, '__name__', str(kind))


def model_of(config: Mapping[str, Any]) -> Any:
    """A copy of the model's settings, completed as a Runner would, that fetches no weights."""
    model = copy.deepcopy(config['model'])
    if config.get('data_preprocessor'):
        model.setdefault('data_preprocessor', dict(config['data_preprocessor']))
    for part in nodes(model):
        forget_pretrained(part)
    return model


def task_of(model: Mapping[str, Any]) -> str:
    """``'horizon'``, ``'stereo'`` or ``'segmentation'``, from a model's settings."""
    kinds = {part.get('type') for part in nodes(model)}
    return next((task for head, task in _TASKS.items() if head in kinds), 'segmentation')


def forget_pretrained(part: MutableMapping[str, Any]) -> None:
    """Keep one part of a model from fetching the weights that its ``pretrained`` names."""
    part.pop('pretrained', None)
    if part.get('type') == 'TIMMBackbone':  # it fetches them by default
        part['pretrained'] = False
