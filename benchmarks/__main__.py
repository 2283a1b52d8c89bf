"""Print each case's time and peak memory as ratios to its baseline, and profile the misses."""

import argparse
import importlib
import os
import warnings

from mmseg_hyp.cli import use_huge_pages

SUITES = (
    'classifier',
    'losses',
    'scoring',
    'scaling',
    'plain_pytorch',
    'regression',
    'backbones',
    'stereo',
    'loaders',
    'startup',
    'steps',
    'commands',
)


def main() -> None:
    parser = argparse.ArgumentParser(prog='python -m benchmarks', description=__doc__)
    parser.add_argument('--device', default='cpu')
    parser.add_argument('--suite', choices=SUITES, nargs='+', default=SUITES)
    parser.add_argument('--repeats', type=int, default=15)
    args = parser.parse_args()

    use_huge_pages()  # before torch loads; within this process, the baselines gain by it too
    os.environ['KINETO_LOG_LEVEL'] = '6'
    import torch
    from mmengine.logging import MMLogger
    from mmengine.registry import init_default_scope

    import mmseg_hyp.plugin  # noqa: F401
    from benchmarks.timing import measure, top_entries

    warnings.filterwarnings('ignore', module='mm(seg|engine)')
    init_default_scope('mmseg')
    MMLogger.get_instance('benchmarks', log_level='ERROR')
    torch.manual_seed(0)
    on_gpu = args.device.startswith('cuda')
    machine = torch.cuda.get_device_name() if on_gpu else f'{torch.get_num_threads()} CPU threads'
    print(f'torch {torch.__version__}, {machine}\n')
    print('| Work | Ours, ms | Time ratio | Ours, MB | Memory ratio |\n|---|---:|---:|---:|---:|')
    profiles = []
    for suite in args.suite:
        for case in importlib.import_module(f'benchmarks.{suite}').cases(args.device):
            ours, other = measure([case.ours, case.baseline], args.repeats, args.device)
            cells = [case.name, _milliseconds(ours.seconds)]
            cells.append(_ratio(ours.seconds, other.seconds, case.target))
            cells.append(f'{ours.peak_bytes / 1e6:.0f}' if other.peak_bytes else '')
            cells.append(_ratio(ours.peak_bytes, other.peak_bytes, case.memory_target))
            print(f'| {" | ".join(cells)} |', flush=True)
            if 'misses' in cells[2] and suite not in ('loaders', 'startup', 'commands'):
                profiles.append(f'- {case.name}: {top_entries(case.ours, args.device)}')
    print('', *profiles, sep='\n')


def _milliseconds(seconds: float) -> str:
    return f'{1e3 * seconds:.{2 if seconds < 0.01 else 0}f}'


def _ratio(ours: float, baseline: float, target: float | None) -> str:
    if not baseline:
        return ''
    ratio = ours / baseline
    verdict = f' ({"meets" if ratio <= target else "**misses**"} {target:.2g})' if target else ''
    return f'{ratio:.2f}{verdict}'


if __name__ == '__main__':
    main()
