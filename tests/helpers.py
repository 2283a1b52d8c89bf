import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from mmengine.visualization import Visualizer
from mmseg.utils import get_classes

from mmseg_hyp.cli import main

REPOSITORY = Path(__file__).resolve().parents[1]
TINY = REPOSITORY / 'configs/synthetic/flat_hyp_tiny.py'
NARROW = REPOSITORY / 'configs/stereo/planes_narrow.py'
CLASSES = get_classes('cityscapes')
#: Real samples, whose licences keep them out of the repository.
SAMPLES = Path(os.environ.get('MMSEG_HYP_SAMPLES', REPOSITORY.parent / 'shared/data'))
#: Without augmentation, a step depends only on the order of the data.
PLAIN = f"""
_base_ = {str(TINY)!r}
train_dataloader = dict(batch_sampler=dict(total=2), dataset=dict(pipeline=_base_.test_pipeline))
train_cfg = dict(max_iters=6)
default_hooks = dict(checkpoint=dict(interval=2, max_keep_ckpts=-1))
randomness = dict(seed=None)
"""


def real(name):
    if not (SAMPLES / name).exists():
        pytest.skip(f'no real samples of {name}')
    return SAMPLES / name


def command(*arguments):
    Visualizer._instance_dict.clear()  # It would go on writing to an earlier command's folder.
    return main([str(argument) for argument in arguments])


def options(**values):
    """``a__b=1`` becomes ``--cfg-options a.b=1``."""
    return [
        '--cfg-options',
        *(f'{key.replace("__", ".")}={value}' for key, value in values.items()),
    ]


def results_in(folder):
    return json.loads((folder / 'results.json').read_text())


def free_port():
    with socket.socket() as probe:
        probe.bind(('127.0.0.1', 0))
        return str(probe.getsockname()[1])


def start(*arguments, cwd=None, **variables):
    environment = {**os.environ, 'PYTHON': sys.executable, 'PORT': free_port()}
    return subprocess.Popen(
        [str(argument) for argument in arguments],
        env={**environment, 'CUDA_VISIBLE_DEVICES': '', **variables},
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def finish(process):
    output, _ = process.communicate(timeout=600)
    assert process.returncode == 0, output[-4000:]
    return output


def run(*arguments, **settings):
    return finish(start(*arguments, **settings))
