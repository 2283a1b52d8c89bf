"""Train and test a small hyperbolic model on synthetic street scenes, with no download."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--work-dir', type=Path, default=Path('work_dirs/demo'), help='default: %(default)s'
    )


def run(args: argparse.Namespace) -> None:
    from mmseg_hyp.workflows.demo import run_demo

    run_demo(args.work_dir.expanduser())
