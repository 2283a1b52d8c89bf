"""``--resume`` loads and discards every past batch, which takes hours late in a run.

It also shuffles by a fresh seed unless the config fixes one. Here the sampler gets the run's seed
back, and past batches are skipped as indices.
"""

import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from mmengine.dataset import InfiniteSampler
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop
from torch.utils.data import DataLoader, IterableDataset

from mmseg_hyp.compat._wrapping import wrap


def apply() -> None:
    wrap(IterBasedTrainLoop, 'run', _run)
    wrap(EpochBasedTrainLoop, 'run', _run_epochs)
    wrap(EpochBasedTrainLoop, 'run_epoch', _run_rest_of_epoch)


def _run(original: Callable[..., Any], loop: IterBasedTrainLoop) -> Any:
    loader = loop.dataloader
    if loop.iter > 0 and not isinstance(loader.dataset, IterableDataset):
        sampler = _reseeded_sampler(loop)
        if isinstance(sampler, InfiniteSampler):  # prefetching has drawn from it already
            sampler.indices = sampler._indices_of_rank()
        loop.dataloader_iterator = loader._iterator = None  # ends the prefetching workers
        # The stock loop still discards `iter` batches first, so it is handed that many blanks.
        blanks = itertools.repeat(None, loop.iter)
        loop.dataloader_iterator = itertools.chain(blanks, _skipping(loader, sampler, loop.iter))
    return original(loop)


def _run_epochs(original: Callable[..., Any], loop: EpochBasedTrainLoop) -> Any:
    if loop.iter > 0:
        _reseeded_sampler(loop)
    return original(loop)


def _run_rest_of_epoch(original: Callable[..., Any], loop: EpochBasedTrainLoop) -> None:
    """A checkpoint from within an epoch goes on there. The stock loop starts that epoch again."""
    loader = loop.dataloader
    done = loop.iter - loop.epoch * len(loader)
    if 0 < done <= len(loader) and not isinstance(loader.dataset, IterableDataset):
        loop.dataloader = rest = copy.copy(loader)
        sampler = getattr(loader.batch_sampler, 'sampler', None)
        if sampler is not None and hasattr(sampler, 'set_epoch'):
            sampler.set_epoch(loop.epoch)
        vars(rest).update(batch_sampler=list(loader.batch_sampler)[done:], persistent_workers=False)
        vars(rest)['sampler'] = sampler  # where DistSamplerSeedHook looks first
    original(loop)
    loop.dataloader = loader


def _reseeded_sampler(loop: Any) -> Any:
    sampler = getattr(loop.dataloader.batch_sampler, 'sampler', None)
    if _takes_runner_seed(loop.runner) and sampler is not None:
        sampler.seed = loop.runner.seed
    return sampler


def _takes_runner_seed(runner: Any) -> bool:
    settings = runner._train_dataloader
    sampler = settings.get('sampler') if isinstance(settings, dict) else None
    own_seed = not isinstance(sampler, dict) or 'seed' in sampler
    return not own_seed and not runner._randomness_cfg.get('diff_rank_seed')


def _skipping(loader: DataLoader, sampler: Any, done: int) -> DataLoader:
    """Return an endless copy of ``loader`` that starts after its first ``done`` batches."""

    def batches() -> Iterator[list[int]]:
        for epoch in itertools.count():
            if hasattr(sampler, 'set_epoch'):
                sampler.set_epoch(epoch)
            yield from loader.batch_sampler or ()

    resumed = copy.copy(loader)
    vars(resumed)['batch_sampler'] = itertools.islice(batches(), done, None)
    return resumed
