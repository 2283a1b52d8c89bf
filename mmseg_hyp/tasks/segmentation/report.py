"""What each task's metric adds to a domain's entry in the results file."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import Config, dist
from mmengine.runner import Runner
from PIL import Image

from mmseg_hyp.checkpoints.model_spec import OTHER_TREE, calibration_under
from mmseg_hyp.engine.checkpoint_guard import guard_of
from mmseg_hyp.evaluation.scores import flat_metrics
from mmseg_hyp.hierarchy.colours import node_colours
from mmseg_hyp.reporting.panels import save_panels
from mmseg_hyp.reporting.results import slug
from mmseg_hyp.tasks.horizon.metric import HorizonMetric
from mmseg_hyp.tasks.horizon.pictures import draw_horizon
from mmseg_hyp.tasks.segmentation.metric import HierarchyMetric
from mmseg_hyp.tasks.stereo.metric import StereoMetric
from mmseg_hyp.tasks.stereo.pictures import draw_stereo
from mmseg_hyp.utils.settings import nodes

#: Images shown for each domain in the report.
_WORST_IMAGES = 3
_DETAILS: dict[str, dict[str, Any]] = {
    'HierarchyMetric': {'keep_worst': _WORST_IMAGES, 'backoff': True},
    'StereoMetric': {'keep_worst': _WORST_IMAGES},
}
#: Of the thresholds that are counted, every so many are drawn.
_CURVE_STRIDE = 10
Entry = dict[str, Any]


def ask_for_details(config: Config) -> None:
    """Have the metrics keep what the report shows, which a validation has no use for."""
    for metric in nodes(config.test_evaluator):
        for key, value in _DETAILS.get(str(metric.get('type')), {}).items():
            metric.setdefault(key, value)


def entries_of(runner: Runner, name: str, entry: Entry) -> dict[str, Entry]:
    """The entries of the domain that has just run: its own, and one for each subset."""
    entries, notes = {name: entry}, list(entry.get('notes', ()))
    folder = Path(runner.log_dir, 'pictures', slug(name))
    for metric in runner.test_evaluator.metrics if dist.is_main_process() else ():
        fields, subsets = _details(
            metric, runner.test_dataloader.dataset, folder, Path(runner.work_dir)
        )
        entry.update(fields)
        if isinstance(metric, HierarchyMetric) and metric.backoff:
            reached = _reached(metric, guard_of(runner).loaded)
            notes += reached.pop('notes', [])
            entry.update(reached)
        if reason := getattr(metric, 'why_no_calibration', None):
            notes.append(f'no calibration scores, because {reason}')
        entries.update({f'{name}/{key}': {'part_of': name, **own} for key, own in subsets.items()})
    if notes:
        entry['notes'] = notes
    return entries


def _details(metric: Any, dataset: Any, folder: Path, base: Path) -> tuple[Entry, dict[str, Entry]]:
    """Return more fields for a domain that was just scored, and an entry for each of its subsets.

    Pictures go into ``folder``, and are named by their paths below ``base``.
    """
    if isinstance(metric, HierarchyMetric):
        return _segmentation(metric, dataset, folder, base)
    if isinstance(metric, HorizonMetric):
        return _horizons(metric, dataset, folder, base)
    if isinstance(metric, StereoMetric):
        return _disparities(metric, dataset, folder, base), {}
    return {}, {}


def subsets_by_path(dataset: Any) -> dict[str, str]:
    """The subset of each image that has one, unless the dataset was limited to a single subset."""
    infos = (
        () if getattr(dataset, 'subset', None) else map(dataset.get_data_info, range(len(dataset)))
    )
    return {info['img_path']: info['subset'] for info in infos if info.get('subset')}


def _segmentation(
    metric: HierarchyMetric, dataset: Any, folder: Path, base: Path
) -> tuple[Entry, dict[str, Entry]]:
    colours = node_colours(metric.hierarchy, dataset.metainfo['palette'])
    for level, own in zip(metric.levels.values(), colours, strict=True):
        level['colours'] = own
    subsets = {}
    for name, counts in metric.subsets.items():
        if name and counts.statistics[0].confusion.any():
            levels = metric.score(counts)
            subsets[name] = {
                'images': counts.images,
                'metrics': flat_metrics(levels),
                'levels': levels,
            }
    total = metric.total
    fields: Entry = {
        'levels': metric.levels,
        'worst': save_panels(metric.worst, colours, folder, base),
    }
    for image in fields['worst'] if metric.why_no_calibration else ():
        for panels in image['levels'].values():
            (base / panels.pop('confidence')).unlink()
    if total.backoff:
        accuracy, specificity = (part[::_CURVE_STRIDE].tolist() for part in total.backoff.curve())
        curve = {'x_label': 'specificity', 'x': specificity, 'series': {'accuracy': accuracy}}
        fields['curves'] = {'Back-off, at every threshold': {**curve, 'from_zero': False}}
    return fields, subsets


def _reached(metric: HierarchyMetric, metadata: dict[str, Any]) -> Entry:
    """What the checkpoint's back-off threshold gives, if it was fitted under this tree."""
    if 'threshold' not in metadata.get('calibration', {}):
        return {}
    threshold = (calibration_under(metadata, metric.hierarchy) or {}).get('threshold')
    if threshold is None:
        return {'notes': [OTHER_TREE]}
    return {'backoff': metric.total.backoff.at(threshold)}


def _horizons(
    metric: HorizonMetric, dataset: Any, folder: Path, base: Path
) -> tuple[Entry, dict[str, Entry]]:
    def examples(images: list[Any]) -> list[Entry]:
        ranked = sorted(images, key=lambda image: image.error)
        chosen = {'Median error': ranked[len(ranked) // 2], 'Largest error': ranked[-1]}
        chosen['Least certain'] = min(images, key=lambda image: image.probs.max(1).prod())
        entries = []
        for reason, image in chosen.items():
            picture = draw_horizon(image, metric.edges, dataset.pixels(image.index))
            caption = f'{reason}: {image.path}, horizon error {image.error:.3f}'
            entries.append(_example(caption, picture, folder / f'{image.index}.jpg', base))
        return entries

    names, groups = subsets_by_path(dataset), defaultdict(list)
    for image in metric.images:
        groups[names.get(image.path, '')].append(image)
    subsets = {
        name: {
            'images': len(images),
            'metrics': metric.score(images),
            'curves': metric.curves(images),
            'examples': examples(images),
        }
        for name, images in groups.items()
        if name
    }
    shown = [] if subsets else examples(metric.images)
    return {'curves': metric.curves(metric.images), 'examples': shown}, subsets


def _disparities(metric: StereoMetric, dataset: Any, folder: Path, base: Path) -> Entry:
    examples = []
    for rank, pair in enumerate(metric.worst, 1):
        caption = f'{pair.path}: EPE {-pair.score:.2f}'
        examples.append(_example(caption, draw_stereo(pair.content), folder / f'{rank}.jpg', base))
    left_out = getattr(dataset, 'description', {}).get('left_out', {})
    left_out = {**left_out, 'pairs_without_a_valid_pixel': metric.total.unscored}
    return {'curves': metric.curves(), 'examples': examples, 'left_out': left_out}


def _example(caption: str, picture: np.ndarray, path: Path, base: Path) -> Entry:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture).save(path, quality=90)
    return {'caption': caption, 'picture': path.relative_to(base).as_posix()}
