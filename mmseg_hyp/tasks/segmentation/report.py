"""What a segmentation test adds to its results: levels, back-off and pictures."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mmcv
import numpy as np

from mmseg_hyp.engine.inference import TrainedModel
from mmseg_hyp.evaluation.backoff import ESTIMATE_NOTE
from mmseg_hyp.evaluation.scores import flat_metrics
from mmseg_hyp.evaluation.unknown import unknown_scores
from mmseg_hyp.hierarchy.colours import node_colours
from mmseg_hyp.reporting.overlays import blend
from mmseg_hyp.reporting.panels import save_panels
from mmseg_hyp.reporting.report_pictures import PictureFolder
from mmseg_hyp.task import Entry
from mmseg_hyp.tasks.segmentation.datasets.corrupted import picture_of
from mmseg_hyp.tasks.segmentation.metric import HierarchyMetric
from mmseg_hyp.tasks.segmentation.samples import get_labels, get_prediction
from mmseg_hyp.tasks.segmentation.unknown_classes import notes_on_unknown
from mmseg_hyp.utils.files import output_name

#: The back-off curve is drawn at every tenth of the thresholds that are counted.
_CURVE_STRIDE = 10
#: A model gets a note if its accuracy is below this share of that of the best constant answer.
_SUSPICIOUS_SHARE = 0.8


def describe_results(
    metric: HierarchyMetric, dataset: Any, model: TrainedModel, pictures: PictureFolder
) -> tuple[Entry, dict[str, Entry]]:
    """Return more fields for a domain that was just scored, and an entry for each subset."""
    colours = node_colours(metric.hierarchy, dataset.metainfo['palette'])
    for level, level_colours in enumerate(colours):
        if f'L{level}' in metric.levels:
            metric.levels[f'L{level}']['colours'] = level_colours
    read = functools.partial(picture_of, dataset)
    worst = save_panels(metric.worst, colours, pictures.folder, pictures.work_dir, read)
    fields: Entry = {'levels': metric.levels, 'worst': worst}
    if 'L0' not in metric.levels:
        lowest = next(iter(metric.levels))
        fields['notes'] = [f'the labels are groups, so nothing below {lowest} is scored']
    elif metric.total.backoff:
        fields.update(_describe_backoff(metric, model))
    if notes := list(_notes_on_pixels(metric, model)):
        fields['notes'] = [*fields.get('notes', ()), *notes]
    if metric.why_no_calibration:
        note = f'no calibration scores, because {metric.why_no_calibration}'
        fields.setdefault('notes', []).append(note)
        for image in worst:
            for panels in image['levels'].values():
                (pictures.work_dir / panels.pop('confidence')).unlink()

    subsets = {}
    for name, counts in metric.subsets.items():
        if name and counts.has_labels:
            levels = metric.score(counts)
            subsets[name] = {
                'images': counts.images,
                'metrics': flat_metrics(levels) | unknown_scores(counts.unknown),
                'levels': levels,
            }
    return fields, subsets


def _notes_on_pixels(metric: HierarchyMetric, model: TrainedModel) -> Iterator[str]:
    """Say which pixels the finest level leaves out, and if its scores look like a mistake."""
    if metric.total.unknown is not None:
        yield from notes_on_unknown(metric.total.unknown, metric.unknown_classes)
    name, level = next(iter(metric.levels.items()))
    confusion = np.array(level['confusion'])
    share = confusion.sum() / metric.total.statistics[-1].confusion.sum()
    if share < 1:
        yield f'{name} covers {share:.1%} of the labelled pixels, and the others have group labels'
    pixels = confusion.sum(1)
    if confusion.trace() < _SUSPICIOUS_SHARE * pixels.max() and not model.metadata.get('smoke'):
        yield (
            f'the model is far less accurate than always answering '
            f'{level["classes"][pixels.argmax()]}: check its normalisation and its class order'
        )


def _describe_backoff(metric: HierarchyMetric, model: TrainedModel) -> Entry:
    counts = metric.total.backoff
    accuracy, specificity = counts.curve()
    curve = {
        'x_label': 'specificity',
        'x': specificity[::_CURVE_STRIDE].tolist(),
        'series': {'accuracy': accuracy[::_CURVE_STRIDE].tolist()},
        'from_zero': False,
    }
    fields: Entry = {'curves': {'Back-off, at every threshold': curve}}
    if groups := counts.groups_without_finer_labels(metric.hierarchy):
        fields['notes'] = [
            f'the accuracy of back-off is a lower bound: {", ".join(groups)} has no class labels, '
            'so every finer answer there counts as wrong'
        ]
    elif counts.is_estimate:
        fields['notes'] = [ESTIMATE_NOTE]
    if model.why_no_threshold:
        fields.setdefault('notes', []).append(model.why_no_threshold)
    elif model.threshold is not None and metric.hierarchy.ancestors == model.hierarchy.ancestors:
        fields['backoff'] = counts.at(model.threshold)
    return fields


def draw_sample(sample: Any, dataset: Any) -> tuple[Path, np.ndarray]:
    """Draw the image under its label, and beside it under its prediction."""
    image = mmcv.imresize(picture_of(dataset, Path(sample.img_path)), sample.ori_shape[::-1])
    fields, meta = sample.to_dict(), dataset.metainfo
    maps = [get_labels(fields)] if 'gt_sem_seg' in fields else []
    maps.append(get_prediction(fields))
    overlays = [blend(image, labels.long().cpu().numpy(), meta['palette']) for labels in maps]
    return output_name(sample.img_path, meta), np.hstack([np.asarray(part) for part in overlays])
