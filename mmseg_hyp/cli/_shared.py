"""The arguments that several commands share."""

import argparse
import dataclasses
import importlib
import os
import re
from pathlib import Path
from typing import Any

from mmseg_hyp.config.options import Options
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


def add_unknown(parser: argparse.ArgumentParser, help_text: str) -> None:
    add_list(parser, '--unknown', metavar='CLASS', help=help_text)


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('checkpoint', help='a file, a URL, or a work directory')


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--device', help='default: cuda where there is a GPU, else cpu')


def add_resolution(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--resolution',
        metavar='MODE[:PIXELS]',
        help='segmentation: resize[:SHORT_SIDE] for photographs, tile[:SIDE] where a pixel has a '
        "fixed scale, or full for whole images at their own size; default: the checkpoint's",
    )


def user_path(text: str) -> Path:
    return Path(text).expanduser()


def add_imports(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--import',
        dest='imports',
        action='append',
        default=[],
        metavar='MODULE',
        help="import this module first, if it registers the checkpoint's task or parts",
    )


def import_modules(args: argparse.Namespace) -> None:
    for name in ('mmseg_hyp.plugin', *args.imports):
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            raise InputError(f'--import {name}: {error}. Is its folder on PYTHONPATH?') from None


def add_inference_arguments(parser: argparse.ArgumentParser, phase: str) -> None:
    """Add the arguments of a command that runs a model on one dataset."""
    add_config_arguments(parser)
    add_checkpoint(parser)
    parser.add_argument(
        '--domain',
        dest='domains',
        type=lambda domain: [domain],
        default=[],
        metavar='NAME[/SUBSET][:SPLIT][=DIR]',
        help=f"the dataset to read, in place of the config's {phase} set",
    )
    parser.add_argument('--hierarchy', help="a preset or a YAML file; default: the checkpoint's")
    add_resolution(parser)
    add_unknown(parser, 'ignore these classes of the data, which the model never saw')
    add_device(parser)


def add_run_arguments(parser: argparse.ArgumentParser, first_default: str = '') -> None:
    """Add the arguments of a command that has a work directory and may have several ranks."""
    add_config_arguments(parser)
    parser.add_argument('--work-dir', help=f'default: {first_default}work_dirs/<config name>')
    parser.add_argument('--launcher', choices=['none', 'pytorch', 'slurm', 'mpi'], default='none')
    parser.add_argument(
        '--local-rank', '--local_rank', type=int, default=0, help='set by launchers'
    )


def options_from(args: argparse.Namespace, command: Any, **changes: Any) -> Options:
    """Collect the parsed flags that are fields of ``Options``."""
    names = {field.name for field in dataclasses.fields(Options)}
    values = {name: value for name, value in vars(args).items() if name in names}
    if 'launcher' in values:
        values['launcher'] = _launcher(args)
    return Options(command, **{**values, **changes})


def _launcher(args: argparse.Namespace) -> str:
    if args.launcher == 'pytorch' and 'RANK' not in os.environ:
        raise InputError('--launcher pytorch needs torchrun: use dist_train.sh or dist_test.sh')
    os.environ.setdefault('LOCAL_RANK', str(args.local_rank))
    has_ranks = 'RANK' in os.environ and int(os.environ.get('WORLD_SIZE', 1)) > 1
    # Without a launcher, each rank would run alone and overwrite the others' files.
    return 'pytorch' if has_ranks and args.launcher == 'none' else args.launcher
