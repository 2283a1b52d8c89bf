"""Read one split of a segmentation dataset: its layout, pixels by class and problems."""

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('name', help='such as cityscapes or acdc/fog; folder for your own')
    parser.add_argument('folder')
    parser.add_argument(
        '--split',
        choices=['train', 'val', 'test', 'all'],
        help='default: val, and test for camvid and folder; all is for a folder without splits',
    )
    parser.add_argument('--protocol', choices=['standard', 'paper'], default='standard')
    parser.add_argument('--hierarchy', help='for a folder of your own without hierarchy.yaml')
    parser.add_argument('--json', action='store_true', help='print JSON, and nothing else')


def run(args: argparse.Namespace) -> int:
    from mmseg_hyp.utils.tables import text_table
    from mmseg_hyp.workflows.check import survey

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
    print(
        f'{len(found.problems)} problem(s):'
        if found.problems
        else f'No problems in {found.split}. To check another split, give --split.'
    )
    for problem in found.problems:
        print(f'- {problem}')
    return int(bool(found.problems))
