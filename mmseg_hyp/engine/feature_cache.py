"""Keeping a frozen backbone's features on disk, so that each image is computed once.

A file is named by a hash of the pixels that enter the backbone, of its weights and settings, and
of the precision. Whatever changes a feature therefore changes the name, and no file can be stale.
"""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from mmseg_hyp.engine.transformers_backbone import TransformersBackbone
from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.files import atomic_write

#: It has the range of float32, so no feature overflows.
_STORED = torch.bfloat16
BYTES_PER_VALUE = _STORED.itemsize
_SUFFIX = '.features'
#: This much of the disk is left for checkpoints.
_SPARE_BYTES = 10**9
_ADVICE = 'With --cfg-options, set default_hooks.feature_cache.folder to another place'


class FeatureCache:
    """Gives the feature maps of a batch, from files where it can.

    Features are rounded to 16 bits, also when they have just been computed, so a result does not
    depend on what the cache holds. Only the current batch is in memory.

    Args:
        backbone: A frozen backbone with its final weights.
        folder: Where the files are. Runs may share it, also at the same time.
        max_bytes: The most that the files take. To stay below it, the files that were used longest
            ago are deleted. If this run's own files fill it, further images are computed each time.
        processes: How many processes of this run write to the folder.

    Attributes:
        hits: How often an image's features were read.
        misses: How often they were computed.
    """

    def __init__(
        self, backbone: TransformersBackbone, folder: Path, max_bytes: int, processes: int = 1
    ) -> None:
        self.backbone, self.folder = backbone, folder
        self.fingerprint = _fingerprint(backbone)
        self.hits = self.misses = 0
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            cause = 'it is a file' if folder.is_file() else error.strerror
            raise InputError(f'{folder} cannot hold the features ({cause}). {_ADVICE}') from None

        found = []
        for path in folder.glob(f'*{_SUFFIX}*'):  # A run that was killed may have left a part.
            with contextlib.suppress(FileNotFoundError):  # Another run may be deleting files.
                status = path.stat()
                found.append((status.st_mtime_ns, status.st_size, path))
        self._earlier_files = sorted(found, reverse=True)
        used = sum(size for _, size, _ in found)
        self._max_bytes = max_bytes
        self._disk_bytes = max(used + shutil.disk_usage(folder).free - _SPARE_BYTES, 0)
        self._room = (min(max_bytes, self._disk_bytes) - used) // processes

    def require_disk(self, needed: float) -> None:
        """Refuse a run whose features take ``needed`` bytes, if the disk is the limit."""
        if min(needed, self._max_bytes) > self._disk_bytes:
            raise InputError(
                f'the features need {min(needed, self._max_bytes) / 1e9:.1f} GB in {self.folder}, '
                f'whose disk can spare only {self._disk_bytes / 1e9:.1f} GB. {_ADVICE}, or '
                'lower default_hooks.feature_cache.max_gigabytes'
            )

    def _make_room(self, size: int) -> bool:
        while self._room < size and self._earlier_files:
            last_use, freed, path = self._earlier_files.pop()
            with contextlib.suppress(OSError):
                if path.stat().st_mtime_ns == last_use:  # This run has not used it.
                    path.unlink()
                    self._room += freed
        return self._room >= size

    def __call__(self, images: Tensor) -> Sequence[Tensor]:
        if len(images) == 1:
            return [maps.to(images.dtype) for maps in self._features_of(images)]
        return [torch.cat(maps) for maps in zip(*map(self, images.split(1)), strict=True)]

    def _features_of(self, image: Tensor) -> Sequence[Tensor]:
        kind = image.device.type
        precision = torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
        digest = hashlib.sha256(f'{image.shape} {image.dtype} {kind} {precision}'.encode())
        digest.update(_bytes_of(image))
        path = self.folder / f'{self.fingerprint}-{digest.hexdigest()[:32]}{_SUFFIX}'
        with contextlib.suppress(OSError, SafetensorError):  # A missing or cut file is made again.
            stored = load_file(path, device=str(image.device))
            os.utime(path)
            self.hits += 1
            return [stored[str(index)] for index in range(len(stored))]

        self.misses += 1
        with torch.no_grad():
            maps = [each.to(_STORED).contiguous() for each in self.backbone.feature_maps(image)]
        content = save({str(index): each for index, each in enumerate(maps)})
        if self._make_room(len(content)):
            self._room -= len(content)
            # If the disk fills up after all, that costs only time.
            with contextlib.suppress(OSError), atomic_write(path) as stream:
                stream.write(content)
        return maps


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data


def _fingerprint(backbone: TransformersBackbone) -> str:
    settings = (backbone.architecture, backbone.out_indices, backbone.input_scale)
    digest = hashlib.sha256(f'{settings} {metadata.version("transformers")}'.encode())
    for tensor in backbone.state_dict().values():
        digest.update(_bytes_of(tensor))
    return digest.hexdigest()[:16]
