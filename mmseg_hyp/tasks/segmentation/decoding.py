"""Turning an image's logits into the maps of a prediction, a chunk of rows at a time.

Shapes: L levels of R rows and W columns, and K nodes on a level.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from mmseg_hyp import rbc
from mmseg_hyp.evaluation.backoff import back_off
from mmseg_hyp.evaluation.chunks import Logits, argmax_with_values


@dataclass(frozen=True)
class Rows:
    """What a model says about some rows of an image.

    Attributes:
        rows: Their place in the image.
        probabilities: (K, R, W) for each level.
        scores: (K, R, W) for each level. Their maximum gives the label and its confidence.
    """

    rows: slice
    probabilities: Sequence[Tensor]
    scores: Sequence[Tensor]

    @cached_property
    def best(self) -> list[tuple[Tensor, Tensor]]:
        """The confidence and the label (R, W) of each level."""
        return [argmax_with_values(scores) for scores in self.scores]


#: Computes one map of a prediction for some rows, as (L, R, W) or (R, W).
Decoder = Callable[[Rows], Tensor]


def decoders(threshold: float | None, has_probabilities: bool) -> dict[str, Decoder]:
    """Return the decoder of each map, by the name of its attribute in ``Segmentation``."""
    found: dict[str, Decoder] = {
        'labels': _labels,
        'confidence': _confidence if has_probabilities else _unknown,
        'entropy': _entropy if has_probabilities else _unknown,
    }
    if threshold is not None:
        found['backoff'] = lambda rows: back_off(rows.probabilities, threshold).int()
    return found


def decode(
    logits: Logits, wanted: Mapping[str, Decoder]
) -> Iterator[tuple[slice, dict[str, np.ndarray]]]:
    """Yield the rows of each chunk, and the wanted maps in those rows."""
    height = logits.values.shape[1]
    with tqdm(desc='Decoding', total=height, unit='row', delay=2, leave=False) as progress:
        for span, chunk in logits.values.chunks():
            rows = Rows(span, *logits.read(chunk))
            yield span, {name: decoder(rows).cpu().numpy() for name, decoder in wanted.items()}
            progress.update(span.stop - span.start)


def _labels(rows: Rows) -> Tensor:
    return torch.stack([labels.short() for _, labels in rows.best])


def _confidence(rows: Rows) -> Tensor:
    return torch.stack([confidence for confidence, _ in rows.best])


def _entropy(rows: Rows) -> Tensor:
    return torch.stack([rbc.entropy(level, 0, validate_args=False) for level in rows.probabilities])


def _unknown(rows: Rows) -> Tensor:
    return torch.full_like(_confidence(rows), torch.nan)
