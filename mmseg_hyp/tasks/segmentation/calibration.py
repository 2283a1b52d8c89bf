"""A bounded, uniform sample of a segmentation model's logits with their labels."""

from typing import TYPE_CHECKING

from mmseg_hyp.evaluation.temperature import LogitSample, PixelSampler
from mmseg_hyp.tasks.segmentation.samples import get_labels, get_logits

if TYPE_CHECKING:
    from mmseg_hyp.workflows.inference_run import InferenceRun


def sample_logits(run: 'InferenceRun') -> dict[str, LogitSample]:
    """Return the sample under the key ``'L'``, to which a table adds each level's number."""
    sampler = PixelSampler(run.hierarchy, run.ignore_index, run.groups)
    for sample in run.predictions():
        sampler.add(get_logits(sample, run.hierarchy), get_labels(sample))
    return {'L': sampler.sample()}
