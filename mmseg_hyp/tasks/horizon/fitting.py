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

#: Augmented labels that the bins are fitted on, at least.
_FITTING_LABELS = 50_000


@HOOKS.register_module()
class FitBinsHook(Hook):
    """Fits quantile bins on the augmented training labels, unless a checkpoint brought them.

    The draws have their own seed, so every rank and every member of an ensemble gets the same.
    """

    def before_train(self, runner: Runner) -> None:
        model = unwrapped(runner.model)
        unfitted = model.head.edges.isnan().any(1).nonzero().flatten().tolist()
        if unfitted:
            labels = torch.from_numpy(augmented_labels(runner.train_dataloader.dataset))
            for position in unfitted:
                edges = model.head.edges[position]
                edges.copy_(rbc.quantile_edges(labels[:, position], len(edges) - 1))
                runner.logger.info(
                    f'Fitted the {PARAMETERS[position]} bins on {len(labels)} labels'
                )


def augmented_labels(dataset: Any) -> np.ndarray:
    """Parameters (L, 2) of a dataset's lines under its own ``SquareView``; no image is decoded."""
    square = next(step for step in dataset.pipeline.transforms if isinstance(step, SquareView))
    random, lines = np.random.default_rng(0), []
    for info in map(dataset.get_data_info, range(len(dataset))):
        shape = dataset.image_shape(info)
        for _ in range(1 + _FITTING_LABELS // len(dataset)):
            lines.append(info['lines'] @ square.draw(shape, random))
    return to_parameters(np.concatenate(lines))
