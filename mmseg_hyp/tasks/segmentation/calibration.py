"""A bounded, uniform sample of a model's logits with their labels, for each task."""

import torch

from mmseg_hyp import rbc
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.chunks import check_labels
from mmseg_hyp.evaluation.temperature import Sample
from mmseg_hyp.ops.reservoir import Reservoir
from mmseg_hyp.tasks.horizon.geometry import PARAMETERS
from mmseg_hyp.tasks.segmentation.samples import labels_of, logits_of
from mmseg_hyp.workflows.inference_run import InferenceRun

#: Logits in a sample, at most: 128 MB, or 1.3 million pixels under Cityscapes' tree.
_VALUES = 1 << 25


def sample_logits(run: InferenceRun) -> dict[str, Sample]:
    """One sample for each thing that is predicted. A segmentation model's is called ``'L'``."""
    return {'segmentation': _segmentation, 'horizon': _horizon, 'stereo': _stereo}[run.spec.task](
        run
    )


def _drawn(reservoir: Reservoir) -> list[torch.Tensor]:
    if not (rows := reservoir.rows()):
        raise InputError('the dataset has no labels')
    if not rows[0].isfinite().all():
        raise InputError('the model gave NaN or infinite logits')
    return rows


def _segmentation(run: InferenceRun) -> dict[str, Sample]:
    tree, void = run.spec.hierarchy, run.void
    reservoir = Reservoir(_VALUES // sum(tree.sizes))
    for sample in run.predictions():
        logits, labels = logits_of(sample, tree), labels_of(sample)
        check_labels(logits, labels, void)
        for rows, band in logits.values.chunks():
            truth = labels[rows].flatten()
            reservoir.offer(band.flatten(1).T, truth, where=truth != void)
    values, truth = _drawn(reservoir)
    return {'L': Sample(values, truth, tree)}


@torch.no_grad()
def _horizon(run: InferenceRun) -> dict[str, Sample]:
    head = run.model.head
    reservoir = Reservoir(_VALUES // head.edges.numel())
    for batch in run.batches():
        batch = run.model.data_preprocessor(batch)
        reservoir.offer(run.model(batch['inputs']), batch['data_samples']['labels'][:, 0])
    logits, lines = _drawn(reservoir)
    return {
        name: Sample(
            logits[:, at],
            rbc.bin_indices(lines[:, at], head.edges[at].cpu()),
            None,
            head.normalisation,
        )
        for at, name in enumerate(PARAMETERS)
    }


def _stereo(run: InferenceRun) -> dict[str, Sample]:
    head = run.model.head
    reservoir = Reservoir(_VALUES * head.bin_width // head.max_disparity)
    for sample in run.predictions():
        for rows, band in sample['distributions'].scores.chunks():
            truth = sample['truth'][rows].flatten()
            bins = (truth.nan_to_num(0) / head.bin_width).long()
            reservoir.offer(band.flatten(1).T, bins, where=truth < head.max_disparity)
    scores, bins = _drawn(reservoir)
    return {'disparity': Sample(scores, bins, None, head.normalisation)}
