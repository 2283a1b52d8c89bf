"""Checkpoints load without unrestricted pickle.

MMEngine's checkpoints hold log histories and numpy values, which torch's ``weights_only`` loader
refuses, so MMEngine cannot load its own files. From a URL it loads anything, code included. With
this patch, both use ``weights_only`` with the few types that such a checkpoint needs, and verify
the file's checksums first.
"""

import hashlib
import pickle
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.error import URLError
from urllib.parse import urlsplit

import torch
from mmengine.runner import Runner, checkpoint

from mmseg_hyp.compat._allowed_types import allowed_globals
from mmseg_hyp.compat._wrapping import wrap
from mmseg_hyp.compat.checksums import verify_archive
from mmseg_hyp.errors import InputError

#: Files from these hosts keep their names, which hold a checksum, so other tools can share them.
_MODEL_ZOOS = ('download.openmmlab.com', 'download.pytorch.org')
#: torch raises these on a file that is truncated or is not a checkpoint.
_LOAD_ERRORS = (
    pickle.UnpicklingError,
    RuntimeError,
    EOFError,
    LookupError,
    struct.error,
    AssertionError,
    AttributeError,
    TypeError,
    ValueError,
)


def apply() -> None:
    checkpoint.CheckpointLoader.register_scheme('', load_from_local, force=True)
    wrap(checkpoint, 'load_url', _load_url)
    wrap(Runner, 'load_checkpoint', _without_config_code)


def load_from_local(filename: str, map_location: Any = None) -> Any:
    """Read a checkpoint file, running no code from it."""
    path = Path(filename).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f'there is no checkpoint file {path}')
    verify_archive(path)
    with path.open('rb') as stream, _restricted(filename, (*_LOAD_ERRORS, OSError)):
        return torch.load(stream, map_location=map_location, weights_only=True)


def _load_url(original: Callable[..., Any], url: str, **kwargs: Any) -> Any:
    """Cache a download by its URL. torch uses only the file name, which two runs can share."""
    parts = urlsplit(url)
    name = Path(parts.path).name
    if parts.hostname not in _MODEL_ZOOS:
        name = f'{hashlib.sha256(url.encode()).hexdigest()[:8]}_{name}'
    cached = Path(kwargs.get('model_dir') or Path(torch.hub.get_dir(), 'checkpoints'), name)
    if not cached.exists():
        _download(url, cached, progress=kwargs.get('progress', True))
    verify_archive(cached)
    with _restricted(f'{url}, kept as {cached},', _LOAD_ERRORS):
        return original(url, weights_only=True, file_name=name, **kwargs)


def _download(url: str, path: Path, progress: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    print(f'Downloading {url} to {path}')
    try:
        torch.hub.download_url_to_file(url, str(path), progress=progress)
    except URLError as error:
        raise InputError(
            f'{url} could not be downloaded ({error.reason}). Without internet, fetch it on '
            f'another machine and save it as {path}'
        ) from None


def _without_config_code(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Drop ``meta['config']``, which ``Runner.resume`` would run. MMEngine never writes it."""
    loaded = original(*args, **kwargs)
    loaded.get('meta', {}).pop('config', None)
    return loaded


@contextmanager
def _restricted(source: str, errors: tuple[type[Exception], ...]) -> Iterator[None]:
    # On exit, safe_globals removes its entries, so leave out those that the user has allowed.
    known = torch.serialization.get_safe_globals()
    additions = [item for item in allowed_globals() if item not in known]
    try:
        with torch.serialization.safe_globals(additions):
            yield
    except torch.OutOfMemoryError:
        raise
    except errors as error:
        if wanted := re.search(r'GLOBAL (\S+)', str(error)):
            raise InputError(
                f'{source} asks for {wanted[1]}, which could run code; only tensors and plain '
                'values are loaded'
            ) from error
        if 'not in the zipfile format' in str(error):
            raise InputError(
                f'{source} is cut short or damaged, or has the format from before PyTorch 1.6, '
                f'which torch {torch.__version__} refuses. Use torch 2.13, as `make install` '
                'does. Or, if you trust the file, rewrite it once with '
                'torch.save(torch.load(FILE, weights_only=False), FILE)'
            ) from error
        raise InputError(f'{source} is cut short, damaged or not a checkpoint') from error
