"""Score a checkpoint or an ONNX file on one or several datasets, and write a report."""

import argparse

from mmseg_hyp.cli._shared import (
    add_list,
    add_resolution,
    add_run_arguments,
    add_unknown,
    options_from,
)
from mmseg_hyp.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser, 'the checkpoint if that is a folder, else ')
    parser.usage = '%(prog)s (CONFIG CHECKPOINT | [CONFIG] MODEL.onnx) [options]'
    # With nargs='?', argparse would not accept flags between the two.
    help_text = 'a file, a URL, a work directory, or an ONNX file, which needs no config'
    parser.add_argument('checkpoint', help=help_text).required = False
    add_list(
        parser,
        '--domains',
        metavar='NAME[/SUBSET][:SPLIT][=DIR]',
        help="the datasets to score, in place of the config's; DIR is data/NAME by default",
    )
    add_list(
        parser,
        '--corruptions',
        metavar='NAME[:SEVERITY]',
        help='score each domain again under these, at severities 1 to 5 unless one is given: fog, '
        'rain, snow, defocus, motion, noise, impulse, dark, bright, contrast, jpeg, pixelate, or '
        'all',
    )
    parser.add_argument(
        '--protocol',
        choices=['standard', 'paper'],
        help="'paper' selects the label mappings, sizes and averaging rules of the authors' code",
    )
    parser.add_argument('--hierarchy', help='score the levels of this preset or YAML file')
    add_resolution(parser)
    add_unknown(parser, 'score how well uncertainty finds these classes, which the model never saw')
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
    _add_onnx_arguments(parser)


def _add_onnx_arguments(parser: argparse.ArgumentParser) -> None:
    onnx = parser.add_argument_group('for an ONNX file that `export` did not write')
    for flag, what in (('--mean', 'mean'), ('--std', 'standard deviation')):
        onnx.add_argument(
            flag,
            nargs='+',
            type=float,
            default=[],
            help=f'the {what} on the scale from 0 to 255: one number, or one for each '
            "channel in the model's order",
        )
    onnx.add_argument('--bgr', action='store_true', help='the model takes BGR, and not RGB')
    onnx.add_argument(
        '--classes',
        nargs='+',
        default=[],
        metavar='NAME',
        help='the class of each output, or a text file with one on each line; default: the first '
        "domain's classes, in its order",
    )
    onnx.add_argument(
        '--probabilities', action='store_true', help='the model gives probabilities, and not logits'
    )
    onnx.add_argument('--hssn', action='store_true', help='the model has a logit for every node')
    onnx.add_argument(
        '--size-divisor', type=int, metavar='N', help='pad the images to multiples of N pixels'
    )


def run(args: argparse.Namespace) -> None:
    from mmseg_hyp.data.corruptions import parse_corruptions

    if args.checkpoint is None:
        args.config, args.checkpoint = '', args.config
    corruptions = parse_corruptions(args.corruptions)
    options = options_from(args, 'test', predictions_dir=args.out, corruptions=corruptions)
    if options.checkpoint.lower().endswith('.onnx'):
        from mmseg_hyp.workflows.evaluate_onnx import evaluate_onnx

        evaluate_onnx(options)
        return
    if not options.config:
        raise InputError('give a config and then a checkpoint. Only an ONNX file needs no config')
    if options.onnx_flags:
        raise InputError(
            f'leave out {", ".join(options.onnx_flags)}, which only an ONNX file takes'
        )
    from mmseg_hyp.workflows.test import test

    test(options)
