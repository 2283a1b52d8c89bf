"""What each task's metric adds to a domain's entry in the results file."""

from pathlib import Path
from typing import Any

from PIL import Image

from mmseg_hyp.evaluation.metric import HierarchyMetric
from mmseg_hyp.evaluation.scores import flat_metrics
from mmseg_hyp.rbc.horizon.metric import HorizonMetric
from mmseg_hyp.reporting.horizon_pictures import draw_horizon
from mmseg_hyp.reporting.panels import node_colours, save_panels

#: Images shown for each domain in the report.
WORST_IMAGES = 3
Entry = dict[str, Any]


def details(metric: Any, dataset: Any, folder: Path, base: Path) -> tuple[Entry, dict[str, Entry]]:
    """Return more fields for a domain that was just scored, and an entry for each of its subsets.

    Pictures go into ``folder``, and are named by their paths below ``base``.
    """
    if isinstance(metric, HierarchyMetric):
        return _segmentation(metric, dataset, folder, base)
    if isinstance(metric, HorizonMetric):
        return _horizons(metric, dataset, folder, base)
    return {}, {}


def _by_subset(images: list[Any], dataset: Any) -> dict[str, list[Any]]:
    """Group the images' results, unless the dataset was limited to one subset."""
    subsets: dict[str, list[Any]] = {}
    infos = map(dataset.get_data_info, range(len(dataset)))
    names = {info['img_path']: info.get('subset') for info in infos}
    for image in images:
        if name := names.get(image.path):
            subsets.setdefault(name, []).append(image)
    return {} if getattr(dataset, 'subset', None) else subsets


def _segmentation(
    metric: HierarchyMetric, dataset: Any, folder: Path, base: Path
) -> tuple[Entry, dict[str, Entry]]:
    colours = node_colours(metric.hierarchy, dataset.metainfo['palette'])
    for level, own in zip(metric.levels.values(), colours, strict=True):
        level['colours'] = own
    subsets = {}
    for name, images in _by_subset(metric.images, dataset).items():
        if any(image.accuracy is not None for image in images):
            levels = metric.score(images)
            subsets[name] = {
                'images': len(images),
                'metrics': flat_metrics(levels),
                'levels': levels,
            }
    metric.images = []
    worst = save_panels(metric.worst, colours, folder, base)
    return {'levels': metric.levels, 'worst': worst}, subsets


def _horizons(
    metric: HorizonMetric, dataset: Any, folder: Path, base: Path
) -> tuple[Entry, dict[str, Entry]]:
    folder.mkdir(parents=True, exist_ok=True)

    def examples(images: list[Any]) -> list[Entry]:
        ranked = sorted(images, key=lambda image: image.error)
        chosen = {'Median error': ranked[len(ranked) // 2], 'Largest error': ranked[-1]}
        chosen['Least certain'] = min(images, key=lambda image: image.probs.max(1).prod())
        entries = []
        for reason, image in chosen.items():
            path = folder / f'{image.index}.jpg'
            Image.fromarray(draw_horizon(image, metric.edges, dataset)).save(path, quality=90)
            caption = f'{reason}: {image.path}, horizon error {image.error:.3f}'
            entries.append({'caption': caption, 'picture': path.relative_to(base).as_posix()})
        return entries

    subsets = {
        name: {
            'images': len(images),
            'metrics': metric.score(images),
            'curves': metric.curves(images),
            'examples': examples(images),
        }
        for name, images in _by_subset(metric.images, dataset).items()
    }
    shown = [] if subsets else examples(metric.images)
    return {'curves': metric.curves(metric.images), 'examples': shown}, subsets
