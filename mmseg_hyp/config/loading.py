"""Finding a config, and its parts."""

import difflib
import inspect
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.runner import Runner

from mmseg_hyp.checkpoints.saved_configs import is_saved
from mmseg_hyp.checkpoints.work_dirs import last_checkpoint
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.segmentation.datasets.paired import BY_NAME
from mmseg_hyp.utils.settings import datasets_in, shipped_configs, type_name

#: Training sets this key in the config that it saves.
SAVED_KEY = 'saved_by_training'
#: Top-level keys that this package reads, besides those of the Runner.
_OPTIONAL_KEYS = ('min_weight_fit', 'recovery_interval')
_GENERATED = ('Lines', 'Planes')
_ALSO_SPLIT = ('hlw', 'planes', 'sceneflow')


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
    if is_saved(config) and config.get('resume'):  # 0.1.0 saved where a run had last resumed
        config.load_from = None
    _refuse_typos(config, options or {})
    try:
        config.merge_from_dict(dict(options or {}))
    except (LookupError, TypeError) as error:
        raise InputError(f'--cfg-options does not fit {path}: {error}') from None
    for phase in ('train', 'val', 'test'):
        for dataset in datasets_of(config, phase):
            if data_root is not None:
                if dataset.get('type') in _GENERATED:
                    raise InputError(f'{path} generates its data, so it takes no --data-root')
                dataset['data_root'] = data_root
            # Left to itself a dataset takes the split that is reported, to train on too.
            if phase != 'test' and str(dataset.get('type')).lower() in (*BY_NAME, *_ALSO_SPLIT):
                dataset.setdefault('split', phase)
    config.setdefault('default_scope', 'mmseg')
    return config


def _refuse_typos(config: Config, options: Mapping[str, Any]) -> None:
    """A new key may be for a hook of the user's own, unless it is nearly a known one."""
    known = [*config, *_OPTIONAL_KEYS, *inspect.signature(Runner).parameters]
    for key in {name.partition('.')[0] for name in options} - {*known}:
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


def choose_work_dir(config: Config, flag: str | None) -> Path:
    """The flag, else the config's own, else ``work_dirs/<config name>``.

    A config that lies among its run's checkpoints means that folder, wherever it was at first.
    """
    source = Path(config.filename)
    own = source.parent if is_saved(config) and last_checkpoint(source.parent) else None
    return Path(flag or own or config.get('work_dir') or f'work_dirs/{source.stem}').expanduser()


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
