"""The arguments that ``train`` and ``test`` share."""

import argparse
import os
from typing import Any


class _ConfigOptions(argparse.Action):
    """MMEngine's ``DictAction``, imported only when it is used."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        from mmengine.config import DictAction

        try:
            DictAction(self.option_strings, self.dest)(parser, namespace, values)
        except (ValueError, AssertionError):
            parser.error(f'{option_string} takes KEY=VALUE pairs, got {" ".join(values)}')


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('config', help='a config file, or the name of one that is shipped')
    parser.add_argument('--work-dir', help='default: work_dirs/<config name>')
    parser.add_argument('--data-root', help="the dataset's folder, in place of the config's")
    parser.add_argument(
        '--cfg-options',
        nargs='+',
        action=_ConfigOptions,
        metavar='KEY=VALUE',
        help='change config values, such as train_cfg.max_iters=100',
    )
    parser.add_argument('--launcher', choices=['none', 'pytorch', 'slurm', 'mpi'], default='none')
    parser.add_argument(
        '--local-rank', '--local_rank', type=int, default=0, help='set by launchers'
    )


def config_from(args: argparse.Namespace) -> Any:
    from mmseg_hyp.errors import InputError
    from mmseg_hyp.runs.configs import choose_work_dir, load_config

    if args.launcher == 'pytorch' and 'RANK' not in os.environ:
        raise InputError('--launcher pytorch needs torchrun: use dist_train.sh or dist_test.sh')
    if (
        args.launcher == 'none'
        and int(os.environ.get('WORLD_SIZE', 1)) > 1
        and 'RANK' in os.environ
    ):
        args.launcher = 'pytorch'  # or each rank would run alone, over the others' files
    os.environ.setdefault('LOCAL_RANK', str(args.local_rank))
    config = load_config(args.config, args.cfg_options, args.data_root)
    config.update(launcher=args.launcher, work_dir=str(choose_work_dir(config, args.work_dir)))
    return config
