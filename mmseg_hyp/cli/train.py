"""Train a model."""

import argparse

from mmseg_hyp.cli._shared import add_run_arguments, add_unknown, options_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        '--resume', action='store_true', help="go on from the work directory's last checkpoint"
    )
    parser.add_argument(
        '--seed',
        type=int,
        metavar='N',
        help="the random seed, in place of the config's; "
        'the default work directory is then work_dirs/<config name>/seedN',
    )
    parser.add_argument('--hierarchy', help='the class tree: a preset or a YAML file')
    add_unknown(parser, 'hold these classes out; tests then score how well they are found')
    precision = parser.add_mutually_exclusive_group()
    precision.add_argument(
        '--amp',
        action='store_const',
        const=True,
        help='use mixed precision; the default where the hardware gains by it',
    )
    precision.add_argument(
        '--fp32', dest='amp', action='store_const', const=False, help='train in plain float32'
    )
    parser.add_argument(
        '--smoke',
        action='store_true',
        help='check the config and the data with a few small steps and no download; '
        'the default work directory is then work_dirs/<config name>/smoke',
    )


def run(args: argparse.Namespace) -> None:
    from mmseg_hyp.workflows.train import train

    resume = args.resume or args.cfg_options.get('resume', False)
    train(options_from(args, 'train', resume=resume))
