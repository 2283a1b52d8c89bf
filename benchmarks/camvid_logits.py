"""A model that was trained on CamVid by day, and its logits on frames that it has not seen."""

import argparse
from pathlib import Path

import torch
from mmengine.dataset import pseudo_collate
from mmengine.registry import init_default_scope
from torch import Tensor

from benchmarks.pages import folder_of, run
from mmseg_hyp import Predictor
from mmseg_hyp.data.corruptions import Corruption
from mmseg_hyp.tasks.segmentation.datasets.catalogue import CamVid

_DUSK = '0001TP'
_TRAINING = ('model.backbone.frozen_stages=2', 'train_cfg.max_iters=800', 'randomness.seed=0')
_PIPELINE = [{'type': name} for name in ('LoadImageFromFile', 'LoadAnnotations', 'PackSegInputs')]


class DayModel:
    """Trains the model and records its logits, unless the work directory has them already."""

    def __init__(self, camvid: Path, work_dir: Path) -> None:
        self.camvid, self.work_dir = camvid.resolve(), work_dir
        if not (work_dir / 'iter_800.pth').exists():
            self._train()
        self.predictor = Predictor(work_dir)
        init_default_scope('mmseg')

    @classmethod
    def from_arguments(cls, description: str | None) -> 'DayModel':
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument('data', type=folder_of('camvid'), help='the folder that holds camvid')
        parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/camvid_day'))
        args = parser.parse_args()
        return cls(args.data / 'camvid', args.work_dir)

    def _train(self) -> None:
        for file in self.camvid.glob('*/*'):
            link = self.work_dir / 'frames' / file.relative_to(self.camvid)
            if _DUSK not in file.name and not link.exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(file)
        flags = ['--data-root', self.work_dir / 'frames', '--work-dir', self.work_dir, '--resume']
        run('train', 'configs/camvid/flat_hyp_r18.py', *flags, '--cfg-options', *_TRAINING)

    def record(
        self, split: str, dusk: bool = False, step: int = 1, corruption: Corruption | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return logits (N, K, 90, 120) and labels (N, 360, 480) of every ``step``-th frame."""
        name = f'{split}_{"dusk" if dusk else "day"}_{step}_{corruption}.pt'.replace(':', '')
        if not (file := self.work_dir / 'logits' / name).exists():
            dataset = CamVid(self.camvid, split, pipeline=_PIPELINE)
            frames = [at for at, name in enumerate(dataset.data_list) if (_DUSK in name) == dusk]
            logits, labels = [], []
            for index in frames[::step]:
                item = dataset[index]
                if corruption:
                    pixels = corruption(item['inputs'].flip(0).permute(1, 2, 0).numpy())
                    item['inputs'] = torch.from_numpy(pixels).permute(2, 0, 1).flip(0)
                (sample,) = self.predictor.predict_batch(pseudo_collate([item]))
                logits.append(sample.coarse_logits.coarse.half().cpu())
                labels.append(sample.gt_sem_seg.data[0].byte().cpu())
            file.parent.mkdir(exist_ok=True)
            torch.save((torch.stack(logits), torch.stack(labels)), file)
        logits, labels = torch.load(file)
        return logits.float(), labels
