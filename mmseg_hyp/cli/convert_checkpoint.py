"""Turn released weights of the hyperbolic paper, HSSN or CDN into a checkpoint and its config."""

import argparse

from mmseg_hyp.cli._shared import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        'kind',
        nargs='?',
        choices=['flat_hyp', 'flat_euc', 'hssn', 'cdn'],
        help='the kind of model that you expect; by default, any',
    )
    parser.add_argument('source', help='the released file')
    parser.add_argument('out', type=user_path, help='the new checkpoint; its config ends in .py')
    parser.add_argument(
        '--feature-map',
        choices=['exponential', 'clip'],
        help='how a hyperbolic model maps features into the ball; by default, clip for '
        'DeepLabV3+ and exponential for OCRNet',
    )


def run(args: argparse.Namespace) -> None:
    from mmseg_hyp.workflows.convert import convert

    result = convert(args.kind, args.source, args.out, args.feature_map)
    print(f'Converted a {result.kind} model')
    if result.feature_map:
        print(f'Its feature map is {result.feature_map!r}; --feature-map selects the other one')
    print(f'Saved {args.out} and its config, {result.config}')
