"""What a flat model's embeddings show on one domain: norms, distances and parent bias.

Shapes: P pixels at the classifier's resolution, C channels, K classes.
"""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from mmseg_hyp.data.label_tables import IGNORED
from mmseg_hyp.evaluation.ranking import detection_scores
from mmseg_hyp.evaluation.temperature import LogitSample
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.ops.reservoir import Reservoir
from mmseg_hyp.studies.analysis.embeddings import KINDS, measure_classes
from mmseg_hyp.studies.analysis.features import FeatureCollector, space_of
from mmseg_hyp.studies.analysis.parent_bias import level_one_scores, shuffled

_SAMPLED_PIXELS = 50_000
_TREES = 30
PERCENTILES = (1, 25, 50, 75, 99)


class EmbeddingMeasures:
    """Runs the analyses ``embeddings`` and ``parent_bias`` on pixels that are added in turn."""

    def __init__(self, classifier: Any, tree: Hierarchy, unlabelled: Sequence[str]) -> None:
        self.space, self.tree, self.unlabelled = space_of(classifier), tree, unlabelled
        self._features = FeatureCollector(self.space, tree.classes, IGNORED)
        self._pixels = Reservoir(_SAMPLED_PIXELS)

    def add(self, features: Tensor, logits: Tensor, labels: Tensor) -> None:
        """Add the classifier's input (P, C) and output (P, K), with the true classes (P,)."""
        self._features.add(features, labels)
        self._pixels.offer(logits, labels, features.norm(dim=1), where=labels != IGNORED)

    def compute(self) -> dict[str, float]:
        logits, labels, lengths = self._pixels.rows()
        norms = np.percentile(self.space.norms(lengths).numpy(), PERCENTILES)
        measures = {
            f'norm p{share}': float(norm) for share, norm in zip(PERCENTILES, norms, strict=True)
        }
        measures['% at the cap'] = 100 * (lengths >= self.space.cap).double().mean().item()
        # The features that are shortest are flagged first.
        is_error = (logits.argmax(1) != labels)[lengths.argsort(descending=True)].numpy()
        if detection := detection_scores((~is_error).astype(int), is_error.astype(int)):
            measures['AUROC of the length'] = detection[0]
        return {**measures, **self._distances(), **self._parent_bias(logits, labels)}

    def _distances(self) -> dict[str, float]:
        rows = measure_classes(self.space, self._features.classes()).values()
        return {
            f'CV to {kind}': statistics.fmean(cv for row in rows for cv in row[kind].values())
            for kind in KINDS
        }

    def _parent_bias(self, logits: Tensor, labels: Tensor) -> dict[str, float]:
        trees = [shuffled(self.tree, seed, self.unlabelled) for seed in range(_TREES)]
        scores = level_one_scores(LogitSample(logits, labels, self.tree), trees, self.unlabelled)
        return {
            f'spread of {key}': statistics.stdev(each[key] for each in scores)
            for key in ('aAcc', 'mIoU')
        }
