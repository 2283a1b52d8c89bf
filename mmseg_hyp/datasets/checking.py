"""Reading every file of a dataset, so that a bad one is found before a run and not in it."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from mmengine import dist
from mmengine.logging import print_log
from PIL import Image
from tqdm import tqdm

from mmseg_hyp.datasets.base import StreetScenes
from mmseg_hyp.datasets.label_tables import IGNORED
from mmseg_hyp.datasets.samples import Sample
from mmseg_hyp.errors import InputError

_PROBLEMS_SHOWN = 20
_THREADS = 8


@dataclass
class Findings:
    """What a dataset's files hold.

    Attributes:
        images: The number of usable images.
        pixels: How many of their pixels have each label value, (256,).
        faults: What stops a run.
        oddities: What a run passes over.
    """

    images: int = 0
    pixels: np.ndarray = field(default_factory=lambda: np.zeros(256, np.int64))
    faults: list[str] = field(default_factory=list)
    oddities: list[str] = field(default_factory=list)

    def add(self, other: 'Findings') -> None:
        self.images += other.images
        self.pixels += other.pixels
        self.faults += other.faults
        self.oddities += other.oddities


def inspect(dataset: StreetScenes) -> Findings:
    """Read every image and label. Ranks share the work, and all get the whole answer."""
    rank, ranks = dist.get_dist_info()
    share = dataset.samples[rank::ranks]
    own = Findings()
    title = f'Checking {type(dataset).__name__} {dataset.split}'
    with ThreadPoolExecutor(_THREADS) as pool:
        results = pool.map(_inspect_sample, share)
        for result in tqdm(results, title, len(share), disable=rank > 0, delay=2, leave=False):
            own.add(result)

    total = Findings()
    for part in dist.all_gather_object(own):
        total.add(part)
    if total.images and not total.pixels[:IGNORED].any():
        total.faults.append(
            f'{dataset.root}: every pixel of the {dataset.split} split is void, so it has no '
            'usable labels: use a labelled split, such as val'
        )
    return total


def _inspect_sample(sample: Sample) -> Findings:
    faults = []
    try:
        sample.check_image()
    except InputError as error:
        faults.append(str(error))
    try:
        # A broken image cannot be lined up with its label, which may be broken too.
        labels = sample.label.read() if faults else sample.read_label()
    except InputError as error:
        faults.append(str(error))
    if faults:
        return Findings(faults=faults)
    pixels = np.array(Image.fromarray(labels).histogram())
    return Findings(1, pixels, oddities=sample.label.oddities())


def require_sound(datasets: list[Any]) -> None:
    """Refuse, with every fault at once, datasets that would fail or mislead during a run.

    Datasets of other packages are only required not to be empty.
    """
    faults = []
    for dataset in (member for outer in datasets for member in _members(outer)):
        if isinstance(dataset, StreetScenes):
            findings = inspect(dataset)
            faults += findings.faults
            if findings.oddities:
                print_log(_listed(findings.oddities), logger='current', level=logging.WARNING)
        elif not len(dataset):
            root = getattr(dataset, 'data_root', 'its folder')
            faults.append(f'{type(dataset).__name__} found no images in {root}')
    if faults:
        raise InputError(f'the data cannot be used:\n{_listed(faults)}')


def _members(dataset: Any) -> Iterator[Any]:
    """Look inside wrappers such as ``ConcatDataset`` and ``RepeatDataset``."""
    inner = getattr(dataset, 'datasets', [dataset.dataset] if hasattr(dataset, 'dataset') else [])
    if not inner:
        yield dataset
    for member in inner:
        yield from _members(member)


def _listed(problems: list[str]) -> str:
    lines = [f'  {problem}' for problem in problems[:_PROBLEMS_SHOWN]]
    if more := problems[_PROBLEMS_SHOWN:]:
        lines.append(f'  and {len(more)} more; the check_dataset command lists them all')
    return '\n'.join(lines)
