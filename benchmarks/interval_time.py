"""What intervals add to a test's processor time, not counting its imports and its loader's workers.

``python -m benchmarks.interval_time`` takes the arguments of the ``test`` command.
"""

import sys
import time
from collections import Counter
from typing import Any

import mmseg_hyp.plugin  # noqa: F401
from mmseg_hyp.cli import main as run_command
from mmseg_hyp.engine import streaming_metric
from mmseg_hyp.tasks.horizon.metric import HorizonMetric
from mmseg_hyp.tasks.stereo.metric import Errors
from mmseg_hyp.workflows.resampling import Resampling

#: Everything that only intervals need. The first also adds up the scores' own counts.
_PARTS = (
    (streaming_metric, '_sum_by_key'),
    (streaming_metric.StreamingMetric, '_resample'),
    (HorizonMetric, '_resample'),
    (Errors, 'to_array'),
    (Resampling, '__init__'),
    (Resampling, 'describe'),
)


def _measure(owner: Any, name: str, spent: Counter) -> None:
    function = getattr(owner, name)

    def timed(*args: Any, **kwargs: Any) -> Any:
        start = time.process_time()
        result = function(*args, **kwargs)
        spent[name] += time.process_time() - start
        return result

    setattr(owner, name, timed)


def main() -> None:
    spent: Counter = Counter()
    for owner, name in _PARTS:
        _measure(owner, name, spent)
    start = time.process_time()
    if status := run_command(['test', *sys.argv[1:]]):
        sys.exit(status)
    added = spent.total()
    rest = time.process_time() - start - added
    print(', '.join(f'{name} {seconds:.3f} s' for name, seconds in spent.items()))
    print(f'Intervals add {added:.2f} s to {rest:.1f} s, which is {added / rest:.1%}')


if __name__ == '__main__':
    main()
