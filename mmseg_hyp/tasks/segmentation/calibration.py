"""A bounded, uniform sample of a segmentation model's logits with their labels."""

from typing import TYPE_CHECKING

from mmseg_hyp.evaluation.chunks import check_labels
from mmseg_hyp.evaluation.temperature import SAMPLED_LOGITS, LogitSample
from mmseg_hyp.ops.reservoir import Reservoir
from mmseg_hyp.tasks.segmentation.samples import get_labels, get_logits

if TYPE_CHECKING:
    from mmseg_hyp.workflows.inference_run import InferenceRun


def sample_logits(run: 'InferenceRun') -> dict[str, LogitSample]:
    """Return the sample under the key ``'L'``, to which a table adds each level's number."""
    reservoir = Reservoir(SAMPLED_LOGITS // sum(run.hierarchy.sizes))
    for sample in run.predictions():
        logits, labels = get_logits(sample, run.hierarchy), get_labels(sample)
        check_labels(logits, labels, run.ignore_index)
        for rows, chunk in logits.values.chunks():
            truth = labels[rows].flatten()
            reservoir.offer(chunk.flatten(1).T, truth, where=truth != run.ignore_index)
    return {'L': LogitSample(*LogitSample.drawn_from(reservoir), run.hierarchy)}
