"""Fit a temperature, and prediction sets for regression, and save a new checkpoint with them."""

import argparse

from mmseg_hyp.cli._shared import add_inference_arguments, options_from, user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_inference_arguments(parser, 'val')
    parser.add_argument('--out', type=user_path, help='default: <checkpoint>_calibrated.pth')
    parser.add_argument(
        '--accuracy',
        type=float,
        metavar='PERCENT',
        help='also fit the back-off threshold that makes this share of the answers right',
    )
    parser.add_argument(
        '--coverage',
        type=float,
        metavar='PERCENT',
        help='stereo and horizons: the share of the labels that the prediction sets hold; default: '
        '90. With 0, no sets are fitted',
    )
    parser.add_argument(
        '--confidence',
        type=float,
        metavar='PERCENT',
        help='the probability that the accuracy or the coverage holds on new images of the same '
        'kind; default: 90. With 0, it just holds on the images of the fit',
    )
    parser.add_argument(
        '--one-temperature',
        action='store_true',
        help='give every image the same temperature, which the weights alone can hold; by default '
        "a segmentation model's rises on images that look shifted",
    )
    parser.add_argument(
        '--all-images',
        action='store_true',
        help='fit on every image, also where tests score the same ones; by default on half',
    )


def run(args: argparse.Namespace) -> None:
    from mmseg_hyp.workflows.calibrate import calibrate

    calibrate(options_from(args, 'calibrate'), args.out)
