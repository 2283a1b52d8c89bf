"""The demo: drawing synthetic scenes, training a small model on them, and testing it."""

import warnings
from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from tqdm import tqdm

from mmseg_hyp.config.loading import load_config
from mmseg_hyp.config.options import Options
from mmseg_hyp.tasks.segmentation.scenes import WEATHER, write_scenes
from mmseg_hyp.utils.settings import shipped_configs
from mmseg_hyp.workflows.test import test
from mmseg_hyp.workflows.train import train

_TRAIN_SEEDS = range(300)
_TEST_SEEDS = range(1000, 1040)


class ProgressBarHook(Hook):
    """One line of progress, for a run whose log is silenced."""

    def before_train(self, runner: Runner) -> None:
        self.bar = tqdm(total=runner.max_iters, unit='step', mininterval=2)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self.bar.set_postfix(loss=f'{outputs["loss"].item():.2f}', refresh=False)
        self.bar.update()

    def after_train(self, runner: Runner) -> None:
        self.bar.close()


def run_demo(work_dir: Path, options: dict[str, Any] | None = None) -> None:
    """Run the demo in ``work_dir``. ``options`` change its config, as ``--cfg-options`` would."""
    warnings.filterwarnings('ignore', module='mm(seg|engine)')
    data = work_dir / 'synthetic'
    print(f'1/3 Drawing synthetic street scenes in {data}', flush=True)
    write_scenes(data / 'clear', 'train', _TRAIN_SEEDS)
    for weather in WEATHER:
        write_scenes(data / weather, 'val', _TEST_SEEDS, weather)

    settings: dict[str, Any] = {'work_dir': str(work_dir), 'log_level': 'ERROR', **(options or {})}
    path = str(shipped_configs() / 'synthetic' / 'flat_hyp_tiny.py')
    print('2/3 Training a small Flat-Hyp model on the clear ones', flush=True)
    train(
        Options('train', path, cfg_options=settings, data_root=str(data / 'clear')),
        [ProgressBarHook()],
    )

    print('3/3 Testing on unseen synthetic scenes: clear, in fog and at night', flush=True)
    test_set = load_config(path).test_dataloader.dataset
    settings['test_domains'] = {
        f'synthetic {weather}': {**test_set, 'data_root': str(data / weather)}
        for weather in WEATHER
    }
    test(Options('test', path, str(work_dir), settings))
