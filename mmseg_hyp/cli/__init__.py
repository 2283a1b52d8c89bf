"""``mmseg-hyp COMMAND``, which the scripts in ``tools/`` call too.

Each command is a module with ``add_arguments`` and ``run``. ``run`` does its own imports, so that
``--help`` and a mistyped flag answer at once.
"""

import argparse
import sys
from collections.abc import Sequence

from mmseg_hyp import __version__
from mmseg_hyp.cli import check_dataset, demo, report, test, train
from mmseg_hyp.errors import InputError

_COMMANDS = (demo, train, test, check_dataset, report)
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = argparse.ArgumentParser(prog='mmseg-hyp')
    parser.add_argument('--version', action='version', version=__version__)
    commands = parser.add_subparsers(required=True, metavar='COMMAND')
    for module in _COMMANDS:
        name = module.__name__.rpartition('.')[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(arguments)
    try:
        return args.run(args) or 0
    except (InputError, OSError) as error:
        # An error from a data-loader worker arrives with that worker's traceback before it.
        message = str(error).rpartition(f'{type(error).__name__}: ')[2].strip()
        print(f'error: {message}', file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
