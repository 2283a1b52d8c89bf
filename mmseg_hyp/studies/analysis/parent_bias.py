"""Measure parent bias: how much a flat model's Level 1 scores depend on the grouping.

A model without this bias would have similar scores under every tree with the same group sizes.
"""

import json
import statistics
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.chunks import PixelChunk
from mmseg_hyp.evaluation.scores import score_levels
from mmseg_hyp.evaluation.statistics import Counter
from mmseg_hyp.evaluation.temperature import LogitSample
from mmseg_hyp.hierarchy import Hierarchy, level_probabilities
from mmseg_hyp.hierarchy.group_labels import node_table
from mmseg_hyp.reporting.figures import COLOURS, new_figure, save_figure
from mmseg_hyp.studies.analysis.features import flat_classifier
from mmseg_hyp.tasks.segmentation.calibration import sample_logits
from mmseg_hyp.utils.files import csv_text, write_text
from mmseg_hyp.utils.tables import text_table
from mmseg_hyp.workflows.inference_run import InferenceRun

FILE_NAME = 'parent_bias.json'
_METRICS = ('mIoU', 'mAcc', 'aAcc', 'ECE', 'cwECE', 'cwECE_top1')
_PLOTTED_METRICS = ('mIoU', 'aAcc', 'ECE', 'cwECE_top1')


def study_parent_bias(run: InferenceRun, out: Path, count: int = 100) -> str:
    """Score one sample of pixels under the model's tree and under shuffled versions of it.

    Args:
        run: The model and the dataset.
        out: The folder for the JSON, CSV and PNG results.
        count: The number of shuffled trees.

    Returns:
        A summary table.
    """
    flat_classifier(run)
    tree, unlabelled = run.spec.hierarchy, run.unlabelled
    if len(tree.levels) < 2 or count < 2:
        raise InputError('this study needs a hierarchy with groups, and at least 2 trees')
    trees = [tree, *(shuffled(tree, seed, unlabelled) for seed in range(count))]
    sample = sample_logits(run)['L']
    original_scores, *shuffled_scores = level_one_scores(sample, trees, unlabelled)

    spread = {}
    for key in original_scores:
        values = [scores[key] for scores in shuffled_scores]
        spread[key] = {
            'own tree': original_scores[key],
            'mean': statistics.fmean(values),
            'deviation': statistics.stdev(values),
            'least': min(values),
            'most': max(values),
        }
    study = {'domain': run.name, 'pixels': len(sample.labels), 'trees': count, 'scores': spread}
    write_text(out / FILE_NAME, json.dumps(study, indent=1))
    rows: list[list[Any]] = [['own', *original_scores.values()]]
    rows += [[seed, *scores.values()] for seed, scores in enumerate(shuffled_scores)]
    write_text(out / 'parent_bias.csv', csv_text(['tree', *original_scores], rows))
    save_figure(_draw(original_scores, shuffled_scores), out / 'parent_bias.png')
    table = text_table(
        ['Level 1', *spread['mIoU']], ([key, *row.values()] for key, row in spread.items())
    )
    return f'{count} shuffled trees, on {len(sample.labels):,} pixels, in percent:\n{table}'


def shuffled(tree: Hierarchy, seed: int, unlabelled: Collection[str]) -> Hierarchy:
    """Shuffle the classes of a tree, except for those that the labels cannot contain.

    Moving an unlabelled class would change the effective sizes of the groups.
    """
    labelled_tree = Hierarchy(
        tuple(branch for branch in tree.branches if branch[-1] not in unlabelled)
    )
    moved = {branch[-1]: branch for branch in labelled_tree.shuffled(seed).branches}
    return Hierarchy(tuple(moved.get(branch[-1], branch) for branch in tree.branches))


def level_one_scores(
    sample: LogitSample, trees: Sequence[Hierarchy], unlabelled: Collection[str] = ()
) -> list[dict[str, float]]:
    """Return the Level 1 metrics of a sample of pixels, in percent, under each of the trees."""
    counters = [Counter(tree.sizes[1:2]) for tree in trees]
    for chunk in sample.chunks(1):
        for tree, counter in zip(trees, counters, strict=True):
            groups = level_probabilities(chunk.probabilities[0], tree)[1:2]
            truth = node_table(tree, groups[0].device)[1].index_select(0, chunk.truth[0])
            counter.add(PixelChunk(groups, groups, [truth]))
    scores = []
    for tree, counter in zip(trees, counters, strict=True):
        pairs = zip(tree.classes, tree.ancestors[1], strict=True)
        labelled = {tree.levels[1][group] for name, group in pairs if name not in unlabelled}
        absent = set(tree.levels[1]) - labelled
        scores.append(score_levels(counter.statistics(), Hierarchy.flat(tree.levels[1]), absent))
    return [{key: levels['L0']['metrics'][key] for key in _METRICS} for levels in scores]


def _draw(
    original_scores: Mapping[str, float], shuffled_scores: Sequence[Mapping[str, float]]
) -> Any:
    figure = new_figure(11, 3)
    for key, plot in zip(_PLOTTED_METRICS, figure.subplots(1, len(_PLOTTED_METRICS)), strict=True):
        plot.hist(
            [scores[key] for scores in shuffled_scores],
            15,
            color=COLOURS[0],
            label='shuffled trees',
        )
        plot.axvline(original_scores[key], color=COLOURS[1], linewidth=2, label='own tree')
        plot.set_xlabel(f'Level 1 {key}')
    figure.axes[0].set_ylabel('trees')
    figure.legend(
        *plot.get_legend_handles_labels(), loc='outside upper center', ncols=2, frameon=False
    )
    return figure
