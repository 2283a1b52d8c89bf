"""Embedding norms (Table 3), and how much the distances between classes vary (Fig. 5, 6)."""

import json
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mmseg_hyp.errors import InputError
from mmseg_hyp.reporting.figures import COLOURS, escape_label, new_figure, save_figure
from mmseg_hyp.studies.analysis.features import ClassFeatures, Space, chosen, collect
from mmseg_hyp.utils.files import csv_text, unique_depth, write_text
from mmseg_hyp.utils.tables import text_table
from mmseg_hyp.workflows.inference_run import InferenceRun

FILE_NAME = 'embeddings.json'
KINDS = ('embeddings', 'planes')


def study_embeddings(
    run: InferenceRun, out: Path, names: Sequence[str] = (), beside: Sequence[Path] = ()
) -> str:
    """Measure the embeddings of each class, and write the results as JSON, CSV and a figure.

    For each pair of classes, the study measures the distances from the first class's embeddings to
    the second class's embeddings and to its decision plane. It reports their coefficient of
    variation, which is the standard deviation divided by the mean.

    Args:
        run: The model and the dataset.
        out: The folder for the results.
        names: The classes to draw. By default these are the two with the most pixels.
        beside: The folders of earlier studies to draw in the same figure.

    Returns:
        A summary table.
    """
    studies = {folder.resolve() / FILE_NAME: read_study(folder) for folder in beside}
    space, classes = collect(run)
    rows = measure_classes(space, classes)
    study = {'space': space.name, 'domain': run.name, 'classes': rows}
    write_text(out / FILE_NAME, json.dumps(study, indent=1))

    header = ['class', 'pixels', 'mean norm', '% at the cap', *(f'CV to {kind}' for kind in KINDS)]
    table, formatted_rows = [], []
    for name, row in rows.items():
        values = [row['norm'], row['at_cap']]
        values += [statistics.fmean(row[kind].values()) for kind in KINDS]
        table.append([name, row['pixels'], *values])
        formatted_rows.append([name, row['pixels']] + [f'{value:.4f}' for value in values])
    write_text(out / 'embeddings.csv', csv_text(header, table))
    studies[out.resolve() / FILE_NAME] = study
    depth = max(unique_depth([str(path) for path in studies]), 2)
    labelled = {'/'.join(path.parts[-depth:-1]): result for path, result in studies.items()}
    save_figure(_draw(labelled, chosen(classes, names, 2)), out / 'distances.png')
    return text_table(header, formatted_rows)


def measure_classes(space: Space, classes: Mapping[str, ClassFeatures]) -> dict[str, Any]:
    """Return each class's norm, and the variation of its distances to each other class."""
    rows: dict[str, dict[str, Any]] = {}
    for name, features in classes.items():
        sample = features.sample.double()
        others = {key: other for key, other in classes.items() if key != name}
        to_planes = space.to_planes(sample)
        rows[name] = {
            'pixels': features.pixels,
            'norm': features.norm,
            'at_cap': features.at_cap,
            'embeddings': {
                key: _coefficient_of_variation(space.distances(sample, other.sample.double()))
                for key, other in others.items()
            },
            'planes': {
                key: _coefficient_of_variation(to_planes[:, other.index])
                for key, other in others.items()
            },
        }
    return rows


def read_study(folder: Path) -> dict[str, Any]:
    """Read the results that :func:`study_embeddings` wrote to ``folder``."""
    if not (folder / FILE_NAME).is_file():
        raise InputError(f'{folder} has no {FILE_NAME}: `analyze embeddings` writes one')
    return json.loads((folder / FILE_NAME).read_bytes())


def _coefficient_of_variation(distances: Tensor) -> float:
    return (distances.std(correction=0) / distances.mean().clamp_min(1e-300)).item()


def _draw(studies: Mapping[str, Any], names: Sequence[str]) -> Any:
    classes = list(studies.values())[-1]['classes']
    figure = new_figure(min(max(10, 0.55 * len(classes)), 60), 3.2 * len(names))
    grid = figure.subplots(len(names), len(KINDS), squeeze=False)
    for name, plots in zip(names, grid, strict=True):
        others = [other for other in classes if other != name]
        for kind, plot in zip(KINDS, plots, strict=True):
            for number, (label, study) in enumerate(studies.items()):
                found = study['classes'].get(name, {}).get(kind, {})
                plot.bar(
                    np.arange(len(others)) + 0.8 * ((number + 0.5) / len(studies) - 0.5),
                    [found.get(other, np.nan) for other in others],
                    0.8 / len(studies),
                    color=COLOURS[number % len(COLOURS)],
                    label=escape_label(f'{label} ({study["space"]})'),
                )
            plot.set_xticks(
                range(len(others)),
                [escape_label(other) for other in others],
                rotation=50,
                ha='right',
            )
            plot.set_title(escape_label(f'From {name} to the {kind} of other classes'))
        plots[0].set_ylabel('coefficient of variation')
    figure.legend(
        *plot.get_legend_handles_labels(), loc='outside upper center', ncols=4, frameon=False
    )
    return figure
