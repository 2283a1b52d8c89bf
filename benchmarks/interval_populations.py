"""Long videos with known scores, from which ``benchmarks.intervals`` draws test sets."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from mmengine.registry import init_default_scope
from scipy import signal
from torch import Tensor

from mmseg_hyp import HierarchyScores, Predictor
from mmseg_hyp.evaluation.counts import HEADER
from mmseg_hyp.evaluation.statistics import read_statistics
from mmseg_hyp.tasks.segmentation.datasets.catalogue import CamVid

SCORES = ('mIoU', 'aAcc', 'NLL', 'AUROC', 'ECE', 'cwECE')
_FRAMES = 5000
_PIXELS, _CLASSES, _BINS = 2000, 8, 20
#: The correlation between what two neighbouring simulated frames show.
_CORRELATION = 0.8
_PIPELINE = [{'type': name} for name in ('LoadImageFromFile', 'LoadAnnotations', 'PackSegInputs')]


@dataclass(frozen=True)
class Population:
    """The frames of a video. Their scores are the truth.

    Attributes:
        name: Its name in the tables.
        counts: (frames, length) what ``SCORES`` need to know about each frame.
        ends: Where each part of those counts ends.
        clip: The number of frames that a test video takes in a row.
    """

    name: str
    counts: np.ndarray
    ends: np.ndarray
    clip: int

    @classmethod
    def of(
        cls, name: str, frames: Iterable[tuple[Tensor, Tensor]], classes: int, clip: int
    ) -> 'Population':
        """Count each frame's logits and labels."""
        metric = HierarchyScores({f'class {index}': [str(index)] for index in range(classes)})
        rows, previous = [], 0
        for logits, labels in frames:
            metric.update(logits.unsqueeze(0), labels.unsqueeze(0))
            vector = metric.counts.numpy()
            level = read_statistics((vector - previous)[HEADER:], metric.hierarchy.sizes, _BINS)[0]
            parts = [
                *(level.confusion.diagonal(), level.confusion.sum(1), level.confusion.sum(0)),
                (level.top_hits - level.top_confidence).sum(0),
                (level.class_hits - level.class_confidence).ravel(),
                *(level.losses[:1], *level.ranked),
            ]
            rows.append(np.concatenate(parts))
            previous = vector
        population = cls(name, np.stack(rows), np.cumsum([len(part) for part in parts])[:-1], clip)
        expected = [metric.compute()[f'L0/{key}'] for key in SCORES]
        np.testing.assert_allclose(population.truth, expected, rtol=1e-5)
        return population

    @property
    def truth(self) -> np.ndarray:
        return self.score(self.counts.sum(0, keepdims=True))[0]

    def score(self, totals: np.ndarray) -> np.ndarray:
        """Return ``SCORES`` for many sums of counts at once, which the package does one by one."""
        hits, truth, predicted, top, by_class, loss, wrong, right = np.split(totals, self.ends, 1)
        pixels, union = truth.sum(1), truth + predicted - hits
        ordered = (wrong * (right.cumsum(1) - right / 2)).sum(1)
        scores = [
            100 * (hits / union.clip(1)).sum(1) / (union > 0).sum(1),
            100 * hits.sum(1) / pixels,
            loss[:, 0] / pixels,
            100 * ordered / (wrong.sum(1) * right.sum(1)),
            100 * np.abs(top).sum(1) / pixels,
            100 * np.abs(by_class).sum(1) / pixels / hits.shape[1],
        ]
        return np.stack(scores, 1)

    def draw(self, images: int, is_video: bool, generator: np.random.Generator) -> np.ndarray:
        """Return the counts of a test set. Every frame is equally likely to be in it."""
        clip = self.clip if is_video else 1
        # The cuts between the clips do not line up with the blocks.
        positions = np.arange(images) + generator.integers(clip)
        starts = generator.integers(len(self.counts), size=positions[-1] // clip + 1)
        return self.counts[(starts[positions // clip] + positions % clip) % len(self.counts)]


def camvid(checkpoint: str, root: str) -> Population:
    """Run a model on CamVid's test split. It is short, so a test video joins clips of 20 frames."""
    init_default_scope('mmseg')
    predictor, dataset = Predictor(checkpoint), CamVid(root, pipeline=_PIPELINE)
    samples = (
        predictor.predict_batch(pseudo_collate([item]))[0]
        for item in map(dataset.__getitem__, range(len(dataset)))
    )
    frames = ((one.coarse_logits.coarse.cpu(), one.gt_sem_seg.data[0].cpu()) for one in samples)
    return Population.of('CamVid', frames, len(dataset.metainfo['classes']), clip=20)


def simulated(name: str, is_calibrated: bool) -> Population:
    """Simulate frames whose classes, difficulty and overconfidence drift as AR(1) processes."""
    return Population.of(name, _simulated_frames(is_calibrated), _CLASSES, clip=500)


def _simulated_frames(is_calibrated: bool) -> Iterator[tuple[Tensor, Tensor]]:
    torch.manual_seed(0)
    noise = np.random.default_rng(0).normal(size=(_FRAMES, 2 * _CLASSES + 2))
    drift = signal.lfilter([(1 - _CORRELATION**2) ** 0.5], [1, -_CORRELATION], noise, axis=0)
    for frame in torch.tensor(drift).float():
        presence, confusion, (difficulty, excess) = frame.split(_CLASSES)
        prior = (presence - 0.6 * torch.arange(_CLASSES)).log_softmax(0)
        labels = torch.multinomial(prior.exp(), _PIXELS, replacement=True)
        lead = 2.2 * (0.2 * difficulty).exp()
        evidence = torch.randn(_CLASSES, _PIXELS) + lead * torch.eye(_CLASSES)[:, labels]
        logits = prior.unsqueeze(1) + lead * evidence  # These give the true probabilities.
        if not is_calibrated:
            logits = (logits + confusion.unsqueeze(1)) * (0.2 + 0.2 * excess).exp()
        yield logits, labels
