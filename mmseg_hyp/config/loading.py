"""Finding and reading a config file."""

import difflib
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.runner import Runner

import mmseg_hyp.plugin  # noqa: F401
from mmseg_hyp.checkpoints.migrations import migrate_config
from mmseg_hyp.checkpoints.saved_configs import is_saved
from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.settings import shipped_configs

#: Top-level keys that this package reads, besides those of the Runner.
_OPTIONAL_KEYS = ('min_weight_fit', 'recovery_interval', 'task', 'test_domains')


def load_config(name: str | Path, cfg_options: Mapping[str, Any] | None = None) -> Config:
    """Read a config file. A relative path that does not exist is looked up among our own.

    Args:
        name: Such as ``'configs/camvid/flat_hyp_r18.py'``, with or without ``configs/``.
        cfg_options: Values for dotted keys, as from ``--cfg-options``.
    """
    path = _find(Path(name).expanduser())
    try:
        config = Config.fromfile(path)
    except Exception as error:  # A config is a program, and can fail in any way.
        raise InputError(
            f'{path} is not a usable config: {type(error).__name__}: {error}'
        ) from error
    if is_saved(config):
        migrate_config(config)
    _refuse_typos(config, cfg_options or {})
    try:
        config.merge_from_dict(dict(cfg_options or {}))
    except (LookupError, TypeError) as error:
        raise InputError(f'--cfg-options does not fit {path}: {error}') from None
    config.setdefault('default_scope', 'mmseg')
    return config


def _refuse_typos(config: Config, cfg_options: Mapping[str, Any]) -> None:
    """Refuse a new key that is nearly a known one. Any other may be for a user's own hook."""
    known = [*config, *_OPTIONAL_KEYS, *inspect.signature(Runner).parameters]
    for key in {name.partition('.')[0] for name in cfg_options} - set(known):
        if close := difflib.get_close_matches(key, known, n=1, cutoff=0.85):
            raise InputError(f'--cfg-options sets {key}, which nothing reads: is it {close[0]}?')


def _find(path: Path) -> Path:
    shipped = shipped_configs()
    for candidate in (path, shipped / path, shipped.parent / path):
        if candidate.is_file():
            return candidate
    known = [str(file.relative_to(shipped.parent)) for file in shipped.rglob('*.py')]
    close = difflib.get_close_matches(str(path), known, n=1)
    hint = f'; did you mean {close[0]}?' if close else ''
    raise FileNotFoundError(f'there is no config file {path}{hint}')
