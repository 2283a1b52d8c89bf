"""The sample on which a stereo model's temperature and prediction sets are fitted."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from mmseg_hyp.engine.datasets import sample_infos
from mmseg_hyp.evaluation.temperature import SAMPLED_LOGITS, LogitSample
from mmseg_hyp.ops.reservoir import Reservoir

if TYPE_CHECKING:
    from mmseg_hyp.workflows.inference_run import InferenceRun


def sample_logits(run: 'InferenceRun') -> LogitSample:
    """Draw labelled pixels, also those beyond the model's range.

    The pairs of one scene are not independent, so for the bound they count as one image.
    """
    head = run.model.head
    scene_of = {info.get('img_path'): info.get('sequence') for info in sample_infos(run.dataset)}
    numbers: dict[str | int, int] = {}
    reservoir = Reservoir(SAMPLED_LOGITS * head.bin_width // head.max_disparity)
    for index, sample in enumerate(run.predictions()):
        number = numbers.setdefault(scene_of.get(sample.get('img_path')) or index, len(numbers))
        for rows, chunk in sample['distributions'].scores.chunks():
            truth = sample['truth'][rows].flatten()
            scenes = torch.full((len(truth),), number)
            reservoir.offer(chunk.flatten(1).T, truth, scenes, where=truth.isfinite())
    if len(numbers) < len(run.dataset):
        print(
            f'The {len(run.dataset)} pairs show {len(numbers)} scenes. For a guarantee, each scene '
            'counts as one image.'
        )
    return logit_sample(head, *LogitSample.drawn_from(reservoir), reservoir.rows()[2])


def logit_sample(
    head: Any, scores: Tensor, values: Tensor, scenes: Tensor | None = None
) -> LogitSample:
    """Describe a head's scores (P, K) of some pixels, with their disparities and scenes (P,)."""
    is_inside = (values >= 0) & (values < head.max_disparity)
    return LogitSample(
        scores,
        (values / head.bin_width).long().where(is_inside, -1),
        normalisation=head.normalisation,
        images=scenes,
        edges=torch.arange(scores.shape[1] + 1.0) * head.bin_width,
        values=values.where(is_inside, -1),
    )
