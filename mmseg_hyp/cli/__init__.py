"""``mmseg-hyp COMMAND``, which the scripts in ``tools/`` call too.

Each command is a module with ``add_arguments`` and ``run``. ``run`` does its own imports, so that
``--help`` and a mistyped flag answer at once.
"""

import argparse
import gc
import os
import signal
import sys
import tempfile
import traceback
import warnings
from collections.abc import Sequence
from importlib import import_module

from mmseg_hyp import __version__
from mmseg_hyp.errors import InputError, Terminated

_COMMANDS = (
    'demo',
    'train',
    'test',
    'check_dataset',
    'report',
    'calibrate',
    'infer',
    'export',
    'convert_checkpoint',
    'analyze',
    'reproduce',
    'compare_heads',
)
#: These start without the OpenMMLab stack.
_LIGHT_COMMANDS = ('report', 'reproduce')
_LONGEST_MESSAGE = 600


def use_huge_pages() -> None:
    """Have torch, if it is yet to load, ask Linux for large pages.

    On a CPU, a third of a step otherwise goes to faulting in fresh tensors 4 KB at a time.
    """
    os.environ.setdefault('THP_MEM_ALLOC_ENABLE', '1')


def _import_plugin() -> None:
    """Import the stack without the garbage collector, which would take a quarter of the time.

    Freezing the imported objects also keeps them out of later collections, and of the one at exit.
    """
    gc.disable()
    try:
        import_module('mmseg_hyp.plugin')
        gc.freeze()
    finally:
        gc.enable()


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog='mmseg-hyp')
    parser.add_argument('--version', action='version', version=__version__)
    commands = parser.add_subparsers(required=True, metavar='COMMAND')
    for name in _COMMANDS:
        module = import_module(f'{__name__}.{name}')
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run, needs_plugin=name not in _LIGHT_COMMANDS)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    args = build_parser().parse_args(arguments)
    use_huge_pages()
    # Pillow warns from half of the limit that we apply.
    warnings.filterwarnings('ignore', 'Image size .* could be decompression bomb')
    try:
        if args.needs_plugin and 'torch' not in sys.modules:  # A caller's process is left alone.
            _import_plugin()
        return args.run(args) or 0
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Terminated as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal_number
    except Exception as error:
        if isinstance(error.__context__, KeyboardInterrupt):  # MMEngine turns some into errors.
            return 128 + signal.SIGINT
        print(f'error: {_describe(error)}', file=sys.stderr)
        return 1


def _describe(error: Exception) -> str:
    # An error from a data-loader worker arrives with that worker's traceback before it.
    message = str(error).rpartition(f'{type(error).__name__}: ')[2].strip()
    if isinstance(error, InputError | OSError):
        return message
    # Most others come from a library that was given a wrong setting. Some are problems of ours.
    with tempfile.NamedTemporaryFile('w', prefix='mmseg-hyp-', suffix='.log', delete=False) as log:
        traceback.print_exception(error, file=log)
    if not message:  # A bare assertion says nothing, but its source line often does.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        message = f'`{frame.line}` failed in {frame.name} of {frame.filename}'
    return f'{type(error).__name__}: {message[:_LONGEST_MESSAGE]}\nThe details are in {log.name}'
