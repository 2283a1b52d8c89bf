"""The hook that has a training reuse the features of a frozen backbone."""

from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import torch
from mmengine.dist import get_world_size
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_hyp.engine.datasets import members
from mmseg_hyp.engine.feature_cache import BYTES_PER_VALUE, FeatureCache
from mmseg_hyp.engine.transformers_backbone import TransformersBackbone
from mmseg_hyp.engine.wrappers import unwrapped
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.segmentation.resolution import resolution_of

#: The steps that turn an image into one input, or into a few. Names may continue after these.
_REPEATABLE_STEPS = ('Load', 'load_label', 'size_image', 'ToWorkingResolution', 'Pack')
#: The number of a dataset's images from whose sizes its need of disk is estimated.
_SAMPLED_IMAGES = 8


@HOOKS.register_module()
class FeatureCacheHook(Hook):
    """Gives a frozen ``TransformersBackbone`` a ``FeatureCache``. Other models are left alone.

    Args:
        max_gigabytes: The most disk that the features of all runs take; 0 keeps none.
        folder: Where they are. The default is in the user's cache directory.
        in_tests: Whether ``test`` uses the cache too. That pays if several heads are compared on
            one backbone. Its scores then come from features that are rounded to 16 bits.
    """

    def __init__(
        self, max_gigabytes: float = 20, folder: str | None = None, in_tests: bool = False
    ) -> None:
        if not (isinstance(max_gigabytes, int | float) and 0 <= max_gigabytes < np.inf):
            raise InputError(f'max_gigabytes must be a number from 0, got {max_gigabytes!r}')
        default = platformdirs.user_cache_path('mmseg_hyp') / 'features'
        self.folder = Path(folder).expanduser() if folder else default
        self.max_bytes, self.in_tests = int(max_gigabytes * 1e9), in_tests
        self.cache: FeatureCache | None = None

    def before_train(self, runner: Runner) -> None:
        if not (backbone := self._frozen_backbone(runner)):
            runner.logger.info(
                'Features are not kept: the backbone is trained, or max_gigabytes is 0'
            )
            return
        training = runner.train_dataloader
        if step := _random_step(training.dataset):
            runner.logger.info(f'Features are not kept, because {step} changes the images')
            return
        model = unwrapped(runner.model)
        draws = runner.max_iters * training.batch_sampler.batch_size * get_world_size()
        pixels = _pixels_seen(training.dataset, model, draws)
        if runner.val_loop:
            pixels += _pixels_seen(runner.val_dataloader.dataset, model, np.inf)
        needed = pixels * _bytes_per_pixel(backbone)
        self._attach(backbone).require_disk(needed)
        runner.logger.info(
            f"The backbone is frozen, so each image's features are computed once. They take about "
            f'{needed / 1e9:.2f} GB, and up to {self.max_bytes / 1e9:g} GB are kept in '
            f'{self.folder}. The steps get faster once every image has been seen'
        )

    def after_train(self, runner: Runner) -> None:
        if self.cache:
            runner.logger.info(
                f'Features were computed {self.cache.misses} times, and reused '
                f'{self.cache.hits} times'
            )

    def before_test(self, runner: Runner) -> None:
        if self.in_tests and not self.cache and (backbone := self._frozen_backbone(runner)):
            self._attach(backbone)

    def _frozen_backbone(self, runner: Runner) -> TransformersBackbone | None:
        backbone = getattr(unwrapped(runner.model), 'backbone', None)
        suits = isinstance(backbone, TransformersBackbone) and backbone.is_frozen
        return backbone if suits and self.max_bytes else None

    def _attach(self, backbone: TransformersBackbone) -> FeatureCache:
        self.cache = FeatureCache(backbone, self.folder, self.max_bytes, get_world_size())
        backbone.cache = self.cache
        return self.cache


def _random_step(dataset: Any) -> str | None:
    """Return a step of the pipeline that may give another input each time, if there is one."""
    for member in members(dataset):
        for step in getattr(getattr(member, 'pipeline', None), 'transforms', ()):
            name = getattr(step, '__name__', type(step).__name__)
            if not name.startswith(_REPEATABLE_STEPS):
                return name
    return None


def _pixels_seen(dataset: Any, model: Any, draws: float) -> float:
    """Estimate the pixels of all different inputs, among so many draws of an image or a tile."""
    resolution, pixels, inputs = resolution_of(model), 0, 0
    indices = np.unique(np.linspace(0, len(dataset) - 1, _SAMPLED_IMAGES).astype(int)).tolist()
    for index in indices:
        shape = dataset[index]['data_samples'].ori_shape
        tiles, tile = resolution.tiles_of(shape) if resolution else (1, shape)
        pixels, inputs = pixels + tiles * tile[0] * tile[1], inputs + tiles
    return pixels / inputs * min(inputs / len(indices) * len(dataset), draws)


@torch.no_grad()
def _bytes_per_pixel(backbone: TransformersBackbone) -> float:
    image = backbone.blank_image()
    values = sum(each.numel() for each in backbone.feature_maps(image))
    return values * BYTES_PER_VALUE / image[0, 0].numel()
