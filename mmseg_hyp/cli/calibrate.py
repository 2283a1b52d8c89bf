"""Fit a temperature on held-out data, and save the model with it as a new checkpoint."""

import argparse

from mmseg_hyp.cli._shared import add_pass_arguments, local_name, pass_from, user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_pass_arguments(parser, 'val')
    parser.add_argument('--out', type=user_path, help='default: <checkpoint>_calibrated.pth')
    parser.add_argument(
        '--accuracy',
        type=float,
        metavar='PERCENT',
        help='also fit the back-off threshold that makes this share of the answers right',
    )
    parser.add_argument(
        '--all-images',
        action='store_true',
        help='fit on every image, also where tests score the same ones; by default on half',
    )


def run(args: argparse.Namespace) -> None:
    from mmseg_hyp.checkpoints.outputs import check_outputs
    from mmseg_hyp.checkpoints.work_dirs import find_checkpoint
    from mmseg_hyp.workflows.calibrate import calibrate

    source = find_checkpoint(args.checkpoint)
    local = local_name(source)
    out = args.out or local.with_name(f'{local.stem}_calibrated.pth')
    check_outputs([out], inputs=[source, args.config])
    print(calibrate(pass_from(args), out, args.accuracy, args.all_images))
