"""Check this package on this machine's GPU, and write one file that can be sent with an issue.

It runs the GPU tests, a smoke run of every shipped model, a test of one model on both the CPU and
the GPU, and the benchmarks. Nothing is downloaded.
"""

import argparse
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import torch

from mmseg_hyp.reporting import results
from mmseg_hyp.studies.reproduction.smoke_data import write_smoke_data
from mmseg_hyp.utils.files import write_text

#: The seconds that the checks may take together, and then the benchmarks.
_CHECK_SECONDS, _BENCHMARK_SECONDS = 240, 330
#: How far a score, in percent, may differ between the devices. Near-ties fall either way.
_TOLERANCE = 0.02
_DEMO = 'configs/synthetic/flat_hyp_tiny.py'
#: Each shipped model with its dataset. The configs in ``camvid`` and ``own`` share their models.
_MODELS = {
    'configs/*.py': 'cityscapes',
    'configs/camvid/*.py': 'cityscapes as CamVid',
    'configs/cityscapes/*.py': 'cityscapes',
    'configs/horizon/hlw_*.py': 'hlw',
    'configs/horizon/lines_*.py': None,
    'configs/stereo/*_psmnet.py': 'sceneflow',
    'configs/stereo/planes_*.py': None,
    'configs/stereo/middlebury.py': 'generated',
}


class CheckError(Exception):
    """A check has failed. The message is what its command printed."""


def python(*arguments: object, deadline: float, **variables: str) -> str:
    """Run Python, and return what it printed. It is stopped at ``deadline``."""
    command = [sys.executable, '-u', *map(str, arguments)]
    try:
        done = subprocess.run(
            command,
            env={**os.environ, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=max(deadline - time.monotonic(), 1),
        )
    except subprocess.TimeoutExpired as error:
        printed = (error.output or b'').decode(errors='replace')
        raise CheckError(f'{printed}\nIt was stopped at the time limit.') from None
    if done.returncode:
        raise CheckError(done.stdout)
    return done.stdout


def gpu_tests(deadline: float) -> str:
    flags = ['-q', '-m', 'gpu', '-rfEs', '--tb=short', '--numprocesses', 3]
    lines = python('-m', 'pytest', *flags, deadline=deadline).splitlines()
    return ' '.join(line for line in lines if re.match(r'SKIPPED|\d+ passed', line))


def smoke_run(config: Path, dataset: str | None, folder: Path, deadline: float) -> str:
    flags: list[object] = ['--smoke', '--work-dir', folder / config.with_suffix('')]
    if dataset == 'generated':
        types = [f'{phase}_dataloader.dataset.type=Planes' for phase in ('train', 'val')]
        flags += ['--cfg-options', *types]
    elif dataset:
        flags += ['--data-root', folder / dataset.split()[0]]
    if dataset and dataset.endswith('CamVid'):
        types = [f'{phase}_dataloader.dataset.type=Cityscapes' for phase in ('train', 'val')]
        flags += ['--cfg-options', *types]
    if 'dinov2' in config.name:
        flags += ['--cfg-options'] * ('--cfg-options' not in flags)
        flags.append(f'model.backbone.name={folder / "dinov2"}')
    python('-m', 'mmseg_hyp', 'train', config, *flags, deadline=deadline)
    return 'It trains, saves and validates.'


def agreement(folder: Path, deadline: float) -> str:
    """Train the demo's model on the GPU, and compare its scores on both devices."""
    python('-m', 'mmseg_hyp', 'demo', '--work-dir', folder, deadline=deadline)
    scores = []
    for name, variables in {'gpu': {}, 'cpu': {'CUDA_VISIBLE_DEVICES': ''}}.items():
        flags = ['--data-root', folder / 'synthetic/fog', '--work-dir', folder / name]
        python('-m', 'mmseg_hyp', 'test', _DEMO, folder, *flags, deadline=deadline, **variables)
        (domain,) = results.load(folder / name / results.FILE_NAME)['domains'].values()
        scores.append(domain['metrics'])
    gap, key = max((abs(value - scores[1][key]), key) for key, value in scores[0].items())
    message = f'Of {len(scores[0])} scores, {key} differs most: by {gap:.1e} points.'
    if not gap <= _TOLERANCE:
        raise CheckError(message)
    return message


def outcome(name: str, check: Callable[..., str], *arguments: object) -> tuple[bool, str]:
    """Return whether a check passed, and its lines of the file."""
    try:
        passed, text = True, f'- **{name}**: passed. {check(*arguments)}'
    except CheckError as error:
        passed, text = False, f'- **{name}**: FAILED.\n\n```\n{str(error)[-6000:]}\n```\n'
    print(f'{name}: {"passed" if passed else "FAILED"}', flush=True)
    return passed, text


def run_checks(folder: Path) -> list[tuple[bool, str]]:
    write_smoke_data(folder)
    write_text(folder / 'dinov2/config.json', '{"model_type": "dinov2"}')  # DINOv2-B
    deadline = time.monotonic() + _CHECK_SECONDS
    checks: list[tuple] = [
        ('GPU tests', gpu_tests, deadline),
        ('CPU and GPU scores', agreement, folder / 'demo', deadline),
    ]
    for pattern, dataset in _MODELS.items():
        for config in sorted(Path().glob(pattern)):
            checks.append((str(config), smoke_run, config, dataset, folder, deadline))
    # Most of the time goes to starting processes, each of which needs up to 4 GB of the GPU.
    memory = torch.cuda.get_device_properties(0).total_memory
    with ThreadPoolExecutor(max(min((os.cpu_count() or 1) // 2, memory >> 32), 2)) as pool:
        return list(pool.map(lambda check: outcome(*check), checks))


def run_benchmarks(suites: Sequence[str]) -> tuple[bool, str]:
    flags = ['--device', 'cuda', '--suite', *suites]
    deadline = time.monotonic() + _BENCHMARK_SECONDS
    try:
        return True, python('-m', 'benchmarks', *flags, deadline=deadline)
    except CheckError as error:
        return False, str(error)


def main() -> int:
    parser = argparse.ArgumentParser(prog='python -m benchmarks.gpu_check', description=__doc__)
    parser.add_argument('--out', type=Path, default=Path('work_dirs/gpu-check.md'))
    out = parser.parse_args().out
    if not torch.cuda.is_available():
        parser.error('torch finds no CUDA device')

    start = time.monotonic()
    os.environ['OMP_NUM_THREADS'] = '1'  # Several processes run at once.
    with tempfile.TemporaryDirectory() as folder:
        outcomes = run_checks(Path(folder))
    finished, table = run_benchmarks(['classifier', 'losses', 'scoring', 'stereo', 'steps'])
    versions = ', '.join(
        f'{name} {metadata.version(name)}' for name in ('mmsegmentation', 'mmengine')
    )
    lines = [
        '# GPU check of mmseg_hyp\n',
        f'{torch.cuda.device_count()} x {torch.cuda.get_device_name()}, {os.cpu_count()} CPU '
        f'cores, Python {platform.python_version()}, torch {torch.__version__}, cuDNN '
        f'{torch.backends.cudnn.version()}, {versions}.\n',
        f'The check took {time.monotonic() - start:.0f} s.\n',
        *(text for _, text in outcomes),
        f'\n## Benchmarks\n\n{table}',
    ]
    write_text(out, '\n'.join(lines).replace(str(Path.home()), '~'))
    print(f'The results are in {out}')
    return 0 if finished and all(passed for passed, _ in outcomes) else 1


if __name__ == '__main__':
    sys.exit(main())
