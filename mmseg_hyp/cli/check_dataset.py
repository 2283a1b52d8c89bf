"""Read a segmentation, stereo or horizon dataset: its layout, its labels and its problems."""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import Any

from mmseg_hyp.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        'name',
        help='such as cityscapes, acdc/fog, middlebury or hlw; folder, stereo or photos for '
        'your own',
    )
    parser.add_argument('folder')
    parser.add_argument(
        '--split',
        choices=['train', 'val', 'test', 'all'],
        help='default: the split that tests score, and every split of your own stereo pairs and '
        'of horizons; all is for a folder without splits',
    )
    parser.add_argument('--protocol', choices=['standard', 'paper'], default='standard')
    parser.add_argument('--hierarchy', help='for a folder of your own without hierarchy.yaml')
    parser.add_argument('--show-dir', type=Path, help='draw some stereo pairs into this folder')
    parser.add_argument('--json', action='store_true', help='print JSON, and nothing else')


def run(args: argparse.Namespace) -> int:
    from mmseg_hyp.utils.tables import text_table
    from mmseg_hyp.workflows.check import survey
    from mmseg_hyp.workflows.check_stereo import stereo_dataset

    if kind := stereo_dataset(args.name, args.folder):
        return _check_stereo(kind, args)
    if args.show_dir:
        raise InputError('--show-dir is for stereo datasets')
    if args.name.lower().partition('/')[0] in ('photos', 'hlw'):
        return _check_horizons(args)
    found = survey(args.name, args.folder, args.split, args.protocol, args.hierarchy)
    if args.json:
        print(
            json.dumps({'images': found.images, 'pixels': found.pixels, 'problems': found.problems})
        )
        return int(bool(found.problems))

    if found.layout:
        total = max(sum(found.pixels.values()), 1)
        rows = ([name, count, 100 * count / total] for name, count in found.pixels.items())
        print(f'Layout: {found.layout}')
        print(f'{found.images} usable images in the {found.split} split, {args.protocol} protocol')
        print(text_table(['class', 'pixels', '%'], rows))
        for note in found.notes:
            print(note)
    all_clear = f'No problems in {found.split}. To check another split, give --split.'
    return _print_problems(found.problems, all_clear)


def _print_problems(problems: list[str], all_clear: str = 'No problems.') -> int:
    """List the problems, and return the command's exit status."""
    print(f'{len(problems)} problem(s):' if problems else all_clear)
    for problem in problems:
        print(f'- {problem}')
    return int(bool(problems))


def _check_stereo(kind: Any, args: argparse.Namespace) -> int:
    from mmseg_hyp.utils.tables import text_table
    from mmseg_hyp.workflows.check_stereo import survey_stereo

    if args.hierarchy or args.protocol != 'standard':
        raise InputError('--hierarchy and --protocol are for segmentation datasets')
    subset = args.name.partition('/')[2]
    show_dir = args.show_dir.expanduser() if args.show_dir else None
    if show_dir and show_dir.resolve().is_relative_to(Path(args.folder).expanduser().resolve()):
        raise InputError('--show-dir must lie outside the dataset, or its pictures would join it')
    found = survey_stereo(kind, args.folder, subset, args.split, show_dir)
    if args.json:
        print(json.dumps(dataclasses.asdict(found)))
        return int(bool(found.problems))

    if found.splits:
        header = ['split', 'pairs', 'read', 'views compared', '% known', 'largest (px)']
        header += ['range for 99%', 'range for all']
        rows = ([split, *figures.values()] for split, figures in found.splits.items())
        needed = max(figures['range_for_all'] for figures in found.splits.values())
        print(f'Layout: {found.layout}\n{text_table(header, rows)}')
        print(f'A model needs model.head.max_disparity={needed} to reach every disparity.')
    for note in found.notes:
        print(note)
    if found.pictures:
        print(f'Drew {len(found.pictures)} pairs into {show_dir}')
    return _print_problems(found.problems)


def _check_horizons(args: argparse.Namespace) -> int:
    from mmseg_hyp.utils.tables import text_table
    from mmseg_hyp.workflows.check_horizon import survey_horizons

    if args.hierarchy or args.protocol != 'standard':
        raise InputError('--hierarchy and --protocol are for segmentation datasets')
    found = survey_horizons(args.name, args.folder, args.split)
    if args.json:
        print(json.dumps(dataclasses.asdict(found)))
        return int(bool(found.problems))

    if found.splits:
        header = ['split', 'photos', 'slope (degrees)', 'offset (% of the short side)']
        rows = (
            [
                split,
                part['images'],
                *('{:z.1f} to {:z.1f}'.format(*part[key]) for key in ('alpha', 'rho')),
            ]
            for split, part in found.splits.items()
        )
        print(f'Layout: {found.layout}\n{text_table(header, rows)}')
    return _print_problems(found.problems)
