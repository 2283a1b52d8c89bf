"""Reading every file of a dataset, so that a bad one is found before a run and not in it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from mmengine import dist
from PIL import Image
from tqdm import tqdm

from mmseg_hyp.datasets.base import LayoutDataset
from mmseg_hyp.datasets.samples import Sample
from mmseg_hyp.errors import InputError
from mmseg_hyp.inputs import check_image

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


def inspect(dataset: LayoutDataset) -> Findings:
    """Read every image and label. Ranks share the work, and all get the whole answer."""
    rank, ranks = dist.get_dist_info()
    share = dataset.samples[rank::ranks]
    own = Findings()
    title = f'Checking {type(dataset).__name__} {dataset.split}'
    # These threads must not call OpenCV. It takes a global lock as a thread ends, which is after
    # the join, and a data-loader worker that is forked just then hangs for good.
    with ThreadPoolExecutor(_THREADS) as pool:
        results = pool.map(_inspect_sample, share)
        for result in tqdm(results, title, len(share), disable=rank > 0, delay=2, leave=False):
            own.add(result)

    total = Findings()
    for part in dist.all_gather_object(own):
        total.add(part)
    if total.images:
        total.faults += dataset.pixel_faults(total.pixels)
    return total


def _inspect_sample(sample: Sample) -> Findings:
    faults = []
    try:
        check_image(sample.image)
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
