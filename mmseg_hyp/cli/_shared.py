"""The arguments that several commands share."""

import argparse
import os
import re
from pathlib import Path
from typing import Any

from mmseg_hyp.errors import InputError

#: Those within a path or a name, and not those around the items of a list.
_INNER_SPACES = re.compile(r'(?<=[^ ,=(\[]) +(?=[^ ,=)\]])')


class _ConfigOptions(argparse.Action):
    """MMEngine's ``DictAction``, imported when it is used, and kept from dropping inner spaces."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        from mmengine.config import DictAction

        pairs = [_INNER_SPACES.sub(lambda run: '\0' * len(run[0]), pair) for pair in values]
        try:
            DictAction(self.option_strings, self.dest)(parser, namespace, pairs)
        except (ValueError, AssertionError):
            parser.error(f'{option_string} takes KEY=VALUE pairs, got {" ".join(values)}')
        options = getattr(namespace, self.dest)
        options.update({key: _with_spaces(value) for key, value in options.items()})


def _with_spaces(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_with_spaces, value))
    return value.replace('\0', ' ') if isinstance(value, str) else value


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('config', help='a config file, or the name of one that is shipped')
    parser.add_argument('--data-root', help="the dataset's folder, in place of the config's")
    parser.add_argument(
        '--cfg-options',
        nargs='+',
        action=_ConfigOptions,
        default={},
        metavar='KEY=VALUE',
        help='change config values, such as train_cfg.max_iters=100',
    )


def add_list(parser: argparse.ArgumentParser, flag: str, **settings: Any) -> None:
    """A flag that takes several values, and adds to them if it is given again."""
    parser.add_argument(flag, nargs='+', action='extend', default=[], **settings)


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('checkpoint', help='a file, a URL, or a work directory')


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--device', help='default: cuda where there is a GPU, else cpu')


def user_path(text: str) -> Path:
    return Path(text).expanduser()


def local_name(checkpoint: str) -> Path:
    """A file's path, or for a URL its name in the current folder."""
    return Path(Path(checkpoint).name) if '://' in checkpoint else user_path(checkpoint)


def add_pass_arguments(parser: argparse.ArgumentParser, phase: str) -> None:
    add_config_arguments(parser)
    add_checkpoint(parser)
    parser.add_argument(
        '--domain',
        metavar='NAME[/SUBSET][:SPLIT][=DIR]',
        help=f"the dataset to read, in place of the config's {phase} set",
    )
    parser.add_argument('--hierarchy', help="a preset or a YAML file; default: the checkpoint's")
    add_device(parser)
    parser.set_defaults(phase=phase)


def pass_from(args: argparse.Namespace) -> Any:
    from mmseg_hyp.config.loading import load_config
    from mmseg_hyp.workflows.inference_run import InferenceRun

    if args.data_root and '=' in (args.domain or ''):
        raise InputError('give the folder once: with --data-root, or in --domain')
    config = load_config(args.config, args.cfg_options, args.data_root)
    return InferenceRun(
        config, args.checkpoint, args.phase, args.domain, args.device, args.hierarchy
    )


def add_run_arguments(parser: argparse.ArgumentParser, first_default: str = '') -> None:
    add_config_arguments(parser)
    parser.add_argument('--work-dir', help=f'default: {first_default}work_dirs/<config name>')
    parser.add_argument('--launcher', choices=['none', 'pytorch', 'slurm', 'mpi'], default='none')
    parser.add_argument(
        '--local-rank', '--local_rank', type=int, default=0, help='set by launchers'
    )


def config_from(args: argparse.Namespace) -> Any:
    from mmseg_hyp.config.loading import choose_work_dir, load_config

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
    folder = choose_work_dir(config, args.work_dir or args.cfg_options.get('work_dir'))
    config.update(launcher=args.launcher, work_dir=str(folder))
    return config
