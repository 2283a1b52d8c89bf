"""Fitting a horizon head's quantile bins before training."""

from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_hyp import rbc
from mmseg_hyp.engine.wrappers import unwrapped
from mmseg_hyp.tasks.horizon.geometry import PARAMETERS, to_parameters
from mmseg_hyp.tasks.horizon.transforms import SquareView

#: The bins are fitted on at least this many augmented labels.
_FITTING_LABELS = 50_000


@HOOKS.register_module()
class FitBinsHook(Hook):
    """Fit quantile bins to the augmented training labels, unless a checkpoint provided them.

    The augmentations use a fixed seed, so every rank and every member of an ensemble gets the same
    bins.
    """

    def before_train(self, runner: Runner) -> None:
        model = unwrapped(runner.model)
        unfitted = model.head.edges.isnan().any(1).nonzero().flatten().tolist()
        if not unfitted:
            return
        labels = torch.from_numpy(augmented_labels(runner.train_dataloader.dataset))
        for position in unfitted:
            edges = model.head.edges[position]
            edges.copy_(rbc.quantile_edges(labels[:, position], len(edges) - 1))
            runner.logger.info(f'Fitted the {PARAMETERS[position]} bins on {len(labels)} labels')


def augmented_labels(dataset: Any) -> np.ndarray:
    """Sample the labels of a dataset under its augmentations, without decoding any image.

    Args:
        dataset: A horizon dataset whose pipeline contains a ``SquareView``.

    Returns:
        The parameters of L sampled lines, of shape (L, 2). Alpha is in radians, and rho is a
        fraction of the square's side.
    """
    square = next(step for step in dataset.pipeline.transforms if isinstance(step, SquareView))
    random = np.random.default_rng(0)
    lines = []
    for index in range(len(dataset)):
        info = dataset.get_data_info(index)
        shape = dataset.image_shape(info)
        for _ in range(1 + _FITTING_LABELS // len(dataset)):
            lines.append(info['lines'] @ square.draw(shape, random))
    return to_parameters(np.concatenate(lines))
