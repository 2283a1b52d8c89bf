"""A domain's intervals in ``results.json``, with the resamples that comparisons need."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

from mmseg_hyp.evaluation.blocks import Blocks
from mmseg_hyp.evaluation.intervals import (
    FEWEST_IMAGES,
    RESAMPLES,
    Bootstrap,
    effective_blocks,
    why_too_few,
)
from mmseg_hyp.task import Entry

_DTYPE = '<f4'


def describe_bootstrap(
    scores: Mapping[str, float], deviations: dict[str, np.ndarray], blocks: Blocks, fingerprint: str
) -> Entry:
    """Return the fields ``intervals`` and ``bootstrap`` of a domain.

    Args:
        scores: The domain's scores.
        deviations: As in ``Bootstrap``.
        blocks: The blocks that were resampled.
        fingerprint: Identifies the images and their blocks.
    """
    sizes = blocks.sizes
    bootstrap = Bootstrap(deviations, effective_blocks(sizes))
    intervals = bootstrap.intervals(scores)
    return {
        'intervals': {key: list(interval) for key, interval in intervals.items()},
        'bootstrap': {
            'fingerprint': fingerprint,
            'videos': blocks.videos,
            'blocks': len(sizes),
            'effective_blocks': bootstrap.blocks,
            'why_none': _why_none(blocks),
            'deviations': {key: encode(deviations[key]) for key in intervals},
        },
    }


def _why_none(blocks: Blocks) -> str | None:
    reason = why_too_few(blocks.sizes)
    if reason and blocks.videos and blocks.sizes.sum() >= FEWEST_IMAGES:
        reason += (
            f'. They were taken for {blocks.videos} video(s), by their names. If they are '
            'independent photos, number them as one series, as in IMG_001.jpg'
        )
    return reason


def encode(values: np.ndarray) -> str:
    """Return the Base64 text of float32 values, which takes one line of the file."""
    return base64.b64encode(values.astype(_DTYPE).tobytes()).decode()


def read_bootstrap(entry: Mapping[str, Any]) -> Bootstrap:
    """Return a domain's resamples. One without intervals has none."""
    stored = entry.get('bootstrap')
    if not stored:
        return Bootstrap({}, 0)
    deviations = {
        key: np.frombuffer(base64.b64decode(text), _DTYPE).reshape(RESAMPLES).astype(float)
        for key, text in stored['deviations'].items()
    }
    return Bootstrap(deviations, float(stored['effective_blocks']))


def check_bootstrap(entry: Mapping[str, Any]) -> None:
    """Raise one of Python's errors for a wrong key, type or value if these fields are damaged."""
    bootstrap = read_bootstrap(entry)
    remark_on_intervals(entry)
    if bootstrap.deviations and bootstrap.blocks <= 1:
        raise ValueError('too few blocks')
    for interval in entry.get('intervals', {}).values():
        np.array(interval, float).reshape(2)


def image_fingerprint(entry: Mapping[str, Any]) -> str | None:
    """Return what identifies a domain's images and their blocks, if its file records that."""
    return entry.get('bootstrap', {}).get('fingerprint')


def remark_on_intervals(entry: Mapping[str, Any]) -> str | None:
    """Say why scores have no intervals, or that the images were resampled as videos."""
    stored = entry.get('bootstrap')
    if not stored:
        return None
    if stored['why_none']:
        return f'no intervals, because {stored["why_none"]}'
    remarks = []
    if videos := stored['videos']:
        source = f'{videos} videos' if videos > 1 else 'one video'
        remarks.append(f'the intervals resample {stored["blocks"]} blocks of frames from {source}')
    if missing := [key for key in entry['metrics'] if key not in entry['intervals']]:
        remarks.append(
            f'no interval for {", ".join(missing)}: too few images determine such a score, or its '
            'metric cannot be resampled'
        )
    return '; '.join(remarks) or None
