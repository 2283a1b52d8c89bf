"""MMEngine and MMCV call ``pkgutil.find_loader``, which Python 3.14 removed."""

import pkgutil
from importlib.abc import Loader
from importlib.util import find_spec


def apply() -> None:
    vars(pkgutil).setdefault('find_loader', _find_loader)


def _find_loader(name: str) -> Loader | None:
    spec = find_spec(name)
    return spec.loader if spec else None
