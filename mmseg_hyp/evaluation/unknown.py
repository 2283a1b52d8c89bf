"""Measures of uncertainty, and how well each finds the pixels of classes that a model never saw.

Shapes: R rows of W pixels, and B bins of a measure.
"""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from mmseg_hyp import rbc
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.chunks import Logits
from mmseg_hyp.evaluation.histogram import Histogram
from mmseg_hyp.evaluation.ranking import LogBins, detection_scores

#: Each measure, with its bins. Logits and norms have no known range, so their bins span every
#: likely scale. Unknown pixels gather where the model is least certain and the bins are widest, so
#: these bins are finer than those that rank errors.
MEASURES = {
    'max_prob': LogBins(-24, 0, bits=7),
    'entropy': LogBins(-22, 3, bits=7),
    'max_logit': LogBins(-8, 12, bits=7, signed=True),
    'norm': LogBins(-8, 16, bits=6, signed=True),
}
#: The scores of each measure.
UNKNOWN_SCORES = ('AUROC_unknown', 'AP_unknown', 'FPR95_unknown')
#: The length of the result of :func:`count_unknown`.
UNKNOWN_LENGTH = 2 * sum(map(len, MEASURES.values()))


def check_measure(name: str) -> None:
    """Raise an error unless ``name`` is a measure of uncertainty."""
    if name not in MEASURES:
        raise InputError(f'the uncertainty is one of {", ".join(MEASURES)}; got {name!r}')


@torch.no_grad()
def uncertainty_maps(logits: Logits, rows: slice, names: Collection[str]) -> dict[str, Tensor]:
    """Return the named measures (R, W) in some rows. In each, a higher value is less certain.

    They are 1 minus the confidence of the predicted class, the entropy of the classes in nats, the
    negated largest logit of a class, and the negated norm of the embedding. The last is left out if
    ``logits`` has no norms.
    """
    maps = {}
    if 'norm' in names and logits.norms is not None:
        maps['norm'] = -logits.norms.chunk(rows)[0]
    if any(name != 'norm' for name in names):
        chunk = logits.values.chunk(rows)
        if 'max_logit' in names:
            maps['max_logit'] = -chunk[: logits.hierarchy.sizes[0]].amax(0)
        probabilities, scores = logits.read(chunk, check_values=chunk.is_cpu)
        if 'max_prob' in names:
            maps['max_prob'] = 1 - scores[0].amax(0)
        if 'entropy' in names:
            maps['entropy'] = rbc.entropy(probabilities[0], 0, validate_args=False)
    return maps


def count_unknown(logits: Logits, is_known: Tensor, is_unknown: Tensor) -> Tensor:
    """Count the known and the unknown pixels by each measure, without waiting for the device.

    Args:
        logits: The logits of an image.
        is_known: (H, W) whether a pixel has a label of the model's.
        is_unknown: (H, W) whether it is of an unknown class. The other pixels are ignored.

    Returns:
        A float64 vector that adds up over images.
    """
    kinds = torch.where(is_unknown, 1, torch.where(is_known, 0, 2)).int()
    histograms = {name: Histogram(3, len(bins), kinds.device) for name, bins in MEASURES.items()}
    for rows in logits.values.row_slices():
        for name, values in uncertainty_maps(logits, rows, MEASURES).items():
            bins = MEASURES[name]
            histograms[name].add(bins(values).add_(kinds[rows], alpha=len(bins)).flatten())
    return torch.cat([histogram.totals(2) for histogram in histograms.values()])


def unknown_tables(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Split summed results of :func:`count_unknown` into the known and unknown pixels (2, B)."""
    ends = np.cumsum([2 * len(bins) for bins in MEASURES.values()])
    parts = zip(MEASURES, np.split(counts, ends[:-1]), strict=True)
    return {name: part.reshape(2, -1) for name, part in parts}


def unknown_scores(counts: np.ndarray | None) -> dict[str, float]:
    """Return the scores of each measure in percent, under keys like ``'entropy/AP_unknown'``.

    There are none unless both known and unknown pixels were counted.
    """
    scores: dict[str, float] = {}
    for measure, table in ({} if counts is None else unknown_tables(counts)).items():
        if values := detection_scores(*table):
            scores.update(zip((f'{measure}/{key}' for key in UNKNOWN_SCORES), values, strict=True))
    return scores
