"""Reading a stereo dataset before a run: its files, its range, and whether its views match.

Pairs are read in several threads. What a valid pair holds is kept in the user's cache directory,
and it is not read again until one of its files changes.
"""

import dataclasses
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine import dist
from tqdm import tqdm

from mmseg_hyp.data.checking import cache_file, cache_key, load_cache, save_cache
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.stereo.datasets import StereoDataset
from mmseg_hyp.tasks.stereo.label_checks import label_problem
from mmseg_hyp.tasks.stereo.view_checks import FEWEST_MATCHES, Problem, match_views

#: A model's range is a multiple of this many pixels, so disparities are counted in such steps.
RANGE_STEP = 16
#: Larger disparities are counted as this one, so that a marker such as 1e10 takes no memory.
_LARGEST_DISPARITY = 16384
#: The pairs whose views are matched before a run, of a published dataset and of an own one.
_MATCHED_PUBLISHED, _MATCHED_OWN = 16, 200
_MOST_THREADS = 8
_SCALE_ADVICE = (
    '. Multiply the scale by that factor: it is a line such as "scale: 256" in layout.yaml, and '
    'its default is 256 for 16-bit PNG files and 1 for floats'
)


class _Record(NamedTuple):
    """What one valid pair holds. The cache stores it as a list."""

    pixels: int
    counts: list[int]
    largest: float
    #: The number of matches between the views, or ``None`` if they were not compared.
    matches: int | None
    #: The fields of a ``Problem``.
    problem: Sequence[Any] | None


@dataclass
class Findings:
    """What the pairs of one dataset hold.

    Attributes:
        problems: Why the dataset cannot be used.
        warnings: What is doubtful about it.
        pairs: The number of pairs that were read without an error.
        compared: The number of those with enough matches to check their views.
        pixels: Their number of pixels.
        counts: The number of known disparities in each step of ``RANGE_STEP`` pixels.
        largest: The largest disparity.
    """

    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    pairs: int = 0
    compared: int = 0
    pixels: int = 0
    counts: np.ndarray = field(
        default_factory=lambda: np.zeros(_LARGEST_DISPARITY // RANGE_STEP + 1, np.int64)
    )
    largest: float = 0

    @property
    def known(self) -> int:
        return int(self.counts.sum())

    def beyond(self, max_disparity: float) -> int:
        """Count the disparities from ``max_disparity`` up, which is a multiple of the step."""
        return int(self.counts[math.ceil(max_disparity / RANGE_STEP) :].sum())

    def range_for(self, share: float) -> int:
        """Return the smallest ``max_disparity`` that holds this share of the disparities."""
        return RANGE_STEP * (int(np.searchsorted(self.counts.cumsum(), share * self.known)) + 1)


def spread(count: int, most: float) -> list[int]:
    """Return up to ``most`` indices below ``count``, evenly spaced."""
    return np.linspace(0, count - 1, int(min(count, most))).round().astype(int).tolist()


def inspect(dataset: StereoDataset, matches_all: bool = False) -> Findings:
    """Read a dataset's pairs. Ranks share the work, and all get the whole answer.

    Args:
        dataset: The dataset. If it is generated or very large, a sample of it is read.
        matches_all: Whether to compare the views of every pair that is read, and not of a sample.
    """
    indices = spread(len(dataset), dataset.inspected_pairs)
    most = _MATCHED_PUBLISHED if dataset.is_published else _MATCHED_OWN
    sample = spread(len(indices), math.inf if matches_all else most)
    matched = {indices[position] for position in sample} if dataset.checks_views else set()
    rank, ranks = dist.get_dist_info()
    share = _read_pairs(dataset, indices[rank::ranks], matched)
    outcomes = {index: one for part in dist.all_gather_object(share) for index, one in part.items()}

    findings = Findings()
    certain: list[str] = []
    for index, outcome in sorted(outcomes.items()):
        if isinstance(outcome, str):
            findings.problems.append(outcome)
            continue
        findings.pairs += 1
        findings.pixels += outcome.pixels
        findings.counts[: len(outcome.counts)] += np.array(outcome.counts, np.int64)
        findings.largest = max(findings.largest, outcome.largest)
        info = dataset.get_data_info(index)
        if not outcome.counts and not dataset.is_published:
            findings.warnings.append(f'{info["seg_map_path"]} has no known disparity')
        if index in matched:
            findings.compared += (outcome.matches or 0) >= FEWEST_MATCHES
            if outcome.problem:
                problem = Problem(*outcome.problem)
                message = _describe(problem, info, dataset)
                (certain if problem.is_certain else findings.warnings).append(message)
    # A published dataset may have an odd pair, which its user cannot correct.
    if dataset.is_published and 2 * len(certain) <= len(matched):
        findings.warnings += certain
    else:
        if certain and not dataset.is_published:
            certain[-1] += '. If the data is right, write "check_views: false" in layout.yaml'
        findings.problems += certain
    return findings


def _describe(problem: Problem, info: dict[str, Any], dataset: StereoDataset) -> str:
    pair = info['pair']
    if problem.is_of_labels:
        advice = _SCALE_ADVICE if problem.kind == 'scale' and not dataset.is_published else ''
        return f'{pair.disparity}: {problem.message}{advice}'
    return f'{pair.left} and {pair.right}: {problem.message}'


def _read_pairs(
    dataset: StereoDataset, indices: Sequence[int], matched: set[int]
) -> dict[int, _Record | str]:
    """Return each pair's record, or the message of its error."""
    infos = {index: dataset.get_data_info(index) for index in indices}
    keys = {
        index: f'{cache_key([str(pair.left), str(pair.right), str(pair.disparity)])} {pair.scale}'
        for index, info in infos.items()
        if (pair := info.get('pair'))
    }
    title = f'Checking {type(dataset).__name__} {dataset.split}'
    cache = cache_file(f'{title} {dataset.root.resolve()} {dataset.subset} {dist.get_dist_info()}')
    known = load_cache(cache) if keys else {}
    outcomes: dict[int, _Record | str] = {}
    for index, key in keys.items():
        record = _Record(*known[key]) if key in known else None
        if record and (record.matches is not None or index not in matched):
            outcomes[index] = record
    pending = [index for index in indices if index not in outcomes]

    pool = ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_THREADS))
    try:
        read = pool.map(lambda index: _read_pair(dataset, infos[index], index in matched), pending)
        quiet = not dist.is_main_process()
        progress = tqdm(read, title, len(pending), disable=quiet, delay=1, leave=False)
        outcomes.update(zip(pending, progress, strict=True))
    finally:  # An interrupted check goes on where it stopped.
        pool.shutdown(cancel_futures=True)
        if pending and keys:
            valid = (index for index in keys if isinstance(outcomes.get(index), _Record))
            save_cache(cache, {keys[index]: outcomes[index] for index in valid})
    return outcomes


def _read_pair(dataset: StereoDataset, info: dict[str, Any], is_matched: bool) -> _Record | str:
    try:
        (left, right), truth = dataset.load_pair(info)
    except (InputError, FileNotFoundError) as error:
        return str(error)
    known = truth[(truth > 0) & (truth < dataset.limit)]
    counts = np.bincount(np.minimum(known, _LARGEST_DISPARITY).astype(np.int32) // RANGE_STEP)
    record = _Record(truth.size, counts.tolist(), float(known.max(initial=0)), None, None)
    if not is_matched:
        return record
    matches = match_views(left, right)
    problem = matches.problem()
    # A doubt about the views does not excuse labels that are certainly wrong.
    if problem is None or (problem.kind == 'unrectified' and not problem.is_certain):
        problem = label_problem(matches, truth) or problem
    fields = dataclasses.astuple(problem) if problem else None
    return record._replace(matches=len(matches), problem=fields)
