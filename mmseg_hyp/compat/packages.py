"""``_base_ = 'mmseg::...'`` finds packages through ``pkg_resources``, which setuptools dropped.

This patch finds them with ``importlib``. It also lets ``'mmseg_hyp::...'`` name one of this
package's configs, since MMEngine knows only OpenMMLab's packages.
"""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from mmengine.config import config

from mmseg_hyp.compat._wrapping import wrap
from mmseg_hyp.utils.settings import shipped_configs

#: MMEngine asks for a distribution's name, which can differ from that of its module.
_MODULES = {'mmsegmentation': 'mmseg'}


def apply() -> None:
    config.is_installed = lambda package: _origin(package) is not None
    config.get_installed_path = lambda package: str(Path(str(_origin(package))).parent)
    wrap(config.Config, '_get_cfg_path', _find_base)


def _find_base(original: Callable[..., object], name: str, child: str) -> object:
    package, _, path = name.partition('::')
    if package == 'mmseg_hyp' and path:
        return str(shipped_configs() / path.removeprefix('configs/')), None
    return original(name, child)


def _origin(package: str) -> str | None:
    spec = find_spec(_MODULES.get(package, package))
    return spec.origin if spec else None
