"""Finding a config, and its parts."""

import difflib
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

from mmengine import Config

from mmseg_hyp.errors import InputError
from mmseg_hyp.settings import datasets_in, shipped_configs, type_name


def load_config(
    name: str | Path, options: Mapping[str, Any] | None = None, data_root: str | None = None
) -> Config:
    """Read a config file; a relative path that does not exist is looked up among our own.

    Args:
        name: Such as ``'configs/camvid/flat_hyp_r18.py'``, with or without ``configs/``.
        options: Values for dotted keys, as from ``--cfg-options``.
        data_root: Replaces the folder of every dataset.
    """
    path = _find(Path(name).expanduser())
    try:
        config = Config.fromfile(path)
    except Exception as error:  # a config is a program, and can fail in any way
        raise InputError(
            f'{path} is not a usable config: {type(error).__name__}: {error}'
        ) from error
    try:
        config.merge_from_dict(dict(options or {}))
    except (LookupError, TypeError) as error:
        raise InputError(f'--cfg-options does not fit {path}: {error}') from None
    if data_root is not None:
        for phase in ('train', 'val', 'test'):
            for dataset in datasets_of(config, phase):
                dataset['data_root'] = data_root
    config.setdefault('default_scope', 'mmseg')
    return config


def _find(path: Path) -> Path:
    shipped = shipped_configs()
    for candidate in (path, shipped / path, shipped.parent / path):
        if candidate.is_file():
            return candidate
    known = [str(file.relative_to(shipped.parent)) for file in shipped.rglob('*.py')]
    close = difflib.get_close_matches(str(path), known, n=1)
    hint = f'; did you mean {close[0]}?' if close else ''
    raise FileNotFoundError(f'there is no config file {path}{hint}')


def choose_work_dir(config: Config, flag: str | None) -> Path:
    """The flag, else the config's own, else ``work_dirs/<config name>``."""
    default = Path('work_dirs', Path(config.filename).stem)
    return Path(flag or config.get('work_dir') or default).expanduser()


def require(config: Config, purpose: str, *keys: str) -> None:
    """Refuse a config that lacks what a command needs."""
    if missing := [key for key in keys if config.get(key) is None]:
        raise InputError(f'{config.filename} lacks {", ".join(missing)}, which {purpose} needs')


def datasets_of(config: Config, phase: str) -> list[MutableMapping[str, Any]]:
    """The settings of the datasets behind one data loader, without their wrappers."""
    loader = config.get(f'{phase}_dataloader') or {}
    return datasets_in(loader.get('dataset'))


def add_hook(config: Config, **hook: Any) -> None:
    """Add a hook, in place of any of its type: a config that a run saved has that run's."""
    others = [own for own in config.get('custom_hooks') or () if own['type'] != hook['type']]
    config.custom_hooks = [*others, hook]


def dataset_name(settings: Mapping[str, Any]) -> str:
    """The name that a dataset's type has on the command line and in results."""
    return type_name(settings['type']).removesuffix('Dataset').lower()
