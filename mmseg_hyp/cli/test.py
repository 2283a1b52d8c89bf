"""Score a checkpoint on one or several datasets, and write a report."""

import argparse

from mmseg_hyp.cli._shared import (
    add_checkpoint,
    add_list,
    add_run_arguments,
    options_from,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser, 'the checkpoint if that is a folder, else ')
    add_checkpoint(parser)
    add_list(
        parser,
        '--domains',
        metavar='NAME[/SUBSET][:SPLIT][=DIR]',
        help="the datasets to score, in place of the config's; DIR is data/NAME by default",
    )
    parser.add_argument(
        '--protocol',
        choices=['standard', 'paper'],
        help="'paper' selects the label mappings, sizes and averaging rules of the authors' code",
    )
    parser.add_argument('--hierarchy', help='score the levels of this preset or YAML file')
    parser.add_argument('--amp', action='store_true', help='mixed precision, in place of float32')
    parser.add_argument('--tta', action='store_true', help='average over scales and flips')
    add_list(
        parser,
        '--ensemble',
        metavar='CHECKPOINT',
        help='average with these checkpoints too (horizon models)',
    )
    parser.add_argument('--out', help='save the predictions in this folder')
    parser.add_argument('--show-dir', help='save a picture of each prediction in this folder')
    parser.add_argument('--show', action='store_true', help='show each prediction in a window')
    parser.add_argument('--wait-time', type=float, default=2, help='seconds for each, with --show')


def run(args: argparse.Namespace) -> None:
    from mmseg_hyp.workflows.test import test

    test(options_from(args, 'test', predictions_dir=args.out))
