"""A bounded, uniform sample of a segmentation model's logits with their labels."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from mmengine.dataset import pseudo_collate
from tqdm import tqdm

from mmseg_hyp.data.corruptions import parse_corruptions
from mmseg_hyp.evaluation.image_temperature import logit_spread
from mmseg_hyp.evaluation.temperature import LogitSample, PixelSampler
from mmseg_hyp.tasks.segmentation.datasets.corrupted import corrupted
from mmseg_hyp.tasks.segmentation.models.stock_heads import last_head
from mmseg_hyp.tasks.segmentation.resolution import resolution_of
from mmseg_hyp.tasks.segmentation.samples import get_labels, get_logits

if TYPE_CHECKING:
    from mmseg_hyp.workflows.inference_run import InferenceRun

#: Each corruption is applied to at most this many images at each severity.
_MOST_ROUNDS = 4


def sample_logits(run: 'InferenceRun') -> dict[str, LogitSample]:
    """Return the sample under the key ``'L'``, to which a table adds each level's number."""
    return {'L': _sample(run, run.predictions())}


def sample_corrupted_logits(run: 'InferenceRun') -> LogitSample:
    """Sample about one corrupted copy of each image, and at least one of each corruption."""
    corruptions = parse_corruptions('all')
    corruptions = corruptions * min(math.ceil(len(run.dataset) / len(corruptions)), _MOST_ROUNDS)
    indices = np.resize(np.random.default_rng(0).permutation(len(run.dataset)), len(corruptions))
    views = [corrupted(run.dataset, corruption) for corruption in corruptions]

    def predictions() -> Iterator[dict[str, Any]]:
        for view, index in zip(
            tqdm(views, 'corrupted', delay=2, leave=False), indices, strict=True
        ):
            yield run.predict_batch(pseudo_collate([view[int(index)]]))[0].to_dict()

    return _sample(run, predictions())


def _sample(run: 'InferenceRun', predictions: Iterable[dict[str, Any]]) -> LogitSample:
    """Sample the predictions, with the spreads of the classifier's logits if each image has one."""
    sampler = PixelSampler(run.hierarchy, run.ignore_index, run.groups)
    classifier = getattr(last_head(run.model), 'conv_seg', None)
    resolution = resolution_of(run.model)
    with contextlib.ExitStack() as stack:
        # A tile that shows one class has a low spread without being hard.
        if classifier is not None and not (resolution and resolution.mode == 'tile'):
            hook = classifier.register_forward_hook(
                lambda _, __, logits: sampler.spreads.append(logit_spread(logits))
            )
            stack.enter_context(hook)
        for prediction in predictions:
            sampler.add(get_logits(prediction, run.hierarchy), get_labels(prediction))
    return sampler.sample()
