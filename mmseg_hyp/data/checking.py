"""Reading every file of a dataset, so that a bad one is found before a run and not during it.

Files are read in several processes. What a valid file holds is kept in the user's cache
directory, and it is not read again until its size or its time changes.
"""

import contextlib
import gc
import hashlib
import json
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import platformdirs
from tqdm import tqdm

from mmseg_hyp import __version__
from mmseg_hyp.data.image_format import ImageSummary, inspect_image
from mmseg_hyp.data.label_tables import IGNORED, run_length_encode
from mmseg_hyp.data.samples import Sample
from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.files import write_text

#: With fewer files than this, starting processes takes longer than it saves.
_FEWEST_FOR_PROCESSES = 64
_MOST_PROCESSES = 16
_CACHE_SECONDS = 60 * 24 * 3600


class Samples(Protocol):
    """The samples of a dataset, which are made only when they are asked for."""

    def __len__(self) -> int: ...

    def sample_at(self, index: int) -> Sample: ...

    def files_at(self, index: int) -> Sequence[str]:
        """The paths of a sample's image and then of its label's files."""


class _Record(NamedTuple):
    """What one valid sample holds, as plain values."""

    shape: Sequence[int]
    #: The fields of an ``ImageSummary``, or nothing for an ordinary 8-bit image.
    image: Sequence[Any]
    labels: Sequence[int]
    counts: Sequence[int]
    warnings: Sequence[str]
    conventions: dict[str, str]


@dataclass
class Findings:
    """What a dataset's files hold.

    Attributes:
        images: The summary of each valid image, by its path.
        shapes: The first image of each height and width, by its index.
        sizes: The number of images of each height and width.
        pixels: How many pixels of the valid images have each label value, (256,).
        problems: What stops a run.
        warnings: What a run passes over.
        conventions: For each convention of the masks, a file for each of its values.
        beside_ignored: The first two classes of the masks that have ignored pixels too, each
            with one such mask.
    """

    images: dict[str, ImageSummary] = field(default_factory=dict)
    shapes: dict[tuple[int, ...], int] = field(default_factory=dict)
    sizes: Counter[tuple[int, ...]] = field(default_factory=Counter)
    pixels: np.ndarray = field(default_factory=lambda: np.zeros(256, np.int64))
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    conventions: dict[str, dict[str, str]] = field(default_factory=dict)
    beside_ignored: dict[tuple[int, ...], str] = field(default_factory=dict)

    @classmethod
    def merge(cls, parts: Sequence['Findings']) -> 'Findings':
        total = cls()
        for part in parts:
            total.images.update(part.images)
            total.shapes = {**part.shapes, **total.shapes}
            total.beside_ignored = {**part.beside_ignored, **total.beside_ignored}
            total.sizes += part.sizes
            total.pixels += part.pixels
            total.problems += part.problems
            total.warnings += part.warnings
            for convention, files in part.conventions.items():
                total.conventions[convention] = {**files, **total.conventions.get(convention, {})}
        return total


def check_samples(
    samples: Samples, meaning: str, title: str, rank: int = 0, ranks: int = 1
) -> Findings:
    """Read one rank's share of the images and labels.

    Args:
        samples: The dataset.
        meaning: Text that changes whenever the same files would give other labels.
        title: For the progress bar.
        rank: This process's place among the ``ranks`` that share the work.
        ranks: Their number.
    """
    indices = range(rank, len(samples), ranks)
    files = [samples.files_at(index) for index in indices]
    cache = cache_file(f'{meaning} {rank} {ranks}')
    with _without_garbage_collection():
        keys = list(map(cache_key, files))
        known = load_cache(cache)
    results: dict[str, Any] = {key: known[key] for key in keys if key in known}
    pending = {key: index for key, index in zip(keys, indices, strict=True) if key not in results}
    problems: list[str] = []
    try:
        outcomes = _inspect_all(samples, list(pending.values()), ranks)
        progress = tqdm(outcomes, title, len(pending), disable=rank > 0, delay=1, leave=False)
        for key, outcome in zip(pending, progress, strict=True):
            if isinstance(outcome, _Record):
                results[key] = outcome
            else:
                problems += outcome
    finally:  # an interrupted check goes on where it stopped
        if pending:
            save_cache(cache, results)

    findings = Findings(problems=list(dict.fromkeys(problems)))
    pixels, ordinary = [0] * 256, ImageSummary()
    for index, key, paths in zip(indices, keys, files, strict=True):
        if key not in results:
            continue
        shape, image, labels, counts, warnings, conventions = results[key]
        findings.images[paths[0]] = ImageSummary(*image) if image else ordinary
        findings.shapes.setdefault(tuple(shape), index)
        findings.sizes[tuple(shape)] += 1
        findings.warnings += warnings
        for label, count in zip(labels, counts, strict=True):
            pixels[label] += count
        if len(labels) > 1 and labels[-1] == IGNORED:
            findings.beside_ignored.setdefault(tuple(labels[:-1][:2]), paths[1])
        for convention, value in conventions.items():
            findings.conventions.setdefault(convention, {}).setdefault(value, paths[1])
    findings.pixels += pixels
    return findings


def _inspect(sample: Sample) -> _Record | list[str]:
    """Describe a sample, or list what is wrong with it."""
    problems = []
    try:
        header, image = inspect_image(sample.image)
    except InputError as error:
        problems.append(str(error))
    try:
        report = sample.label.inspect()
        labels = report.labels if problems else sample.align(report.labels, header)
    except InputError as error:
        problems.append(str(error))
    if problems:
        return problems
    counts = np.bincount(*run_length_encode(labels)).astype(np.int64)
    (present,) = counts.nonzero()
    return _Record(
        labels.shape,
        () if image == ImageSummary() else tuple(image),
        present.tolist(),
        counts[present].tolist(),
        report.warnings,
        dict(report.conventions),
    )


_worker_samples: Samples


def _start_worker(samples: Samples) -> None:
    global _worker_samples
    _worker_samples = samples
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends the pool
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _inspect_in_worker(index: int) -> _Record | list[str]:
    return _inspect(_worker_samples.sample_at(index))


def _inspect_all(samples: Samples, indices: list[int], ranks: int) -> Iterator[_Record | list[str]]:
    # Small files keep Python busy rather than the decoders, so threads would take turns.
    can_fork = sys.platform == 'linux' and not multiprocessing.current_process().daemon
    cores = len(os.sched_getaffinity(0)) if can_fork else os.cpu_count() or 1
    workers = min(cores // ranks, _MOST_PROCESSES)
    if workers < 2 or len(indices) < _FEWEST_FOR_PROCESSES:
        yield from (_inspect(samples.sample_at(index)) for index in indices)
        return
    pool: Executor
    if can_fork:
        context = multiprocessing.get_context('fork')
        pool = ProcessPoolExecutor(workers, context, _start_worker, (samples,))
        chunk = min(max(len(indices) // (workers * 100), 1), 256)
        outcomes = pool.map(_inspect_in_worker, indices, chunksize=chunk)
    else:  # other ways to start a process import torch again, and the user's script too
        pool = ThreadPoolExecutor(workers)
        outcomes = pool.map(lambda index: _inspect(samples.sample_at(index)), indices)
    try:
        yield from outcomes
    finally:
        pool.shutdown(cancel_futures=True)


def cache_key(paths: Sequence[str]) -> str:
    key = paths[0]
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116
        except OSError:  # reading it will name it
            return key
        key += f' {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}'
    return key


def cache_file(meaning: str) -> Path:
    name = hashlib.sha256(os.fsencode(f'{__version__} {meaning}')).hexdigest()[:32]
    return platformdirs.user_cache_path('mmseg_hyp') / 'checks' / f'{name}.json'


def load_cache(cache: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(cache.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def save_cache(cache: Path, records: dict[str, Any]) -> None:
    """A cache that cannot be written costs only time. Files that are long unchanged are removed."""
    with contextlib.suppress(OSError):
        write_text(cache, json.dumps(records))
        for path in cache.parent.glob('*.json'):
            if time.time() - path.stat().st_mtime > _CACHE_SECONDS:
                path.unlink()


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Making many small lists would start one full collection after another."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
