"""Having a test's metrics resample their images, and putting the intervals into its results."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmseg_hyp.engine.datasets import sample_infos, subsets_by_path
from mmseg_hyp.evaluation.blocks import Blocks
from mmseg_hyp.evaluation.intervals import why_too_few
from mmseg_hyp.reporting.stored_bootstrap import describe_bootstrap
from mmseg_hyp.task import Entry

#: An image is recognised by its size and by this many bytes from its middle.
_SAMPLED_BYTES = 4096


class Resampling:
    """Tells the metrics of one domain which blocks to resample.

    A metric takes part if it has the attributes ``blocks`` and ``bootstraps`` of
    ``StreamingMetric``. A subset is divided as it would be if it were tested alone.

    Args:
        dataset: The domain's dataset.
        metrics: Its metrics, before they get the first image.
    """

    def __init__(self, dataset: Any, metrics: Sequence[Any]) -> None:
        self.metrics = [metric for metric in metrics if hasattr(metric, 'bootstraps')]
        paths: dict[str, list[str]] = {}
        sequence_of, subset_of = {}, subsets_by_path(dataset)
        for info in sample_infos(dataset) if self.metrics else ():
            if path := str(info.get('img_path') or ''):
                for part in {'', subset_of.get(path, '')}:
                    paths.setdefault(part, []).append(path)
                if info.get('sequence'):
                    sequence_of[path] = str(info['sequence'])
        self.blocks = {part: Blocks.of(images, sequence_of) for part, images in paths.items()}
        enough = {part: kept for part, kept in self.blocks.items() if not why_too_few(kept.sizes)}
        for metric in self.metrics:
            metric.blocks = enough
        self._generator = getattr(dataset, 'description', {}).get('layout', '')

    def describe(self, scores: Mapping[str, float], subset: str = '') -> Entry:
        """Return the fields that hold the intervals of the domain's scores, or of a subset's."""
        if subset not in self.blocks:
            return {}
        deviations = {}
        for metric in self.metrics:
            if bootstrap := metric.bootstraps.get(subset):
                prefix = f'{metric.prefix}/' if metric.prefix and not subset else ''
                deviations.update({prefix + key: row for key, row in bootstrap.deviations.items()})
        blocks = self.blocks[subset]
        return describe_bootstrap(scores, deviations, blocks, self._fingerprint(blocks))

    def _fingerprint(self, blocks: Blocks) -> str:
        """Identify the images and their blocks, wherever their folder is."""
        digest = hashlib.sha256()
        for name, block in blocks.block_of.items():
            path = Path(name)
            digest.update(os.fsencode(f'{path.name} {block} '))
            digest.update(_sample_of(path) if path.is_file() else self._generator.encode())
        return digest.hexdigest()


def _sample_of(path: Path) -> bytes:
    with path.open('rb') as stream:
        size = stream.seek(0, os.SEEK_END)
        stream.seek(max(size - _SAMPLED_BYTES, 0) // 2)
        return str(size).encode() + stream.read(_SAMPLED_BYTES)
