"""Which classes count as unknown in a command, and what its results say about them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.engine.datasets import members
from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.evaluation.unknown import unknown_tables
from mmseg_hyp.hierarchy import name_key
from mmseg_hyp.task import DataUse
from mmseg_hyp.tasks.segmentation.datasets.paired import BY_NAME, PairedDataset, class_names
from mmseg_hyp.utils.settings import datasets_in, type_name

#: A measure gets a note if the order within its bins could change its AUROC by more than this.
_LARGEST_BINNING_ERROR = 1.0


def _is_ours(settings: Mapping[str, Any]) -> bool:
    return type_name(settings.get('type')).lower() in BY_NAME


def _add_names(datasets: Sequence[Any], names: Sequence[str]) -> None:
    for dataset in datasets if names else ():
        dataset['unknown'] = [*dict.fromkeys([*class_names(dataset.get('unknown', ())), *names])]


def _readers(settings: Any) -> list[Any]:
    """Return the settings of the datasets that read files, without those that wrap others."""
    return [dataset for dataset in datasets_in(settings) if 'dataset' not in dataset]


def name_unknown(settings: Any, names: Sequence[str]) -> None:
    """Give the names of ``--unknown`` to every dataset in some settings."""
    datasets = _readers(settings) if names else []
    if others := [type_name(dataset['type']) for dataset in datasets if not _is_ours(dataset)]:
        raise InputError(
            f'--unknown does not work with {others[0]}: read the data as a Folder, or as one of '
            'the datasets in docs/data.md'
        )
    _add_names(datasets, names)


def _recorded(use: DataUse) -> Sequence[str]:
    spec = None if use.is_new_model else ModelSpec.stored_in(use.checkpoint or {})
    return spec.unknown_classes if spec else ()


def use_unknown_classes(settings: Any, use: DataUse) -> None:
    """Add the classes that a checkpoint held out, and have the datasets of a test mark them."""
    datasets = list(filter(_is_ours, _readers(settings)))
    _add_names(datasets, _recorded(use))
    for dataset in datasets:
        if dataset.get('unknown') and use.runs_metrics and not use.is_training:
            dataset['marks_unknown'] = True


def require_unknown_classes(datasets: Mapping[str, Any], use: DataUse) -> None:
    """Refuse a name that no dataset has a label for, unless it comes from the checkpoint."""
    parts = [part for dataset in datasets.values() for part in members(dataset)]
    tables = [part.table for part in parts if isinstance(part, PairedDataset)]
    labels = dict.fromkeys(name for table in tables for name in table.names)
    found = set(map(name_key, [*labels, *_recorded(use)]))
    wanted = dict.fromkeys(name for table in tables for name in table.unknown)
    if missing := [repr(name) for name in wanted if name_key(name) not in found]:
        raise InputError(
            f'the data has no label {", ".join(missing)} that could count as unknown: choose from '
            f'{abbreviate(list(labels), 150)}'
        )


def notes_on_unknown(counts: np.ndarray, names: Sequence[str]) -> Iterator[str]:
    """Say how many pixels are unknown, and which measures are missing or may mislead."""
    tables = unknown_tables(counts)
    known, unknown = tables['max_prob'].sum(1)
    if not unknown:
        yield f'no pixel is of the unknown classes ({", ".join(names)}), so they have no scores'
        return
    yield (
        f'{unknown / (known + unknown):.2%} of the labelled pixels are of unknown classes '
        f'({", ".join(names)}), and the scores of the levels leave them out'
    )
    if not tables['norm'].any():
        yield "the embeddings' norm is not scored, because this way of predicting gives only logits"
    logit_bins = tables['max_logit'].sum(0)
    if not logit_bins[: len(logit_bins) // 2 - 1].any():
        yield (
            'no logit is above 0: if the model gives probabilities, as with --tta or an exported '
            'file, then max_logit is their logarithm, and only repeats max_prob'
        )
    for measure, (negatives, positives) in tables.items():
        if (bound := 50 * (negatives @ positives) / (known * unknown)) > _LARGEST_BINNING_ERROR:
            yield (
                f'{measure} is nearly equal in many pixels, whose order could change its AUROC by '
                f'up to {bound:.1f}'
            )
