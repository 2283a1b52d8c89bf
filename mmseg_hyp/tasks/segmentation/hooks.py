"""What the training of a segmentation model does just before its first step."""

from collections.abc import Sequence
from pathlib import Path

import torch
from mmengine.dataset import pseudo_collate
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmseg_hyp.data.class_table import ClassTable
from mmseg_hyp.data.folders.history import TrainingRecord
from mmseg_hyp.engine.wrappers import unwrapped
from mmseg_hyp.ops.precision import without_tf32
from mmseg_hyp.utils.files import write_text


class ClassIdsHook(Hook):
    """Fixes the meaning of an own folder's ids, once nothing keeps the training from starting.

    Args:
        record: How the folder is read, if the training has one.
        other_records: The same for further folders that it trains on.
        smoke: Whether this is a smoke run, which writes the table but does not fix it.
    """

    priority = 'LOW'

    def __init__(
        self, record: TrainingRecord | None, other_records: Sequence[TrainingRecord], smoke: bool
    ) -> None:
        self.record, self.other_records, self.smoke = record, other_records, smoke

    @master_only
    def before_train(self, runner: Runner) -> None:
        for record in self.other_records:
            if record.class_ids and not self.smoke:
                record.remember()
        if not (self.record and self.record.class_ids):
            return
        work_dir = Path(runner.work_dir).resolve()
        if work_dir != Path(self.record.root):
            table = ClassTable({value: name for value, name in self.record.class_ids})
            write_text(work_dir / 'class_ids.csv', table.to_csv())
        if not self.smoke:
            self.record.remember()


class ResolutionHook(Hook):
    """Logs the working resolution that the training chose, and why."""

    priority = 'HIGHEST'

    def __init__(self, explanation: str) -> None:
        self.explanation = explanation

    def before_run(self, runner: Runner) -> None:
        if self.explanation:
            runner.logger.info(self.explanation)


class ValidationCheckHook(Hook):
    """Predicts one validation image, so that a size the model cannot take shows at the start."""

    priority = 'LOW'

    @torch.no_grad()
    @without_tf32()
    def before_train(self, runner: Runner) -> None:
        if runner.val_loop:
            model = unwrapped(runner.model)
            model.eval()
            model.val_step(pseudo_collate([runner.val_dataloader.dataset[0]]))
            model.train()
