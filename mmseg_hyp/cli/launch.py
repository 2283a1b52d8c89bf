"""``torchrun``, ending in one line where it would add a traceback to a rank's own message."""

import os
import sys

from torch.distributed import run
from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

#: How long the ranks may take to finish their step and save. torchrun would kill them after 30.
_SHUTDOWN_SECONDS = 600


def main() -> int:
    os.environ.setdefault('TORCH_ELASTIC_SHUTDOWN_TIMEOUT', str(_SHUTDOWN_SECONDS))
    try:
        run.main()
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        cause = failure.signal_name() if failure.exitcode < 0 else f'status {failure.exitcode}'
        print(f'error: rank {rank} ended with {cause}', file=sys.stderr)
        return max(failure.exitcode, 1)
    except SignalException as stop:
        return 128 + stop.sigval
    return 0


if __name__ == '__main__':
    sys.exit(main())
