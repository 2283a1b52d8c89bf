"""A batch size that does not depend on the number of ranks."""

from mmengine.dist import get_world_size
from mmengine.logging import print_log
from mmseg.registry import DATA_SAMPLERS
from torch.utils.data import BatchSampler, Sampler

from mmseg_hyp.errors import InputError


@DATA_SAMPLERS.register_module()
class GlobalBatchSampler(BatchSampler):
    """Divides the ``total`` images of each step among the ranks.

    Args:
        sampler: This rank's sampler.
        total: Images per step, over all ranks.
        batch_size: The data loader's setting. It counts images per rank, as everywhere in
            MMSegmentation, and overrides ``total`` unless it is ``None``.
    """

    def __init__(self, sampler: Sampler[int], total: int, batch_size: int | None = None) -> None:
        ranks = get_world_size()
        if batch_size is None:
            batch_size, remainder = divmod(total, ranks)
            if remainder:
                raise InputError(
                    f'a global batch of {total} does not divide among {ranks} ranks: use another '
                    'number of ranks, or --cfg-options train_dataloader.batch_sampler.total=N'
                )
        super().__init__(sampler, batch_size, drop_last=False)
        print_log(
            f'Global batch: {batch_size * ranks} images, {batch_size} on each of {ranks} rank(s)',
            logger='current',
        )
