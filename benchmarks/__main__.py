"""Print each case's time as a ratio to its baseline."""

import argparse
import importlib

import torch

import mmseg_hyp.plugin  # noqa: F401
from benchmarks.timing import median_seconds
from mmseg_hyp.evaluation.tables import text_table

SUITES = ('classifier', 'scoring', 'loaders')


def main() -> None:
    parser = argparse.ArgumentParser(prog='python -m benchmarks', description=__doc__)
    parser.add_argument('--device', default='cpu')
    parser.add_argument('--suite', choices=SUITES, help='run only this one')
    parser.add_argument('--repeats', type=int, default=15)
    args = parser.parse_args()

    torch.manual_seed(0)
    rows = []
    for suite in [args.suite] if args.suite else SUITES:
        for case in importlib.import_module(f'benchmarks.{suite}').cases(args.device):
            ours, baseline = median_seconds([case.ours, case.baseline], args.repeats)
            rows.append(
                [case.name, 1 / ours, 1e3 * ours, 1e3 * baseline, ours / baseline, case.target]
            )
    on_gpu = args.device.startswith('cuda')
    machine = torch.cuda.get_device_name() if on_gpu else f'{torch.get_num_threads()} CPU threads'
    print(f'torch {torch.__version__}, {machine}, median of {args.repeats}')
    print(text_table(['work', 'per second', 'ours (ms)', 'baseline (ms)', 'ratio', 'target'], rows))


if __name__ == '__main__':
    main()
