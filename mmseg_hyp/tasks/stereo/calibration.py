"""The sample on which a stereo model's temperature and prediction sets are fitted."""

from typing import TYPE_CHECKING

import torch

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
    bins = head.max_disparity // head.bin_width
    scene_of = {info.get('img_path'): info.get('sequence') for info in sample_infos(run.dataset)}
    numbers: dict[str | int, int] = {}
    reservoir = Reservoir(SAMPLED_LOGITS // bins)
    for index, sample in enumerate(run.predictions()):
        number = numbers.setdefault(scene_of.get(sample.get('img_path')) or index, len(numbers))
        for rows, chunk in sample['distributions'].scores.chunks():
            truth = sample['truth'][rows].flatten()
            scenes = torch.full((len(truth),), number)
            reservoir.offer(chunk.flatten(1).T, truth, scenes, where=truth.isfinite())
    scores, values = LogitSample.drawn_from(reservoir)
    is_inside = (values >= 0) & (values < head.max_disparity)
    return LogitSample(
        scores,
        (values / head.bin_width).long().where(is_inside, -1),
        normalisation=head.normalisation,
        images=reservoir.rows()[2],
        edges=torch.arange(bins + 1.0) * head.bin_width,
        values=values.where(is_inside, -1),
    )
