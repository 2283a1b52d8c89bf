"""Print or run the commands behind a table or figure of the papers, and compare the results."""

import argparse
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mmseg_hyp.cli._shared import add_list, user_path
from mmseg_hyp.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument('entry', nargs='?', metavar='ID', help='such as bias-table-1')
    what.add_argument('--list', action='store_true', help='name every table and figure')
    parser.add_argument('--run', dest='execute', action='store_true', help='run the commands too')
    parser.add_argument('--smoke', action='store_true', help='run briefly, on generated data')
    add_list(parser, '--data', metavar='NAME=DIR', help='default: data/NAME for each')
    parser.add_argument('--seeds', type=int, help='default: as many as the paper has')
    parser.add_argument('--gpus', type=int, default=1, help='for each training and test')
    parser.add_argument(
        '--work-dir',
        type=user_path,
        default=Path('work_dirs/reproduce'),
        help='default: %(default)s',
    )


def run(args: argparse.Namespace) -> int:
    from mmseg_hyp.studies.reproduction.comparison import SMOKE_NOTE, write_tables
    from mmseg_hyp.utils.files import write_text

    if args.list:
        print(_listing())
        return 0
    plan = _plan(args)
    if args.smoke:
        from mmseg_hyp.studies.reproduction.smoke_data import write_smoke_data

        write_smoke_data(plan.work_dir / 'data')
        write_text(plan.out / 'SMOKE.txt', SMOKE_NOTE)
    elif absent := [name for name in plan.datasets() if not plan.folders[name].is_dir()]:
        print(f'# No folder for {", ".join(absent)}: give --data NAME=DIR')
    for step in plan.steps():
        parallel = args.gpus > 1 and step[0] in ('train', 'test') and not args.smoke
        launcher = ['--standalone', f'--nproc-per-node={args.gpus}', '-m', 'mmseg_hyp']
        print(
            shlex.join([*(['torchrun', *launcher] if parallel else ['mmseg-hyp']), *step]),
            flush=True,
        )
        if args.execute or args.smoke:
            module = ['mmseg_hyp.cli.launch', *launcher] if parallel else ['mmseg_hyp']
            if status := _executor(module, args.smoke)(step):
                return status
    if plan.entry.rows:
        table = write_tables(plan)
        print(table if args.execute or args.smoke else '', end='')
    print(f'# {SMOKE_NOTE + " " if args.smoke else ""}The output goes to {plan.out}')
    return 0


def _executor(module: list[str], smoke: bool) -> Callable[[Sequence[str]], int]:
    """Starting a process would take longer than a smoke run does."""
    from mmseg_hyp.cli import main

    return main if smoke else lambda step: _call([sys.executable, '-m', *module, *step])


def _call(command: Sequence[str]) -> int:
    """Run a command. Ctrl-C reaches it too, and a training then needs time to save."""
    process, interrupted = subprocess.Popen(command), False
    while process.poll() is None:
        try:
            process.wait()
        except KeyboardInterrupt:
            interrupted = True
    return 128 + signal.SIGINT if interrupted else process.returncode


def _plan(args: argparse.Namespace) -> Any:
    from mmseg_hyp.studies.reproduction.catalogue import ENTRIES
    from mmseg_hyp.studies.reproduction.plans import DATASETS, Plan

    if args.entry not in ENTRIES:
        raise InputError(f'there is no entry {args.entry!r}: --list names them')
    if args.gpus < 1 or (args.seeds is not None and args.seeds < 1):
        raise InputError('--seeds and --gpus must be at least 1')
    work_dir = args.work_dir / 'smoke' if args.smoke else args.work_dir
    folders = {name: (work_dir if args.smoke else Path()) / 'data' / name for name in DATASETS}
    for name, _, folder in (given.partition('=') for given in args.data):
        if name not in folders or not folder or args.smoke:
            raise InputError(f'--data takes NAME=DIR for {", ".join(folders)}, and no --smoke')
        folders[name] = user_path(folder)
    return Plan(ENTRIES[args.entry], work_dir, folders, args.seeds, args.smoke)


def _listing() -> str:
    from prettytable import PrettyTable

    from mmseg_hyp.studies.reproduction.catalogue import ENTRIES
    from mmseg_hyp.studies.reproduction.plans import Plan

    table = PrettyTable(['ID', 'shows', 'data', 'trainings, which entries share'], align='l')
    for name, entry in ENTRIES.items():
        plan = Plan(entry, Path(), {})
        table.add_row([name, entry.title, ', '.join(plan.datasets()) or 'none', plan.compute()])
    return table.get_string(max_width=36)
