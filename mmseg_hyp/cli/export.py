"""Write a model as ONNX, for any height and width."""

import argparse

from mmseg_hyp.cli._shared import (
    add_checkpoint,
    add_imports,
    add_resolution,
    import_modules,
    user_path,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint(parser)
    parser.add_argument('--out', type=user_path, help='default: the checkpoint, with .onnx')
    add_resolution(parser)
    add_imports(parser)


def run(args: argparse.Namespace) -> None:
    from mmseg_hyp.workflows.export import export

    import_modules(args)
    export(args.checkpoint, args.out, args.resolution)
