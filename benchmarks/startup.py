"""Many small images: listing them against ``os.walk``, and the wait for the first training step."""

import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import Case, Cost
from mmseg_hyp.tasks.segmentation.datasets.folder import Folder

_COUNTS = (10_000, 100_000)
_FIRST_STEP = 'Iter(train)'


def cases(device: str) -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as folder:
        few = _write_folder(Path(folder, 'few'), 20)
        for count in _COUNTS:
            yield from _cases(_write_folder(Path(folder, str(count)), count), few, count)


def _cases(root: Path, few: Path, count: int) -> Iterator[Case]:
    yield Case(
        f'listing {count:,} images, against `os.walk`',
        lambda: Folder(root, 'train'),
        lambda: list(os.walk(root)),
    )
    with tempfile.TemporaryDirectory() as cache:
        yield Case(
            f'first step on {count:,} new images, against 20 images',
            lambda: _first_step(root, tempfile.mkdtemp(dir=cache)),
            lambda: _first_step(few, cache),
        )
        _first_step(root, cache)
        yield Case(
            f'first step on {count:,} images that were checked before, against 20 images',
            lambda: _first_step(root, cache),
            lambda: _first_step(few, cache),
        )


def _write_folder(root: Path, count: int) -> Path:
    """JPEG images and PNG masks of 64x64 pixels."""
    mask = np.zeros((64, 64), np.uint8)
    mask[20:40, 10:50] = 1
    image = np.random.default_rng(0).normal(90 + 60 * mask[..., None], 20, (64, 64, 3))
    for kind, pixels, name in (('images', image.clip(0, 255), 'jpeg'), ('masks', mask, 'png')):
        content = io.BytesIO()
        Image.fromarray(pixels.astype(np.uint8)).save(content, name)
        for split, length in (('train', count), ('val', 20)):
            (root / kind / split).mkdir(parents=True)
            for number in range(length):
                (root / kind / split / f'{number:06}.{name}').write_bytes(content.getvalue())
    (root / 'hierarchy.yaml').write_text('rest: [background]\nthing: [object]\n')
    return root


def _first_step(root: Path, cache: str) -> Cost:
    """The time from starting ``train`` to the log line of its first step."""
    with tempfile.TemporaryDirectory() as work_dir:
        arguments = ['configs/own/flat_hyp_r18.py', '--smoke', '--data-root', str(root)]
        command = [sys.executable, '-m', 'mmseg_hyp', 'train', *arguments, '--work-dir', work_dir]
        environment = {**os.environ, 'XDG_CACHE_HOME': cache, 'PYTHONUNBUFFERED': '1'}
        start = time.perf_counter()
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as process:
            assert process.stdout
            next(line for line in process.stdout if _FIRST_STEP in line)
            seconds = time.perf_counter() - start
            process.communicate()
    return Cost(seconds, 0)
