"""Predict for images and folders, from a checkpoint alone."""

import argparse
import sys

from mmseg_hyp.cli._shared import (
    add_checkpoint,
    add_device,
    add_imports,
    add_list,
    add_resolution,
    import_modules,
)


def pixel(text: str) -> tuple[int, int]:
    x, y = map(int, text.split(','))
    return x, y


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint(parser)
    parser.add_argument('inputs', nargs='+', metavar='IMAGE_OR_FOLDER')
    parser.add_argument('--out', default='work_dirs/predictions', help='default: %(default)s')
    parser.add_argument('--hierarchy', help="another tree for a flat model's classes")
    parser.add_argument(
        '--threshold', type=float, help='back off below this probability; default: the fitted one'
    )
    parser.add_argument(
        '--uncertainty',
        metavar='MEASURE',
        help='also write the map of max_prob, entropy, max_logit or norm, to find unknown objects',
    )
    add_list(parser, '--right', help='stereo: the right image or folder of each input')
    add_list(parser, '--pixels', type=pixel, metavar='X,Y', help='stereo: show these')
    parser.add_argument(
        '--focal-length',
        type=float,
        metavar='PIXELS',
        help='stereo: with --baseline, also write depth; in pixels of the given images',
    )
    parser.add_argument(
        '--baseline',
        type=float,
        metavar='LENGTH',
        help='stereo: the distance between the cameras; depth is in its unit',
    )
    parser.add_argument(
        '--doffs',
        type=float,
        metavar='PIXELS',
        help="stereo: the offset between the principal points, as in Middlebury's calib.txt",
    )
    parser.add_argument(
        '--no-view-check',
        action='store_true',
        help='stereo: also predict for views that look swapped or unrectified',
    )
    parser.add_argument('--amp', action='store_true', help='mixed precision, in place of float32')
    add_resolution(parser)
    add_device(parser)
    add_imports(parser)


def run(args: argparse.Namespace) -> int:
    from mmseg_hyp.workflows.infer import predict_files
    from mmseg_hyp.workflows.predictor import Predictor

    import_modules(args)
    predictor = Predictor(
        args.checkpoint,
        args.device,
        args.hierarchy,
        args.threshold,
        args.amp,
        args.resolution,
        args.uncertainty,
        focal_length=args.focal_length,
        baseline=args.baseline,
        doffs=args.doffs,
        check_views=not args.no_view_check,
    )
    folders, problems = predict_files(predictor, args.inputs, args.out, args.right, args.pixels)
    for problem in problems:
        print(f'error: {problem}', file=sys.stderr)
    failed = f'; {len(problems)} failed' if problems else ''
    print(f'Saved {len(folders)} prediction(s) in {args.out}{failed}')
    return int(bool(problems))
