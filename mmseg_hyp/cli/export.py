"""Write a segmentation or horizon model as ONNX, for any height and width."""

import argparse

from mmseg_hyp.cli._shared import add_checkpoint, local_name, user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint(parser)
    parser.add_argument('--out', type=user_path, help='default: the checkpoint, with .onnx')


def run(args: argparse.Namespace) -> None:
    from mmseg_hyp.checkpoints.work_dirs import find_checkpoint
    from mmseg_hyp.errors import InputError
    from mmseg_hyp.workflows.export import export

    source = find_checkpoint(args.checkpoint)
    out = args.out or local_name(source).with_suffix('.onnx')
    if out.suffix != '.onnx':
        raise InputError(f'--out must end in .onnx, got {out}')
    for (height, width), gap in export(source, out).items():
        print(f'On a {width}x{height} image, the ONNX model is within {gap:.1e} of `infer`')
    print(f'Saved {out}')
