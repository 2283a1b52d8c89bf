"""Recognising the stock parts in a config."""

from typing import Any

_PREFIXES = ('mmengine.', 'mmseg.')


def stock_type_name(kind: Any) -> str | None:
    """Return the bare name of a config's ``type``, which may have a scope or be a class.

    A class from another package gives ``None``, and a name keeps another package's scope, so that
    neither is mistaken for the stock part of the same name.

    Example:
        >>> [stock_type_name(kind) for kind in ('mmseg.DiceLoss', 'mmdet.DiceLoss', dict)]
        ['DiceLoss', 'mmdet.DiceLoss', None]
    """
    if isinstance(kind, type) and kind.__module__.startswith(_PREFIXES):
        return kind.__name__
    if not isinstance(kind, str):
        return None
    return kind.partition('.')[2] if kind.startswith(_PREFIXES) else kind
