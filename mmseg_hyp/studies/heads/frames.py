"""Finding and checking the frames of the study's domains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset

from mmseg_hyp.config.loading import load_config
from mmseg_hyp.config.options import Options
from mmseg_hyp.data.corruptions import NAMES, Corruption
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.blocks import Blocks
from mmseg_hyp.studies.heads.design import Design, Domain
from mmseg_hyp.task import DataUse
from mmseg_hyp.tasks.segmentation.datasets.corrupted import corrupted
from mmseg_hyp.tasks.segmentation.datasets.paired import BY_NAME
from mmseg_hyp.workflows.preparation import prepare

#: Any config of street scenes that needs no download would do. Only its test pipeline is used.
_READER = 'camvid/flat_euc_r18.py'


class Frame(NamedTuple):
    """An image (3, H, W), its labels (H, W), and the block that it is resampled with."""

    image: Tensor
    labels: Tensor
    block: int


@dataclass(frozen=True)
class Frames(Dataset[Frame]):
    """The frames of one domain.

    Attributes:
        domain: Their description.
        sources: Each frame's dataset, and its index there.
        blocks: Each frame's block, from 0.
        unlabelled: The classes that the labels cannot contain.
    """

    domain: Domain
    sources: Sequence[tuple[Any, int]]
    blocks: np.ndarray
    unlabelled: Sequence[str]

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, position: int) -> Frame:
        dataset, index = self.sources[position]
        if self.domain.severity:
            name = NAMES[position % len(NAMES)]
            dataset = corrupted(dataset, Corruption(name, self.domain.severity))
        item = dataset[index]
        labels = item['data_samples'].gt_sem_seg.data[0]
        return Frame(item['inputs'], labels, int(self.blocks[position]))

    @property
    def names(self) -> list[str]:
        return [dataset.data_list[index] for dataset, index in self.sources]


def find_frames(design: Design, folders: Mapping[str, Path]) -> tuple[Frames, list[Frames]]:
    """Check all files, and return the training frames and those of each domain with a folder."""
    training = Domain('train', 'own', design.dataset, ('train',), design.select)
    domains = [training, *(each for each in design.domains if each.dataset in folders)]
    keys = {domain.name: _keys(domain, folders[domain.dataset]) for domain in domains}
    arguments = {
        f'{key}={folders[domain.dataset]}' for domain in domains for key in keys[domain.name]
    }
    options = Options('analyze', _READER, domains=sorted(arguments))
    datasets = prepare(load_config(_READER), options, DataUse(runs_metrics=False)).datasets
    first, *others = (
        _frames(domain, [datasets[key] for key in keys[domain.name]]) for domain in domains
    )
    return first, others


def _keys(domain: Domain, folder: Path) -> list[str]:
    """Name a domain's splits as ``--domains`` does."""
    kind = BY_NAME[domain.dataset]
    splits = domain.splits or (kind.reported_split,)
    if domain.role == 'extra' and splits[0] not in (present := kind.splits_in(folder)):
        splits = tuple(present[:1]) or splits  # No model has seen any split of this dataset.
    return [f'{domain.dataset}:{split}' for split in splits]


def _frames(domain: Domain, datasets: Sequence[Any]) -> Frames:
    sources: list[tuple[Any, int]] = []
    for dataset in datasets:
        chosen = set(domain.select(dataset.data_list))
        sources += [(dataset, at) for at, name in enumerate(dataset.data_list) if name in chosen]
    if not sources:
        raise InputError(
            f'{datasets[0].root} has no frames for {domain.name!r}: give the whole of '
            f'{type(datasets[0]).__name__}'
        )
    # The blocks are cut before frames are skipped, so that they span as much of a video as ever.
    infos = [dataset.get_data_info(index) for dataset, index in sources]
    videos = {info['img_path']: info['sequence'] for info in infos if info.get('sequence')}
    block_of = Blocks.of([info['img_path'] for info in infos], videos).block_of
    count = min(domain.most or len(sources), len(sources))
    kept = np.arange(count) * len(sources) // count
    blocks = np.unique([block_of[infos[at]['img_path']] for at in kept], return_inverse=True)[1]
    unlabelled = datasets[0].metainfo['unlabelled_classes']
    return Frames(domain, [sources[at] for at in kept], blocks, unlabelled)
