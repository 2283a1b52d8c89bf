"""Training loops that resume quickly in the same data order, and a validation loop for them.

When MMEngine resumes, it loads and discards every past batch, which takes hours late in a run. It
also shuffles with a new seed unless the config fixes one.
"""

import copy
import itertools
from collections.abc import Iterator
from typing import Any

from mmengine import dist
from mmengine.dataset import InfiniteSampler
from mmengine.registry import LOOPS
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop, Runner, ValLoop
from torch.utils.data import DataLoader, IterableDataset

from mmseg_hyp.ops.precision import without_tf32


@LOOPS.register_module()
class ResumableIterBasedTrainLoop(IterBasedTrainLoop):
    """``IterBasedTrainLoop`` that skips the indices of past batches, without loading them."""

    dataloader_iterator: Any

    def run(self) -> Any:
        loader = self.dataloader
        if self.iter > 0 and not isinstance(loader.dataset, IterableDataset):
            _restore_seed(loader, self.runner)
            sampler = _sampler_of(loader)
            if isinstance(sampler, InfiniteSampler):  # Prefetching has already drawn from it.
                sampler.indices = sampler._indices_of_rank()
            # Dropping the iterators ends the prefetching workers.
            self.dataloader_iterator = loader._iterator = None
            # The stock loop discards `iter` batches first, so it gets that many placeholders.
            self.dataloader_iterator = itertools.chain(
                itertools.repeat(None, self.iter), _skip_batches(loader, self.iter)
            )
        return super().run()


@LOOPS.register_module()
class ResumableEpochBasedTrainLoop(EpochBasedTrainLoop):
    """``EpochBasedTrainLoop`` that resumes within an epoch, instead of repeating that epoch."""

    dataloader: Any

    def run(self) -> Any:
        if self.iter > 0:
            _restore_seed(self.dataloader, self.runner)
        return super().run()

    def run_epoch(self) -> None:
        loader = self.dataloader
        finished_batches = self.iter - self.epoch * len(loader)
        if 0 < finished_batches <= len(loader) and not isinstance(loader.dataset, IterableDataset):
            sampler = _sampler_of(loader)
            if hasattr(sampler, 'set_epoch'):
                sampler.set_epoch(self.epoch)
            self.dataloader = _copy_loader(
                loader,
                batch_sampler=list(loader.batch_sampler)[finished_batches:],
                sampler=sampler,  # DistSamplerSeedHook looks here first.
                persistent_workers=False,
            )
        super().run_epoch()
        self.dataloader = loader


@LOOPS.register_module()
class SyncBuffersValLoop(ValLoop):
    """``ValLoop`` in which all ranks use the buffers of rank 0, which the checkpoint holds.

    With plain batch norm, each rank would otherwise validate with its own statistics. TF32 is off,
    as it is in a test.
    """

    def run(self) -> Any:
        for buffer in self.runner.model.buffers():
            dist.broadcast(buffer)
        with without_tf32():
            return super().run()


def _sampler_of(loader: DataLoader) -> Any:
    return getattr(loader.batch_sampler, 'sampler', None)


def _restore_seed(loader: DataLoader, runner: Runner) -> None:
    """Give the sampler the resumed run's seed, if it took its seed from the Runner."""
    settings = runner._train_dataloader
    sampler_settings = settings.get('sampler') if isinstance(settings, dict) else None
    if not isinstance(sampler_settings, dict) or 'seed' in sampler_settings:
        return
    sampler = _sampler_of(loader)
    if sampler is not None and not runner._randomness_cfg.get('diff_rank_seed'):
        sampler.seed = runner.seed


def _skip_batches(loader: DataLoader, count: int) -> DataLoader:
    """Return an endless copy of ``loader`` that starts after its first ``count`` batches."""
    sampler = _sampler_of(loader)

    def batches() -> Iterator[list[int]]:
        for epoch in itertools.count():
            if hasattr(sampler, 'set_epoch'):
                sampler.set_epoch(epoch)
            yield from loader.batch_sampler or ()

    return _copy_loader(loader, batch_sampler=itertools.islice(batches(), count, None))


def _copy_loader(loader: DataLoader, **attributes: Any) -> DataLoader:
    """Copy a loader with other attributes, which ``DataLoader`` does not let a caller assign."""
    result = copy.copy(loader)
    vars(result).update(attributes)
    return result
