"""Looking into nested settings."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

_TASKS = {'HorizonHead': 'horizon', 'DisparityHead': 'stereo'}


def nodes(settings: Any) -> Iterator[MutableMapping[str, Any]]:
    """Yield every mapping inside nested settings. The caller may change each."""
    if isinstance(settings, MutableMapping):
        yield settings
        settings = list(settings.values())
    if isinstance(settings, list | tuple):
        for child in settings:
            yield from nodes(child)


def task_of(model: Mapping[str, Any]) -> str:
    """``'horizon'``, ``'stereo'`` or ``'segmentation'``, from a model's settings."""
    kinds = {part.get('type') for part in nodes(model)}
    return next((task for head, task in _TASKS.items() if head in kinds), 'segmentation')


def forget_pretrained(part: MutableMapping[str, Any]) -> None:
    """Keep one part of a model from fetching the weights that its ``pretrained`` names."""
    part.pop('pretrained', None)
    if part.get('type') == 'TIMMBackbone':  # it fetches them by default
        part['pretrained'] = False
