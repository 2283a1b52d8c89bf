"""Draw the predictions of several models side by side (Fig. 4 and 8 to 13)."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
from matplotlib.patches import Patch

from mmseg_hyp.data.image_format import read_picture
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.thumbnails import Thumbnail, make_thumbnails
from mmseg_hyp.hierarchy.colours import node_colours
from mmseg_hyp.reporting.figures import escape_label, new_figure, save_figure
from mmseg_hyp.reporting.panels import OUTCOME_COLOURS, paint_panels
from mmseg_hyp.tasks.segmentation.prediction import predict_logits
from mmseg_hyp.tasks.segmentation.samples import get_labels
from mmseg_hyp.workflows.inference_run import InferenceRun
from mmseg_hyp.workflows.predictor import Predictor

_ROWS = ('prediction', 'correctness', 'confidence')
_PANEL_INCHES = 3.2


def compare(
    run: InferenceRun,
    checkpoints: Mapping[str, str],
    out: Path,
    images: Sequence[str] = (),
    level: int = 1,
) -> str:
    """Draw one figure per image, with a column for each model.

    Args:
        run: Provides the dataset, the hierarchy and the device.
        checkpoints: The checkpoint of each model, by the name to show.
        out: The folder for the figures.
        images: The file names of the images, or their beginnings. By default two images are drawn.
        level: The level of the hierarchy to show.

    Returns:
        A one-line summary.
    """
    if run.spec.task != 'segmentation':
        raise InputError('this study is for segmentation models')
    tree, dataset = run.spec.hierarchy, run.dataset
    if not 0 <= level < len(tree.levels):
        raise InputError(f'the hierarchy has the levels 0 to {len(tree.levels) - 1}, not {level}')
    paths = [Path(dataset.get_data_info(index)['img_path']) for index in range(len(dataset))]
    indices = [_find_image(name, paths) for name in images] or sorted({0, len(paths) // 2})
    device = str(run.model.data_preprocessor.device)
    models = {name: Predictor(file, device, tree) for name, file in checkpoints.items()}
    if any(model.hierarchy != tree for model in models.values()):
        raise InputError('the models must have their classes in the same order')

    colours, names = node_colours(tree, run.spec.palette)[level], tree.levels[level]
    for index in indices:
        labels = get_labels(dataset[index]['data_samples'].to_dict())
        pixels = mmcv.imresize(read_picture(paths[index]), labels.shape[::-1])
        thumbnails = {}
        for name, model in models.items():
            inputs = mmcv.imresize(model.image_format.read(paths[index]), labels.shape[::-1])
            logits = predict_logits(model, inputs)
            thumbnails[name] = make_thumbnails(logits, labels, run.ignore_index)[level]
        save_figure(
            _draw(pixels, thumbnails, names, colours), out / f'{index}_{paths[index].stem}.png'
        )
    return f'Level {level} of {len(indices)} image(s)'


def _find_image(name: str, paths: Sequence[Path]) -> int:
    """Return the index of the one image that matches ``name`` exactly, or else starts with it."""
    found = [index for index, path in enumerate(paths) if name in (path.stem, path.name, str(path))]
    found = found or [index for index, path in enumerate(paths) if path.name.startswith(name)]
    if len(found) != 1:
        raise InputError(
            f'{len(found)} images match {name!r}: name one of the dataset, such as {paths[0].name}'
        )
    return found[0]


def _draw(
    pixels: np.ndarray,
    thumbnails: Mapping[str, Thumbnail],
    names: Sequence[str],
    colours: list[list[int]],
) -> Any:
    columns, aspect = 1 + len(thumbnails), min(pixels.shape[0] / pixels.shape[1], 2)
    figure = new_figure(_PANEL_INCHES * columns, len(_ROWS) * (_PANEL_INCHES * aspect + 0.25))
    grid = figure.subplots(len(_ROWS), columns)
    occurring = set()
    for (name, thumbnail), plots in zip(thumbnails.items(), grid.T[1:], strict=True):
        panels = paint_panels(thumbnail, colours)
        occurring |= {*np.unique(thumbnail.truth), *np.unique(thumbnail.predicted)} - {-1}
        for row, plot in zip(_ROWS, plots, strict=True):
            plot.imshow(panels[row], interpolation='nearest')
            plot.set_title(escape_label(f'{name}: {row}'), fontsize=10)
    for plot, title, picture in zip(
        grid.T[0], ('image', 'label'), (pixels, panels['label']), strict=False
    ):
        plot.imshow(picture)
        plot.set_title(title, fontsize=10)
    legend_entries: list[tuple[str, Sequence[int]]] = [
        (names[node], colours[node]) for node in sorted(occurring)
    ]
    legend_entries += OUTCOME_COLOURS.items()
    patches = [
        Patch(fc=np.divide(colour, 255), ec='0.3', label=escape_label(name))
        for name, colour in legend_entries
    ]
    title = 'confidence: violet 0, yellow 1'
    grid[-1, 0].legend(
        handles=patches, ncols=2, loc='center', frameon=False, fontsize=8, title=title
    )
    for plot in grid.flat:
        plot.set_axis_off()
    return figure
