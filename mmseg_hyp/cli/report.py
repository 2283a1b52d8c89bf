"""Compare tested runs: a page, CSV files, and the paper's tables in Markdown and LaTeX."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        'runs',
        nargs='+',
        metavar='[METHOD[/NETWORK]=]RESULTS',
        help='a results.json or its folder, named after its config by default',
    )
    parser.add_argument(
        '--out', type=Path, default=Path('work_dirs/report'), help='default: %(default)s'
    )


def run(args: argparse.Namespace) -> None:
    from mmseg_hyp.reporting.report import PAGE, write_report
    from mmseg_hyp.reporting.results import load_runs
    from mmseg_hyp.reporting.summary import terminal_summary

    runs = load_runs(args.runs)
    write_report(runs, args.out.expanduser())
    print(f'{terminal_summary(runs)}\nReport: {args.out / PAGE}')
