"""Tune, train and compare Euclidean, cosine, hyperbolic and HSSN heads under domain shift."""

import argparse
import dataclasses
from pathlib import Path

from mmseg_hyp.cli._shared import add_list, user_path
from mmseg_hyp.errors import InputError
from mmseg_hyp.studies.heads.design import DESIGNS, Design

_WORK_DIR = 'work_dirs/compare_heads'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('dataset', choices=DESIGNS, help='the dataset to train on')
    add_list(parser, '--data', metavar='NAME=DIR', help='default: data/NAME for each')
    parser.add_argument('--work-dir', type=user_path, help=f'default: {_WORK_DIR}/<dataset>')
    parser.add_argument('--seeds', type=int, help='default: 5 on DINOv2, and 3 on the ResNet')
    parser.add_argument('--steps', type=int, help="of each training; default: the design's")
    parser.add_argument(
        '--backbone', metavar='NAME', help='a model on the Hub or a folder, in place of DINOv2-S'
    )
    parser.add_argument(
        '--smoke',
        action='store_true',
        help='check the setup with a few steps of each head, in the subfolder smoke; '
        'Cityscapes is generated if it has no folder',
    )
    parser.add_argument(
        '--report', action='store_true', help='train nothing, and report the finished runs'
    )


def run(args: argparse.Namespace) -> None:
    from mmseg_hyp.studies.heads.report import write_report
    from mmseg_hyp.studies.heads.study import run_study

    design, work_dir = _design(args), args.work_dir or Path(_WORK_DIR, args.dataset)
    if args.smoke:
        work_dir /= 'smoke'
    if not args.report:
        run_study(design, _folders(args, design, work_dir), work_dir)
    print(f'{write_report(design, work_dir)}\nAll tables are in {work_dir / "report.md"}')


def _design(args: argparse.Namespace) -> Design:
    design = DESIGNS[args.dataset].as_smoke_run() if args.smoke else DESIGNS[args.dataset]
    for name in ('seeds', 'steps'):
        if (count := getattr(args, name)) is not None:
            if count < 1:
                raise InputError(f'--{name} must be at least 1, got {count}')
            design = design.with_backbones(**{name: count})
    if args.backbone:
        frozen = design.backbones['dinov2']
        options = {**frozen.options, 'model.backbone.name': args.backbone}
        frozen = dataclasses.replace(frozen, label=Path(args.backbone).name, options=options)
        design = dataclasses.replace(design, backbones={**design.backbones, 'dinov2': frozen})
    return design


def _folders(args: argparse.Namespace, design: Design, work_dir: Path) -> dict[str, Path]:
    """Return the folder of each dataset that has one. Only the training set has to."""
    from mmseg_hyp.studies.reproduction.smoke_data import write_smoke_data

    names = dict.fromkeys(domain.dataset for domain in design.domains)
    folders = {name: Path('data', name) for name in names if Path('data', name).is_dir()}
    for given in args.data:
        name, _, folder = given.partition('=')
        if name not in names or not folder:
            raise InputError(f'--data takes NAME=DIR for {", ".join(names)}; got {given!r}')
        folders[name] = user_path(folder)
    if args.smoke and design.dataset == 'cityscapes' and 'cityscapes' not in folders:
        write_smoke_data(work_dir / 'data')
        folders['cityscapes'] = work_dir / 'data/cityscapes'
    if design.dataset not in folders:
        raise InputError(
            f'there is no folder data/{design.dataset}: give --data {design.dataset}=DIR'
        )
    if absent := [name for name in names if name not in folders]:
        print(f'Skipping {", ".join(absent)}: to test on them, give --data NAME=DIR')
    return folders
