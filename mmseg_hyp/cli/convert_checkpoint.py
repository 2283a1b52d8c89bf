"""Turn released weights of the hyperbolic paper, HSSN or CDN into a checkpoint and its config."""

import argparse

from mmseg_hyp.cli._shared import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('kind', choices=['flat_hyp', 'flat_euc', 'hssn', 'cdn'])
    parser.add_argument('source', help='the released file')
    parser.add_argument('out', type=user_path, help='the new checkpoint; its config ends in .py')


def run(args: argparse.Namespace) -> None:
    from mmseg_hyp.runs.conversion import convert

    print(f'Saved {args.out} and its config, {convert(args.kind, args.source, args.out)}')
