"""The Runner that the ``train`` command uses."""

import copy
import functools
from pathlib import Path
from typing import Any

from mmengine.dist import master_only
from mmengine.runner import EpochBasedTrainLoop, Runner
from torch import nn
from torch.utils.data import DataLoader

from mmseg_hyp.checkpoints.saved_configs import SAVED_KEY, is_saved
from mmseg_hyp.engine.schedules import fitting_schedule
from mmseg_hyp.engine.signals import start_worker
from mmseg_hyp.engine.speed import match_layouts, put_channels_last
from mmseg_hyp.engine.weight_fit import check_pretrained_weights
from mmseg_hyp.utils.files import write_text

#: The message hub, and so each checkpoint, holds the last validated iteration under this key.
#: The log would print a key that starts with 'val' among the scores.
_VALIDATED = 'last_validated_iter'


class TrainRunner(Runner):
    """A Runner that uses channels-last with mixed precision, checks weights and resumes exactly."""

    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> Any:
        if self.cfg.optim_wrapper.get('type') == 'AmpOptimWrapper':
            put_channels_last(model)
        return super().wrap_model(model_wrapper_cfg, model)

    def _init_model_weights(self) -> None:
        with check_pretrained_weights(self):
            super()._init_model_weights()

    @staticmethod
    def build_dataloader(*args: Any, **kwargs: Any) -> DataLoader:
        loader = Runner.build_dataloader(*args, **kwargs)
        loader.worker_init_fn = functools.partial(start_worker, loader.worker_init_fn)
        return loader

    def dump_config(self) -> None:
        """Do nothing here, because a run that is refused must not replace an earlier config."""

    def call_hook(self, fn_name: str, **kwargs: Any) -> None:
        if fn_name == 'after_val_epoch':  # Record it before any hook saves a checkpoint.
            self.message_hub.update_info(_VALIDATED, self.iter)
        super().call_hook(fn_name, **kwargs)
        if fn_name == 'before_train':
            self._save_config()
            if self._validation_is_pending():
                self.val_loop.run()

    @master_only
    def _save_config(self) -> None:
        """Save the config atomically, and never over a file that the user wrote."""
        source = Path(self.cfg.filename or f'{self.timestamp}.py')
        path = Path(self.work_dir, source.name)
        if path.resolve() == source.resolve() and not is_saved(self.cfg):
            path = path.with_stem(f'{path.stem}_saved')
        saved = copy.deepcopy(self.cfg)
        saved[SAVED_KEY] = True
        write_text(path, saved.dump())

    def _validation_is_pending(self) -> bool:
        """Return whether the run stopped between a checkpoint and the validation of that step."""
        loop = self.train_loop
        if not (self.iter and self.val_loop) or self.message_hub.get_info(_VALIDATED) == self.iter:
            return False
        done, last = self.iter, self.max_iters
        if isinstance(loop, EpochBasedTrainLoop):
            if self.iter != self.epoch * len(loop.dataloader):
                return False
            done, last = self.epoch, self.max_epochs
        loop._decide_current_val_interval()
        return done >= loop.val_begin and (done % loop.val_interval == 0 or done == last)

    def resume(self, *args: Any, **kwargs: Any) -> None:
        with fitting_schedule(self):
            super().resume(*args, **kwargs)
        if optimizer := getattr(self.optim_wrapper, 'optimizer', None):
            match_layouts(optimizer)
