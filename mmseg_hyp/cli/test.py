"""Score a checkpoint on one or several datasets, and write a report."""

import argparse

from mmseg_hyp.cli._shared import (
    add_checkpoint,
    add_list,
    add_run_arguments,
    config_from,
    user_path,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser, 'the checkpoint if that is a folder, else ')
    add_checkpoint(parser)
    add_list(
        parser,
        '--domains',
        metavar='NAME[/SUBSET][:SPLIT][=DIR]',
        help="the datasets to score, in place of the config's; DIR is data/NAME by default",
    )
    parser.add_argument(
        '--protocol',
        choices=['standard', 'paper'],
        help="'paper' selects the label mappings, sizes and averaging rules of the authors' code",
    )
    parser.add_argument('--hierarchy', help='score the levels of this preset or YAML file')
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


def run(args: argparse.Namespace) -> None:
    import mmseg_hyp.plugin  # noqa: F401
    from mmseg_hyp.config import domains
    from mmseg_hyp.config import final as switches
    from mmseg_hyp.config import loading as configs
    from mmseg_hyp.tasks.segmentation import config as trees
    from mmseg_hyp.workflows import test as testing

    if not args.work_dir and user_path(args.checkpoint).is_dir():
        args.work_dir = args.checkpoint
    config = config_from(args)
    configs.require(config, 'testing', 'model', 'test_dataloader', 'test_cfg', 'test_evaluator')
    if args.amp:
        switches.use_amp(config)
    if args.tta:
        switches.use_tta(config)
    chosen = domains.choose_domains(config, args.domains, args.data_root)
    trees.score_under(config, chosen, args.hierarchy)
    if args.out:
        switches.save_predictions(config, args.out)
    if args.show or args.show_dir:
        switches.draw_pictures(config, args.show_dir, args.show, args.wait_time)
    testing.test(config, args.checkpoint, chosen, args.protocol, args.ensemble)
