"""``_base_ = 'mmseg::...'`` finds packages through ``pkg_resources``, which setuptools dropped."""

from importlib.util import find_spec
from pathlib import Path

from mmengine.config import config

#: MMEngine asks by distribution name.
_MODULES = {'mmsegmentation': 'mmseg'}


def apply() -> None:
    config.is_installed = lambda package: _origin(package) is not None
    config.get_installed_path = lambda package: str(Path(str(_origin(package))).parent)


def _origin(package: str) -> str | None:
    spec = find_spec(_MODULES.get(package, package))
    return spec.origin if spec else None
